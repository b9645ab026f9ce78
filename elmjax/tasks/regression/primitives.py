"""The functions and terminals from which expression trees are built."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

Tree = tuple[str, ...]  # The nodes in prefix order: each node, and then its children.


class PrimitiveSet:
    """Each function's arity is 1 or 2. With `any_number`, every number is a terminal too."""

    def __init__(
        self, functions: Mapping[str, int], terminals: Sequence[str], any_number: bool = False
    ) -> None:
        self.functions, self.terminals, self.any_number = functions, terminals, any_number
        self.depth = lru_cache(maxsize=16_384)(self._depth)

    def __str__(self) -> str:
        return ", ".join([*self.functions, *self.terminals, *["any number"] * self.any_number])

    def _depth(self, tree: Tree) -> int:
        """The number of edges from the root to the deepest leaf."""
        depths, functions = [], self.functions
        for node in reversed(tree):
            if node not in functions:
                depths.append(0)
            elif functions[node] == 2 and (left := depths.pop()) > depths[-1]:
                depths[-1] = left + 1
            else:
                depths[-1] += 1
        return depths[0]
