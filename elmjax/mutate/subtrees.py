"""The operators of tree-based genetic programming (Koza 1992), on trees in prefix order."""

from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Protocol

NUMBERS = 5.0  # A new constant lies within this of zero.
Tree = tuple[str, ...]  # The nodes in prefix order: each node, and then its children.


class PrimitiveSet(Protocol):
    """What trees are built from. Its `str` lists the primitives for a prompt."""

    @property
    def functions(self) -> Mapping[str, int]:
        """Each function's name and arity."""

    @property
    def terminals(self) -> Sequence[str]:
        """The names of the variables and constants."""

    @property
    def any_number(self) -> bool:
        """Whether every number is a terminal too."""

    @property
    def depth(self) -> Callable[[Tree], int]:
        """Gives the number of edges from a tree's root to its deepest leaf."""


def ramped(primitives: PrimitiveSet, depth: int, rng: Random) -> Tree:
    """Ramped half-and-half: a depth from 1 up, and then either a full tree or a grown one."""
    return random_tree(primitives, rng.randint(1, depth), rng, full=rng.random() < 0.5)


def random_tree(primitives: PrimitiveSet, depth: int, rng: Random, full: bool = False) -> Tree:
    """A full tree has all its leaves at `depth`. In a grown one, half of the nodes are leaves."""
    functions, tree, open_places = list(primitives.functions), [], [depth]
    while open_places:
        if (room := open_places.pop()) and (full or rng.random() < 0.5):
            tree.append(function := rng.choice(functions))
            open_places += [room - 1] * primitives.functions[function]
        else:
            tree.append(_leaf(primitives, rng))
    return tuple(tree)


def mutate_subtree(tree: Tree, primitives: PrimitiveSet, depth: int, rng: Random) -> Tree:
    """Grow a new subtree in the place of one, no further than `depth` from the root."""
    at = rng.randrange(len(tree))
    grown = random_tree(primitives, max(depth - _level(tree, at, primitives), 0), rng)
    return tree[:at] + grown + tree[_end(tree, at, primitives) :]


def replace_nodes(tree: Tree, primitives: PrimitiveSet, rate: float, rng: Random) -> Tree:
    """Draw each node afresh, with this probability, from those of its arity."""

    def redrawn(node: str) -> str:
        if arity := primitives.functions.get(node):
            return rng.choice([f for f, own in primitives.functions.items() if own == arity])
        return _leaf(primitives, rng)

    return tuple(redrawn(node) if rng.random() < rate else node for node in tree)


def swap_subtrees(
    first: Tree, second: Tree, primitives: PrimitiveSet, depth: int, rng: Random
) -> list[Tree]:
    """Two children. One that would be deeper than `depth`, and than its parent, is its parent."""
    a, b = rng.randrange(len(first)), rng.randrange(len(second))
    a_end, b_end = _end(first, a, primitives), _end(second, b, primitives)
    children = (
        first[:a] + second[b:b_end] + first[a_end:],
        second[:b] + first[a:a_end] + second[b_end:],
    )
    return [
        child if (own := primitives.depth(child)) <= depth or own <= primitives.depth(p) else p
        for child, p in zip(children, (first, second), strict=True)
    ]


def _leaf(primitives: PrimitiveSet, rng: Random) -> str:
    terminals = primitives.terminals
    if (index := rng.randrange(len(terminals) + primitives.any_number)) < len(terminals):
        return terminals[index]
    return f"{round(rng.uniform(-NUMBERS, NUMBERS), 2) + 0.0:g}"


def _level(tree: Tree, at: int, primitives: PrimitiveSet) -> int:
    """How far the node at index `at` lies below the root."""
    pending = [0]
    for node in tree[:at]:
        pending += [pending.pop() + 1] * primitives.functions.get(node, 0)
    return pending[-1]


def _end(tree: Tree, at: int, primitives: PrimitiveSet) -> int:
    """Where the subtree that begins at `at` has ended."""
    wanted = 1
    while wanted:
        wanted += primitives.functions.get(tree[at], 0) - 1
        at += 1
    return at
