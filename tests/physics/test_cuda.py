"""The CUDA kernel: compiled for real cards, run on an emulated one, and on a real one if it can."""

import logging
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from helpers import muscle, random_walker

import physics
from physics import Constants, compiler, cuda, engines, native, nvrtc, self_check
from physics.dynamics import TimeGrid

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not native.is_available(), reason="needs Linux and a C++ compiler"
)
CPU = jax.devices("cpu")[:1]
RNG = np.random.default_rng(0)
WALKERS = [random_walker(RNG, joints) for joints in (3, 7, 8, 5, 6, 8, 12, 16, 9, 30, 21, 50)]
VALLEY = physics.terrain("custom", floor=[(-9, 3), (0, -9), (9, 3)], ceiling=[(-20, 20), (20, 13)])
TERRAINS = {
    "flat": "flat",
    "bumpy": "bumpy:wavelength=4,height=1",
    "left-wall": "left-wall:distance=5,height=3",
    "right-wall": "right-wall:distance=5,height=3",
    "tunnel": "tunnel:opening=5,headroom=7",
    "valley": VALLEY,
    "long": physics.terrain("custom", floor=[(x, np.sin(x)) for x in range(-200, 200)]),
}


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    folder = shutil.copytree(native.KERNEL, tmp_path_factory.mktemp("gpu") / "kernel")
    shutil.copy(Path(__file__).with_name("emulated_gpu.cc"), folder)
    return compiler.load(folder, [*native.FLAGS, "-O1"], "emulated_gpu.cc")


@pytest.fixture
def gpu(emulator, monkeypatch):
    """Makes `physics` take the CPU for an H100, whose driver is the emulator."""
    launcher = SimpleNamespace(
        SodaraceUseKernels=emulator.SodaraceUseKernels, SodaraceLaunch=emulator.LaunchOnCpu
    )
    monkeypatch.setattr(cuda, "DRIVER", emulator._name)
    monkeypatch.setattr(cuda, "PLATFORM", "cpu")
    monkeypatch.setattr(cuda, "_nvidia_gpus", lambda: CPU)
    monkeypatch.setattr(cuda, "_architecture", lambda _: "sm_90")
    monkeypatch.setattr(compiler, "load", lambda *_: launcher)
    monkeypatch.setattr(engines.Plan, "platform", "gpu")
    monkeypatch.setitem(engines.ACCELERATOR_CHUNK, engines.Ordered, 64)
    cuda.verdict.cache_clear()
    yield emulator
    cuda.verdict.cache_clear()
    emulator.RunThreadsBackwards(False)


@pytest.fixture
def trusted_gpu(gpu, monkeypatch):
    monkeypatch.setattr(self_check, "disagreement", lambda *_: None)
    assert cuda.is_available()
    return gpu


def assert_kernels_agree(bodies, terrain, steps, record=False):
    grid, constants = TimeGrid(steps, 1 / 120, record), Constants()
    with jax.default_device(CPU[0]):
        (expected,) = native.race_directly([(bodies, terrain)], constants, grid, 1)
        found = cuda.race(bodies, terrain, native.shared_operands(constants, grid), grid)
    jax.tree.map(np.testing.assert_array_equal, found, expected)
    assert all(np.isfinite(array).all() for array in expected)
    return expected


@pytest.mark.parametrize("backwards", [False, True], ids=["forwards", "backwards"])
def test_it_has_the_bits_of_the_cpu_kernel_on_every_terrain(trusted_gpu, backwards):
    trusted_gpu.RunThreadsBackwards(backwards)
    fits = []
    for bodies in physics.pack(WALKERS).buckets:
        noise = np.random.default_rng(0).normal(0, 0.05, bodies.position.shape)
        bodies = bodies._replace(perturbation=noise.astype(np.float32))
        for terrain in TERRAINS.values():
            fits += assert_kernels_agree(bodies, physics.terrain(terrain), 150).fits.tolist()
    assert 0.5 < np.mean(fits) < 1


def test_whole_recorded_races_with_a_terrain_each(trusted_gpu):
    hopper = {"joints": [[0, 0], [0, 5]], "muscles": [[0, 1, muscle(1.5, 0)]]}
    (bodies,) = physics.pack([hopper, *[WALKERS[0]] * 6]).buckets
    result = assert_kernels_agree(bodies, physics.stack_terrains(TERRAINS.values()), 1200, True)
    assert len(set(result.displacement)) > 4 and 0 < result.airborne[0] < 1


@pytest.mark.parametrize("shape", [(512, 5), (128, 3), (12, 2), (8, 4)], ids=str)
def test_every_size_of_block(trusted_gpu, shape):
    trusted_gpu.RunThreadsBackwards(True)
    bodies = jax.tree.map(lambda array: array[:3], self_check._rings(*shape))
    assert assert_kernels_agree(bodies, physics.terrain("bumpy"), 40).energy.all()


def test_rows_of_padding_no_steps_and_links_to_missing_joints(trusted_gpu):
    bodies = jax.tree.map(lambda array: engines.pad(array, 9, np), self_check._rings(8, 2))
    bodies.ends[0, :2] = [[0, 7], [-1, 99]]
    for steps in (0, 33):
        assert_kernels_agree(bodies, physics.terrain("flat"), steps, record=True)


def test_simulate_checks_the_kernel_and_uses_it_inside_and_outside_jit(gpu, monkeypatch, caplog):
    batch = physics.pack([WALKERS[1]] * 11)

    def race(batch, engine):
        return physics.simulate(batch, "bumpy", 1.0, starts=2, engine=engine, devices=CPU)

    jitted = jax.jit(race, static_argnums=1)
    inside, outside = jitted(batch, "native"), race(batch, "auto")
    assert not caplog.records
    lowered = jitted.trace(batch, "auto").lower(lowering_platforms=("cuda",)).as_text()
    assert lowered.count(f"@{cuda.TARGET}(") == 1 and "stablehlo.while" not in lowered
    monkeypatch.undo()
    expected = race(batch, "native")
    jax.tree.map(np.testing.assert_array_equal, outside, expected)
    np.testing.assert_allclose(inside.distances, expected.distances, atol=1e-3)


def stronger_gravity(bodies, terrain, shared, time_grid, race=cuda.race):
    return race(bodies, terrain, (*shared[:2], shared[2].at[0].multiply(1.02)), time_grid)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("race", stronger_gravity, "`final` differs from plain JAX's"),
        ("DRIVER", "no-such-driver.so", "no-such-driver.so"),
        ("KERNELS", ["Race9"], "cuLibraryGetKernel gave error 500"),
        ("_architecture", lambda _: "sm_1", "invalid value for --gpu-architecture"),
    ],
    ids=["wrong result", "no driver", "not loaded", "not compiled"],
)
def test_a_kernel_that_fails_is_reported_once_and_not_used(
    gpu, monkeypatch, caplog, name, value, cause
):
    monkeypatch.setattr(cuda, name, value)
    with caplog.at_level(logging.WARNING):
        assert [engines.choose("auto", "gpu") for _ in range(2)] == ["sparse"] * 2
    (record,) = caplog.records
    assert cause in record.message and "plain JAX" in record.message
    assert cuda.verdict().is_wrong == (name == "race")
    with pytest.raises(ValueError, match="native engine needs"):
        engines.choose("native", "gpu")


def test_the_architecture_is_that_of_all_the_cards():
    a100, h100 = (SimpleNamespace(compute_capability=version) for version in ("8.0", "9.0"))
    assert cuda._architecture([h100, h100]) == "sm_90"
    with pytest.raises(RuntimeError, match="several kinds: sm_80, sm_90"):
        cuda._architecture([h100, a100])


def test_what_users_install_compiles_every_kernel_and_the_launcher():
    code = nvrtc.cubin(cuda.SOURCE, [*cuda.FLAGS, "-arch=sm_90"])
    assert all(f".text.{name}\0".encode() in code for name in cuda.KERNELS)
    assert compiler.load(native.KERNEL, native.FLAGS, "launch.cc").SodaraceLaunch


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_nvcc_spills_no_registers(architecture, tmp_path):
    from cuda.pathfinder import find_nvidia_binary_utility

    command = [find_nvidia_binary_utility("nvcc"), *cuda.FLAGS, f"-arch={architecture}", "-cubin"]
    command += ["--resource-usage", "--Werror=all-warnings", cuda.SOURCE, "-o", tmp_path / "cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    usage = r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads"
    found = np.array(re.findall(usage, done.stdout + done.stderr), int)
    # The 32 bytes are those of cosf and sinf, before the race. More would be an array of ours.
    assert len(found) == len(cuda.KERNELS) and (found <= [32, 0, 0]).all(), done.stderr


@pytest.mark.skipif(not cuda._nvidia_gpus(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("engine", ["native", "sparse"])
def test_a_real_gpu_agrees_with_the_cpu_and_repeats_its_bits(engine):
    batch = physics.pack(WALKERS * 100)
    for terrain in TERRAINS.values():
        first, again = (physics.simulate(batch, terrain, engine=engine) for _ in range(2))
        jax.tree.map(np.testing.assert_array_equal, first, again)
        found = physics.simulate(batch, terrain, 0.5, engine=engine)
        expected = physics.simulate(batch, terrain, 0.5, devices=CPU)
        np.testing.assert_allclose(found.final, expected.final, atol=0.01)
