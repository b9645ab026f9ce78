"""The operators of tree-based genetic programming (Koza 1992), on trees in prefix order."""

from random import Random

from elmjax.core import Prefix, Primitives

NUMBERS = 5.0  # A new constant lies within this of zero.


def ramped(primitives: Primitives, depth: int, rng: Random) -> Prefix:
    """Ramped half-and-half: a depth from 1 up, and then either a full tree or a grown one."""
    return random_tree(primitives, rng.randint(1, depth), rng, full=rng.random() < 0.5)


def random_tree(primitives: Primitives, depth: int, rng: Random, full: bool = False) -> Prefix:
    """A full tree has all its leaves at `depth`. In a grown one, half of the nodes are leaves."""
    functions, tree, open_places = list(primitives.functions), [], [depth]
    while open_places:
        if (room := open_places.pop()) and (full or rng.random() < 0.5):
            tree.append(function := rng.choice(functions))
            open_places += [room - 1] * primitives.functions[function]
        else:
            tree.append(_leaf(primitives, rng))
    return tuple(tree)


def mutate_subtree(tree: Prefix, primitives: Primitives, depth: int, rng: Random) -> Prefix:
    """Grow a new subtree in the place of one, no further than `depth` from the root."""
    at = rng.randrange(len(tree))
    grown = random_tree(primitives, max(depth - primitives.levels(tree)[at], 0), rng)
    return tree[:at] + grown + tree[_end(tree, at, primitives) :]


def replace_nodes(tree: Prefix, primitives: Primitives, rate: float, rng: Random) -> Prefix:
    """Draw each node afresh, with this probability, from those of its arity."""

    def redrawn(node: str) -> str:
        if arity := primitives.functions.get(node):
            return rng.choice([f for f, own in primitives.functions.items() if own == arity])
        return _leaf(primitives, rng)

    return tuple(redrawn(node) if rng.random() < rate else node for node in tree)


def swap_subtrees(
    first: Prefix, second: Prefix, primitives: Primitives, depth: int, rng: Random
) -> list[Prefix]:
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


def _leaf(primitives: Primitives, rng: Random) -> str:
    terminals = primitives.terminals
    if (index := rng.randrange(len(terminals) + primitives.any_number)) < len(terminals):
        return terminals[index]
    return f"{round(rng.uniform(-NUMBERS, NUMBERS), 2) + 0.0:g}"


def _end(tree: Prefix, at: int, primitives: Primitives) -> int:
    """Where the subtree that begins at `at` has ended."""
    wanted = 1
    while wanted:
        wanted += primitives.functions.get(tree[at], 0) - 1
        at += 1
    return at
