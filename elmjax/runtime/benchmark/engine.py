"""Checks and times the physics engine."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import jax
import numpy as np

import physics
from elmjax.runtime.benchmark.figures import Figure, timed
from elmjax.runtime.benchmark.peaks import Peaks
from physics import cuda, engines
from physics.constants import STEPS_PER_SECOND, amplitude_limit

DESIGNS, JOINTS = 64, (6, 32)
CPU_WALKERS, ACCELERATOR_WALKERS = 4096, 65_536  # For each device.
# The baseline races one in so many. On a GPU, fewer would leave its blocks mostly padding, which
# flatters the kernel. On a TPU its gathers are slow, and these few get small blocks.
BASELINE_DIVISORS = {"cpu": 8, "gpu": 1, "tpu": 64}
LINK_FLOPS, JOINT_FLOPS = 35, 28  # In a step on flat ground, as physics/kernel/ has them.
CHECKED_SECONDS, TOLERANCE = 0.5, 0.01  # Later, chaos would part two roundings of one race.


def measure(peaks: Peaks) -> list[Figure]:
    platform, rng = jax.default_backend(), np.random.default_rng(0)
    designs = [_truss(rng, joints) for joints in np.linspace(*JOINTS, DESIGNS, dtype=int)]
    count = (CPU_WALKERS if platform == "cpu" else ACCELERATOR_WALKERS) * jax.local_device_count()
    packed = physics.pack(designs)
    sizes = count, count // BASELINE_DIVISORS.get(platform, 1)
    batch, baseline = (packed[np.arange(size) % DESIGNS] for size in sizes)
    early = np.asarray(physics.simulate(batch, "flat", CHECKED_SECONDS).displacement)
    expected = np.resize([_displacement_in_numpy(walker) for walker in designs], count)
    checks = {"the first half second is NumPy's": np.allclose(early, expected, 0, TOLERANCE)}
    if platform == "gpu":  # Plain JAX has then taken its place, and would hide the fault.
        checks["the GPU kernel, if it builds, agrees with plain JAX"] = not cuda.verdict().is_wrong

    def distance(batch: physics.Batch, engine: str) -> jax.Array:
        return physics.simulate(batch, "flat", engine=engine).distance

    def figure(name: str, race: Callable[..., jax.Array], place: Callable[..., Any]) -> Figure:
        rate, (first, *others) = timed(count, partial(race, place(batch), "auto"))
        repeats = all(np.array_equal(first, other) for other in others)
        return Figure(
            name,
            f"{count:,} walkers of {JOINTS[0]} to {JOINTS[1]} joints, for 10 s on flat ground, "
            f"in the {engines.choose('auto', platform)} engine",
            "races",
            rate,
            "the sparse engine",
            timed(len(baseline), partial(race, place(baseline), "sparse")).rate,
            *peaks.nearest("float32", rate.median * flops_of_a_race(designs)),
            checks | {"a race repeats bit for bit": repeats},
        )

    return [
        figure("engine", distance, lambda batch: batch),
        figure("engine under jit", jax.jit(distance, static_argnums=1), jax.device_put),
    ]


def flops_of_a_race(walkers: Iterable[Mapping[str, Any]]) -> float:
    """Of ten seconds, as a mean over the walkers. Padding does not count."""
    steps = [LINK_FLOPS * len(w["muscles"]) + JOINT_FLOPS * len(w["joints"]) for w in walkers]
    return 10 * STEPS_PER_SECOND * float(np.mean(steps))


def _truss(rng: np.random.Generator, joints: int) -> dict[str, Any]:
    """A strip of triangles, all of whose sides are muscles."""
    zigzag = np.column_stack([2 * np.arange(joints), 4 * (np.arange(joints) % 2)])
    points, muscles = zigzag + rng.uniform(-0.5, 0.5, zigzag.shape), []
    for first, second in ((j - back, j) for back in (1, 2) for j in range(back, joints)):
        limit = amplitude_limit(float(np.linalg.norm(points[second] - points[first])))
        amplitude, phase = rng.uniform(0, (limit, 2 * np.pi)).tolist()
        muscles.append([first, second, {"type": "muscle", "amplitude": amplitude, "phase": phase}])
    return {"joints": points.tolist(), "muscles": muscles}


def _displacement_in_numpy(walker: Mapping[str, Any]) -> float:
    """The manual's model on flat ground, in double precision, with no code of the engine's."""
    constants, dt = physics.Constants(), 1 / STEPS_PER_SECOND
    omega = 2 * np.pi * constants.spring_frequency
    start = np.array(walker["joints"]) @ [1, 1j]  # Points and velocities are complex numbers.
    incidence = np.zeros((len(walker["muscles"]), len(start)))
    for row, (first, second, _) in zip(incidence, walker["muscles"], strict=True):
        row[[first, second]] = -1, 1
    amplitude, phase = np.array([(m["amplitude"], m["phase"]) for *_, m in walker["muscles"]]).T
    position, velocity = start - 1j * start.imag.min(), np.zeros_like(start)
    for step in range(round(CHECKED_SECONDS / dt)):
        cycles, gap = step * dt / constants.muscle_period, incidence @ position
        stretch = min(cycles, 1) * amplitude * np.sin(2 * np.pi * cycles + phase)
        tension = omega**2 / 2 * (abs(gap) - abs(incidence @ start) - stretch)
        tension += constants.damping_ratio * omega * (incidence @ velocity * abs(gap) / gap).real
        velocity -= dt * (tension * gap / abs(gap) @ incidence + 1j * constants.gravity)
        impulse = np.maximum(-position.imag / dt - velocity.imag, 0)
        grip = constants.friction * impulse
        velocity += 1j * impulse - np.clip(velocity.real, -grip, grip)
        position += dt * velocity
    return float((position - start).real.mean())
