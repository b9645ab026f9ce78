"""Guided local search for the travelling salesman (Voudouris and Tsang 1999), in JAX.

A round penalises edges one by one, each time trying to move away from the edge, and then descends
on the true distances. Moves are 2-opt and the relocation of one city.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

PENALTIES = 30  # Edges penalised in one round.
WEIGHT = 0.1  # A penalty's cost, as a share of the mean edge length of the first local optimum.
MIN_GAIN = 1e-6
Cost = Callable[[jax.Array, jax.Array], jax.Array]  # The cost of edges, from their two ends.


class Solution(NamedTuple):
    tour: jax.Array  # [cities]
    length: jax.Array
    round: jax.Array  # The round that found it; 0 for the first descent.


@jax.jit
def first_optimum(distance: jax.Array) -> jax.Array:
    """The nearest-neighbour tour from city 0, after a descent."""

    def visit(state: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple, jax.Array]:
        city, seen = state
        seen = seen.at[city].set(True)
        return (jnp.argmin(jnp.where(seen, jnp.inf, distance[city])), seen), city

    start = jnp.int32(0), jnp.zeros(len(distance), bool)
    return _descend(distance, jax.lax.scan(visit, start, length=len(distance))[1])


@jax.jit
def guided_search(
    distance: jax.Array, badness: jax.Array, tour: jax.Array, rounds: int
) -> Solution:
    """`distance` and `badness` are symmetric, [cities, cities]. `tour` is a local optimum."""
    weight = WEIGHT * _length(distance, tour) / len(tour)

    def penalise(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        tour, penalty = state
        after = jnp.roll(tour, -1)
        worst = jnp.argmax(badness[tour, after] / (1 + penalty[tour, after]))
        ends = jnp.stack([worst, (worst + 1) % len(tour)])
        penalty = penalty.at[tour[ends], tour[ends[::-1]]].add(1)
        return _move(lambda a, b: distance[a, b] + weight * penalty[a, b], tour, ends)[0], penalty

    def take_round(round: jax.Array, state: tuple[jax.Array, jax.Array, Solution]) -> tuple:
        tour, penalty = jax.lax.fori_loop(0, PENALTIES, penalise, state[:2])
        tour, best = _descend(distance, tour), state[2]
        found = Solution(tour, _length(distance, tour), round)
        better = found.length < best.length - MIN_GAIN
        return tour, penalty, jax.tree.map(lambda a, b: jnp.where(better, a, b), found, best)

    start = tour, jnp.zeros_like(distance), Solution(tour, _length(distance, tour), jnp.int32(0))
    return jax.lax.fori_loop(1, rounds + 1, take_round, start)[2]


def _length(distance: jax.Array, tour: jax.Array) -> jax.Array:
    return distance[tour, jnp.roll(tour, -1)].sum()


def _descend(distance: jax.Array, tour: jax.Array) -> jax.Array:
    def step(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return _move(lambda a, b: distance[a, b], state[0], jnp.arange(len(tour)))

    return jax.lax.while_loop(lambda state: state[1], step, (tour, jnp.bool(True)))[0]


def _move(cost: Cost, tour: jax.Array, places: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Make the best move that cuts the edge after one of these places, or takes its city away.

    Returns the tour, and whether any move gained.
    """
    count, k = len(tour), jnp.arange(len(tour))
    after, at = jnp.roll(tour, -1), places[:, None]
    edges, city, before = cost(tour, after), tour[at], tour[at - 1]
    joined = cost(city, tour) - edges - edges[at]
    reversal = joined + cost(after[at], after)
    relocation = joined + cost(city, after) + cost(before, after[at]) - edges[at - 1]
    reversal = jnp.where(k == at, 0, reversal)
    relocation = jnp.where((k == at) | (k == (at - 1) % count), 0, relocation)

    changes = jnp.minimum(reversal, relocation)
    row = jnp.argmin(changes.min(axis=1))
    i, j = places[row], jnp.argmin(changes[row])
    low, high = jnp.minimum(i, j), jnp.maximum(i, j)
    reverse = jnp.where((low < k) & (k <= high), low + 1 + high - k, k)
    shifted = k + ((i <= k) & (k < j)) - ((j + 1 < k) & (k <= i))
    relocate = jnp.where(k == j + (j < i), i, shifted)
    order = jnp.where(reversal[row, j] <= relocation[row, j], reverse, relocate)
    gains = changes[row, j] < -MIN_GAIN
    return tour[jnp.where(gains, order, k)], gains
