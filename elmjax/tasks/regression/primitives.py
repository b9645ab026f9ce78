"""The functions and terminals from which expression trees are built, and their grammar."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product

NUMBER = r"(0|[1-9][0-9]{0,3})(\.[0-9]{1,3})?"
BRACKETS = 4  # The most that may be open at one time.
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

    def grammar(self, terms: int) -> str:
        """Lark rules for `expression`, of at most `terms` names, numbers and opening brackets.

        The rules count down, so even a model that would repeat itself for ever comes to an end.
        `term_n_d` begins a term, and `after_n_d` follows one, with n left and d brackets open.
        """
        arity = self.functions
        operators = [form.format(f) for f in arity if arity[f] == 2 for form in (" {} ", "{}")]
        openings = ["(", *(f"{name}(" for name in arity if arity[name] == 1)]
        negative = "({})" if "**" in arity else "{}"  # A power binds more tightly than a sign.
        leaves = _one_of(negative.format(t) if t[0] == "-" else t for t in self.terminals)
        if self.any_number:
            before, after_number = map(re.escape, negative.split("{}"))
            leaves += f" | /{NUMBER}|{before}-{NUMBER}{after_number}/"
        rules = [
            f"expression: term_{terms}_0",
            f"LEAF: {leaves}",
            f"OPENING: {_one_of(openings)}",
            f"OPERATOR: {_one_of(operators)}" if operators else "",
        ]
        for left, depth in product(range(terms + 1), range(BRACKETS + 1)):
            after = [f'")" after_{left}_{depth - 1}' if depth else '""']
            if left:
                term = [f"LEAF after_{left - 1}_{depth}"]
                term += [f"OPENING term_{left - 1}_{depth + 1}"] * (left > 1 and depth < BRACKETS)
                after += [f"OPERATOR term_{left}_{depth}"] * bool(operators)
                rules.append(f"term_{left}_{depth}: {' | '.join(term)}")
            rules.append(f"after_{left}_{depth}: {' | '.join(after)}")
        return "\n".join(rules)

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


def _one_of(texts: Iterable[str]) -> str:
    return " | ".join(map(json.dumps, texts))
