"""The Brax `Env` behind `physics.brax_env`. Only this module imports Brax."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from brax.envs import Env, State

from physics import dynamics, segments
from physics.constants import START_NOISE, STEPS_PER_SECOND, Constants
from physics.contact import Motion
from physics.packing import Bodies, pack
from physics.segments import Segment
from physics.springs import layout_for
from physics.terrains import Terrain
from physics.walkers import read_walker


class Body(NamedTuple):
    """The `pipeline_state`."""

    motion: Motion
    effort: jax.Array  # [muscles], the last action
    steps: jax.Array


class WalkerEnv(Env):
    """An action gives each muscle's stretch, from -1 to 1, as a share of its amplitude.

    Over one action's steps a muscle moves evenly from the last action to the new one. So a
    controller has the reach of the open-loop gait, and no more.
    """

    def __init__(
        self,
        walker: Mapping[str, Any],
        terrain: Terrain,
        constants: Constants,
        steps_per_action: int,
        direction: int,
    ) -> None:
        (padded,), body = pack([walker]).buckets, read_walker(walker)
        self._muscles = np.flatnonzero(body.amplitude)
        if not len(self._muscles):
            raise ValueError("the walker has no muscle with an amplitude, so nothing to control")
        if len(terrain.period) != 1 or steps_per_action < 1 or direction not in (1, -1):
            raise ValueError(
                "it takes one terrain, steps_per_action of 1 or more, and direction 1 or -1"
            )
        joints, links = len(body.joints), len(body.ends)
        rows = joints, joints, links, links, links, joints
        self._bodies = Bodies(*(jnp.asarray(a[:, :n]) for a, n in zip(padded, rows, strict=True)))
        self._terrain, self._constants = jax.device_put(terrain), constants
        if not dynamics.initial_state(self._bodies, self._terrain)[1][0]:
            raise ValueError("the walker would start inside the terrain's ceiling")
        self._links = layout_for(jax.default_backend()).of(self._bodies.ends, joints)
        self._look_up = segments.look_up_in(self._terrain, self._links.gathers)
        self._rest_length, self._amplitude = dynamics.muscles(self._bodies)
        self._size = max(float(np.ptp(body.joints, axis=0).max()), 1.0)
        self._steps_per_action, self._direction = steps_per_action, direction
        self.dt = steps_per_action / STEPS_PER_SECOND

    def reset(self, rng: jax.Array) -> State:
        perturbation = START_NOISE * jax.random.normal(rng, self._bodies.position.shape)
        motion, _ = dynamics.initial_state(
            self._bodies._replace(perturbation=perturbation), self._terrain
        )
        body = Body(motion, jnp.zeros(self.action_size), jnp.zeros((), jnp.int32))
        return State(body, self._observe(body), jnp.zeros(()), jnp.zeros(()), {})

    def step(self, state: State, action: jax.Array) -> State:
        before, effort = state.pipeline_state, jnp.clip(action, -1, 1)
        first, last = map(self._target, (before.effort, effort))

        def advance(joints: tuple[Motion, Segment], share: jax.Array) -> tuple[Any, None]:
            target, dt = first + share * (last - first), 1 / STEPS_PER_SECOND
            moved, _ = dynamics.step(
                self._links, target, *joints, self._look_up, self._constants, dt
            )
            return moved[:2], None

        shares = jnp.arange(1, self._steps_per_action + 1) / self._steps_per_action
        here = self._look_up(before.motion.segment)
        (motion, _), _ = jax.lax.scan(advance, (before.motion, here), shares)
        body = Body(motion, effort, before.steps + self._steps_per_action)
        reward = self._direction * (motion.x - before.motion.x).mean()
        return state.replace(pipeline_state=body, obs=self._observe(body), reward=reward)

    def open_loop(self, state: State) -> jax.Array:
        """The action that follows the walker's own gait."""
        steps = state.pipeline_state.steps + self._steps_per_action - 1
        sine, cosine = dynamics.oscillator(steps / STEPS_PER_SECOND, self._constants)
        phase = self._bodies.phase[0, self._muscles]
        return sine * jnp.cos(phase) + cosine * jnp.sin(phase)

    def _target(self, effort: jax.Array) -> jax.Array:
        stretch = jnp.zeros_like(self._amplitude).at[0, self._muscles].set(effort)
        return self._links.arrange(self._rest_length + self._amplitude * stretch)

    def _observe(self, body: Body) -> jax.Array:
        x, y, u, v, segment = body.motion
        here = self._look_up(segment)
        clearance = y - here.at(here.floor, x)
        joints = jnp.stack([x - x.mean(), clearance, u, v]).ravel() / self._size
        wave = dynamics.oscillator(body.steps / STEPS_PER_SECOND, self._constants)
        return jnp.concatenate([joints, wave])

    @property
    def observation_size(self) -> int:
        return 4 * self._bodies.position.shape[1] + 2

    @property
    def action_size(self) -> int:
        return len(self._muscles)

    @property
    def backend(self) -> str:
        return "sodarace"
