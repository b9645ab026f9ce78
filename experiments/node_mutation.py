"""The baseline of the bug-fixing experiment: tree GP whose only mutation replaces nodes.

Its mutation and its evaluation are those of symbolic regression. The paper gives neither its
primitives nor its rates; these are those that the two functions and their bugs use, and division.
"""

from collections import Counter

import numpy as np

from elmjax.mutate.subtrees import replace_nodes
from elmjax.tasks.regression.expressions import evaluate
from elmjax.tasks.regression.primitives import PrimitiveSet
from elmjax.tasks.repair.problems import PROBLEMS

ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
FUNCTIONS = {"parity": ARITHMETIC | {"%": np.mod}, "quadratic": ARITHMETIC | {"pow": np.power}}
ARGUMENTS = {"parity": ["b1", "b2", "b3", "b4"], "quadratic": ["a", "b", "c", "x"]}
OTHER_TERMINALS = {"parity": ["c1", "c2", "c3", "c4", "2", "3"], "quadratic": ["2"]}
CORRECT = {"parity": "% + + + b1 b2 b3 b4 2", "quadratic": "+ + * a pow x 2 * b x c"}
BUGS = {
    "parity": [(4, "c1"), (5, "c2"), (6, "c3"), (7, "c4"), (8, "3")],
    "quadratic": [(1, "-"), (0, "-")],
}
RATES = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7)


def buggy_tree(task, bugs):
    tree = CORRECT[task].split()
    for node, primitive in BUGS[task][:bugs]:
        tree[node] = primitive
    return tuple(tree)


def fixes(task, bugs, rate, trials, rng):
    """How many mutants are right, if each node is drawn afresh with probability `rate`."""
    problem, functions = PROBLEMS[task], FUNCTIONS[task]
    primitives = PrimitiveSet(dict.fromkeys(functions, 2), ARGUMENTS[task] + OTHER_TERMINALS[task])
    values = dict(zip(ARGUMENTS[task], np.array(problem.cases, float).T, strict=True))
    # An undefined name raises in Python. Here it is NaN, which spoils every case too.
    values |= {name: np.nan for name in OTHER_TERMINALS[task] if not name.isdigit()}
    tree, wanted = buggy_tree(task, bugs), np.array([problem.truth(*c) for c in problem.cases])
    mutants = Counter(replace_nodes(tree, primitives, rate, rng) for _ in range(trials))
    with np.errstate(all="ignore"):
        return sum(
            count
            for mutant, count in mutants.items()
            if (abs(evaluate(mutant, values, functions) - wanted) < 1e-6).all()
        )


def tuned_rate(task, trials, rng):
    """One rate for the task: the best by the geometric mean over the numbers of bugs."""

    def merit(rate):
        counts = [fixes(task, bugs + 1, rate, trials, rng) for bugs in range(len(BUGS[task]))]
        return np.log(np.add(counts, 0.5)).sum()

    return max(RATES, key=merit)
