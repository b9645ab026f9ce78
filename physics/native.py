"""Builds the C++ in kernel/ on first use, keeps it on disk, and calls it through `jax.ffi`.

It is built here and not at install time so that it fits this CPU and this jaxlib, and so that
installing needs no compiler.
"""

import ctypes
import functools
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np

from physics.cache import cache_folder
from physics.constants import MAX_AMPLITUDE, MAX_STRAIN, Constants
from physics.contact import SLACK
from physics.dynamics import Clock, Result, rhythm
from physics.machine import cores
from physics.packing import Array, Bodies
from physics.springs import TINY, spring_rates
from physics.terrains import SIZES, Terrain

log = logging.getLogger("physics")

SOURCES = sorted(Path(__file__).with_name("kernel").iterdir())
TARGET = "sodarace_race"
SHARED = {"MAX_STRAIN": MAX_STRAIN, "MAX_AMPLITUDE": MAX_AMPLITUDE, "TINY": TINY, "SLACK": SLACK}
FLAGS = [
    *("-std=c++17", "-O3", "-shared", "-fPIC", "-pthread", "-w", "-fno-math-errno"),
    # Left to fuse multiplies and adds as it likes, a compiler may round a walker differently in
    # different heats.
    "-ffp-contract=off",
    *(["-march=native"] if platform.machine() == "x86_64" else []),
    *(f"-D{name}={float(value)!r}f" for name, value in SHARED.items()),
]


@functools.cache
def is_available() -> bool:
    """Builds and registers the kernel if need be. Says once why, if that cannot be done."""
    try:
        library = _load()
    except (OSError, subprocess.SubprocessError) as error:
        reason = (getattr(error, "stderr", None) or str(error)).strip().partition("\n")[0]
        log.warning(
            "The CPU kernel could not be built (%s), so races run in plain JAX, some 20 times "
            "slower. It needs a C++17 compiler, such as g++.",
            reason,
        )
        return False
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(library.SodaraceRace), platform="cpu")
    return True


def race(bodies: Bodies, terrain: Terrain, constants: Constants, clock: Clock) -> Result:
    """As `dynamics.race`, for any number of walkers, on all cores."""
    walkers, joints = bodies.joint_mask.shape
    links, (terrains, segments, _) = bodies.ends.shape[1], terrain.table.shape
    points, wires = (walkers, joints, 2), (walkers, links)
    expected = [
        points,
        points[:2],
        (*wires, 2),
        wires,
        wires,
        points,
        (terrains, segments, 6),
        (terrains,),
    ]
    found = [array.shape for array in (*bodies, *terrain)]
    if (
        found != expected or segments not in SIZES or terrains not in (1, walkers)
    ):  # C++ trusts them.
        raise ValueError(f"the batch or terrain was altered, and its shapes disagree: {found}")
    frames = clock.steps + 1 if clock.record else 0
    shapes = (
        jax.ShapeDtypeStruct((walkers,), jnp.float32),
        jax.ShapeDtypeStruct((walkers,), jnp.bool),
        jax.ShapeDtypeStruct((walkers, frames, joints, 2), jnp.float32),
    )
    rules = constants.gravity, constants.friction, *spring_rates(constants), clock.dt, 1 / clock.dt
    operands = [*bodies, *terrain, rhythm(clock.times, constants), jnp.array(rules, float)]
    call = jax.ffi.ffi_call(TARGET, shapes, vmap_method="sequential")
    return Result(*call(*map(_single_precision, operands), threads=np.int32(cores())))


def _single_precision(array: Array) -> Array:
    return array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array


def _load() -> ctypes.CDLL:
    recipe = repr((FLAGS, jaxlib.__version__, _processor(), [s.read_bytes() for s in SOURCES]))
    name = f"kernel-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.so"
    if (folder := cache_folder()) and (folder / name).exists():
        return ctypes.CDLL(str(folder / name))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = Path(scratch, name)
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        units = [str(source) for source in SOURCES if source.suffix == ".cc"]
        command = [*compiler, *FLAGS, f"-I{jax.ffi.include_dir()}", *units, "-o", str(built)]
        subprocess.run(command, check=True, capture_output=True, text=True, timeout=300)
        return ctypes.CDLL(str(built.replace(folder / name) if folder else built))


def _processor() -> str:
    """Machines that share a home folder must not share a kernel unless their CPUs agree."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    features = next(
        (line for line in lines if line.startswith(("flags", "Features"))), platform.node()
    )
    return f"{platform.machine()} {platform.libc_ver()} {features}"
