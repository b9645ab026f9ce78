"""A grammar of the expressions over a primitive set, for constrained decoding."""

import json
import re
from collections.abc import Iterable
from itertools import product

from elmjax.tasks.regression.primitives import PrimitiveSet

NUMBER = r"(0|[1-9][0-9]{0,3})(\.[0-9]{1,3})?"
BRACKETS = 4  # The most that may be open at one time.


def infix_grammar(primitives: PrimitiveSet, terms: int) -> str:
    """Lark rules for `expression`, of at most `terms` names, numbers and opening brackets.

    The rules count down, so even a model that would repeat itself for ever comes to an end.
    `term_n_d` begins a term, and `after_n_d` follows one, with n left and d brackets open.
    """
    functions = primitives.functions
    operators = [form.format(f) for f in functions if functions[f] == 2 for form in (" {} ", "{}")]
    openings = ["(", *(f"{name}(" for name in functions if functions[name] == 1)]
    negative = "({})" if "**" in functions else "{}"  # A power binds more tightly than a sign.
    leaves = _one_of(negative.format(t) if t[0] == "-" else t for t in primitives.terminals)
    if primitives.any_number:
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


def _one_of(texts: Iterable[str]) -> str:
    return " | ".join(map(json.dumps, texts))
