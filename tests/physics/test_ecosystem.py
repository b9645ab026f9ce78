"""The engine beside Box2D, inside Brax, in pictures, and as elmjax's task."""

import io

import jax
import numpy as np
import pytest
from helpers import SQUARE, random_walker
from PIL import Image

import elmjax
import physics
from physics.drawing import ROCK, SKY

FLAT = physics.terrain("flat")
WALKERS = [random_walker(np.random.default_rng(seed), 7) for seed in range(20)]


@pytest.mark.parametrize("name", ["flat", "bumpy"])
def test_short_races_agree_with_box2d(name):
    pytest.importorskip("Box2D")
    from experiments import box2d_reference as box2d

    theirs = np.array([box2d.displacement(w, getattr(box2d, name)(), 2.0, 960) for w in WALKERS])
    ours = physics.simulate(physics.pack(WALKERS), physics.terrain(name), 2.0).displacement
    assert np.median(np.abs(ours - theirs)) < 0.1 * np.median(np.abs(theirs))


@pytest.mark.slow
def test_the_brax_environment_runs_the_engines_step():
    training = pytest.importorskip("brax.envs.wrappers.training")
    batch = physics.pack(WALKERS[:1])
    env = physics.brax_env(WALKERS[0], "flat", steps_per_action=1)
    state = env.reset(jax.random.key(0))
    assert state.obs.shape == (env.observation_size,) and env.action_size == 11

    def advance(state, _):
        state = env.step(state, env.open_loop(state))
        return state, state.reward

    start = np.column_stack([state.pipeline_state.motion.x, state.pipeline_state.motion.y])
    batch.buckets[0].perturbation[0, :7] = start - batch.buckets[0].position[0, :7]
    reward = jax.lax.scan(advance, state, length=240)[1].sum()
    np.testing.assert_allclose(physics.simulate(batch, FLAT, 2.0).displacement, reward, atol=0.01)
    assert abs(reward) > 0.1

    wrapped = training.wrap(env, episode_length=1)
    states = wrapped.reset(jax.random.split(jax.random.PRNGKey(0), 3))
    assert jax.jit(wrapped.step)(states, np.ones((3, 11))).done.all()


def test_a_terrains_picture_shows_its_rock():
    def is_rock(name, x, y):
        image = physics.picture(name, size=(240, 120), width=120)
        colour = "#" + bytes(image.getpixel((120 + 2 * x, 103 - 2 * y))).hex()
        return {ROCK: True, SKY: False}[colour]

    assert is_rock("left-wall", -30, 10) and not is_rock("left-wall", 30, 10)
    assert (
        is_rock("tunnel", 30, 10) and not is_rock("tunnel", 30, 3) and not is_rock("tunnel", 0, 40)
    )
    assert is_rock("bumpy", 10, 2) and not is_rock("bumpy", 21, 2)
    assert Image.open(io.BytesIO(FLAT._repr_png_())).size == (640, 240)


def test_an_animation_moves_and_saves(tmp_path):
    animation = physics.animate(WALKERS[0], "bumpy", seconds=1.0)
    animation.save(tmp_path / "race.gif")
    with Image.open(tmp_path / "race.gif") as gif:
        assert gif.n_frames == 21  # Pillow merges frames that are equal.
    assert "data:image/gif;base64," in animation._repr_html_()


def test_terrains_and_starts_are_settings_of_the_task(tmp_path):
    flat, tunnel, bumpy = (
        elmjax.evaluate([SQUARE], terrain=name)[0].fitness for name in ("flat", "tunnel", "bumpy")
    )
    assert 0 < bumpy < flat and 0 < tunnel < flat

    def seed_fitness(name, **sodarace):
        run = elmjax.evolve(mutator="ast", evaluations=0, sodarace=sodarace, out=tmp_path / name)
        return elmjax.resume(run.folder).best.outcome.fitness

    ceiling = [(-20, 6), (-20, float("inf")), (20, float("inf")), (20, 6)]
    assert seed_fitness("custom", terrain="custom", ceiling=ceiling) == tunnel
    assert flat != seed_fitness("robust", starts=4) == pytest.approx(flat, rel=0.3)
    with pytest.raises(elmjax.UsageError, match="inside the terrain's ceiling"):
        seed_fitness("low", terrain="tunnel", dimensions={"opening": 4})
