"""Can a controller trained by Brax's evolution strategies beat a walker's own open-loop gait?

    python -m experiments.controller     # about 2 minutes; needs the brax extra

Both drive the Square seed's three muscles, within the same amplitudes, for ten seconds, and are
scored from the same 32 nudged starts, which training did not use.
"""

from functools import partial

import jax
import tyro
from brax.training.agents.es import networks
from brax.training.agents.es.train import train

import physics
from experiments.common import champions, evolved, save

ACTIONS = 300  # Ten seconds.


def travel(env, act):
    def episode(key):
        def advance(state, _):
            state = env.step(state, act(state))
            return state, state.reward

        return jax.lax.scan(advance, env.reset(key), length=ACTIONS)[1].sum()

    distances = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(99), 32))
    return {"mean": distances.mean(), "deviation": distances.std()}


def main(seeds: int = 3, generations: int = 40):
    (square,) = champions(evolved("square", mutator="ast", evaluations=0))
    flat = physics.terrain("flat")
    ahead = physics.simulate(physics.pack([square]), flat).displacement[0] > 0
    env = physics.brax_env(square, flat, direction=1 if ahead else -1)
    trained = []
    for seed in range(seeds):
        make_policy, parameters, _ = train(
            env,
            num_timesteps=generations * 2 * 32 * ACTIONS,
            episode_length=ACTIONS,
            population_size=32,
            learning_rate=0.03,
            perturbation_std=0.1,
            center_fitness=True,
            num_eval_envs=1,
            network_factory=partial(networks.make_es_networks, hidden_layer_sizes=(16,)),
            seed=seed,
        )
        policy = make_policy(parameters, deterministic=True)
        trained.append(travel(env, lambda state, policy=policy: policy(state.obs, None)[0]))
    results = {"generations": generations, "open_loop": travel(env, env.open_loop)}
    save("controller", {**results, "trained": trained})


if __name__ == "__main__":
    tyro.cli(main)
