"""Races walkers on an NVIDIA GPU with kernel/race.cu, through `jax.ffi`.

NVRTC compiles the kernel for the card at hand, the driver loads it, and kernel/launch.cc starts it
on XLA's stream. Before it is trusted, it must race a few walkers as plain JAX does.
"""

import ctypes
import functools
import logging
import subprocess
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax

from physics import compiler, native, nvrtc, self_check
from physics.cache import enable_compilation_cache
from physics.constants import MAX_LINKS_PER_JOINT
from physics.dynamics import Result, TimeGrid
from physics.packing import Array, Bodies
from physics.terrains import Terrain

log = logging.getLogger("physics")

TARGET, PLATFORM, DRIVER = "sodarace_race_cuda", "CUDA", "libcuda.so.1"
SOURCE = native.KERNEL / "race.cu"
# As on a CPU, only what the source asks for is fused, and denormal numbers are 0.
FLAGS = ["--std=c++17", "--fmad=false", "--ftz=true", *native.DEFINES]
KERNELS = [f"Race{links}" for links in range(1, MAX_LINKS_PER_JOINT // 2 + 1)]


class Verdict(NamedTuple):
    problem: str | None
    is_wrong: bool = False  # It was built, and its races differ from plain JAX's.


def is_available() -> bool:
    return verdict().problem is None


@functools.cache
def verdict() -> Verdict:
    """Builds, registers and checks the kernel. Says once why, if it cannot be used."""
    if not (gpus := _nvidia_gpus()):
        return Verdict("there is no NVIDIA GPU")
    try:
        _register(_architecture(gpus))
        enable_compilation_cache()
        with ThreadPoolExecutor(1) as pool:  # Another thread is outside the caller's jit and mesh.
            difference = pool.submit(self_check.disagreement, race, gpus[0]).result()
        found = Verdict(difference, is_wrong=difference is not None)
    except (ImportError, OSError, RuntimeError, subprocess.SubprocessError) as error:
        found = Verdict(compiler.reason_for(error))
    if found.problem is not None:
        log.warning(
            "The GPU kernel cannot be used (%s), so races run in plain JAX, which is slower. "
            "It needs `pip install 'elmjax[cuda]'` and a C++17 compiler, such as g++.",
            found.problem,
        )
    return found


@functools.partial(jax.jit, static_argnames="time_grid")
def race(
    bodies: Bodies, terrain: Terrain, shared: tuple[Array, ...], time_grid: TimeGrid
) -> Result:
    """As `native.race`, in one launch."""
    return native.call_kernel(TARGET, bodies, terrain, shared, time_grid)


def _nvidia_gpus() -> list[Any]:
    try:
        return jax.local_devices(backend="cuda")
    except RuntimeError:
        return []


def _architecture(gpus: list[Any]) -> str:
    found = sorted({f"sm_{gpu.compute_capability.replace('.', '')}" for gpu in gpus})
    if len(found) > 1:
        raise RuntimeError(f"the GPUs are of several kinds: {', '.join(found)}")
    return found[0]


def _register(architecture: str) -> None:
    driver = ctypes.CDLL(DRIVER)

    def call(function: str, *arguments: Any) -> None:
        if status := driver[function](*arguments):
            raise RuntimeError(f"the driver's {function} gave error {status}")

    # A library belongs to no context, so its kernels run on any of the GPUs.
    library, code = ctypes.c_void_p(), nvrtc.cubin(SOURCE, [*FLAGS, f"-arch={architecture}"])
    call("cuLibraryLoadData", ctypes.byref(library), code, None, None, 0, None, None, 0)
    kernels = [ctypes.c_void_p() for _ in KERNELS]
    for kernel, name in zip(kernels, KERNELS, strict=True):
        call("cuLibraryGetKernel", ctypes.byref(kernel), library, name.encode())
    launcher = compiler.load(native.KERNEL, native.FLAGS, "launch.cc")
    launcher.SodaraceUseKernels(driver.cuLaunchKernel, (ctypes.c_void_p * len(kernels))(*kernels))
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(launcher.SodaraceLaunch), PLATFORM)
