"""The baseline of the bug-fixing experiment: tree GP whose only mutation replaces nodes.

A tree is a tuple of nodes in prefix order. The paper gives neither its primitives nor its rates;
these are those that the two functions and their bugs use, and division.
"""

from collections import Counter
from itertools import product

import numpy as np

ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
FUNCTIONS = {"parity": ARITHMETIC | {"%": np.mod}, "quadratic": ARITHMETIC | {"pow": np.power}}
ARGUMENTS = {"parity": ["b1", "b2", "b3", "b4"], "quadratic": ["a", "b", "c", "x"]}
OTHER_TERMINALS = {"parity": ["c1", "c2", "c3", "c4", "2", "3"], "quadratic": ["2"]}
CORRECT = {"parity": "% + + + b1 b2 b3 b4 2", "quadratic": "+ + * a pow x 2 * b x c"}
BUGS = {
    "parity": [(4, "c1"), (5, "c2"), (6, "c3"), (7, "c4"), (8, "3")],
    "quadratic": [(1, "-"), (0, "-")],
}
CASES = {  # Those of the two tasks.
    "parity": list(product((0, 1), repeat=4)),
    "quadratic": list(product((-2, 3), (-5, 7), (-4, 11), (-3, 0, 5))),
}
RATES = (0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7)


def buggy_tree(task, bugs):
    tree = CORRECT[task].split()
    for node, primitive in BUGS[task][:bugs]:
        tree[node] = primitive
    return tuple(tree)


def mutant_of(task, tree, rate, rng):
    """Each node is drawn afresh with probability `rate`, from the primitives of its kind."""
    functions, terminals = list(FUNCTIONS[task]), ARGUMENTS[task] + OTHER_TERMINALS[task]
    return tuple(
        rng.choice(functions if node in functions else terminals) if rng.random() < rate else node
        for node in tree
    )


def outputs(task, tree):
    """On each case. An undefined name raises in Python; here it is NaN, which is as wrong."""
    columns = dict(zip(ARGUMENTS[task], np.array(CASES[task], float).T, strict=True))
    nodes = iter(tree)

    def value():
        if function := FUNCTIONS[task].get(node := next(nodes)):
            return function(value(), value())
        return float(node) if node.isdigit() else columns.get(node, np.nan)

    with np.errstate(all="ignore"):
        return value()


def fixes(task, bugs, rate, trials, rng):
    """How many of the mutants are right on every case."""
    tree, wanted = buggy_tree(task, bugs), outputs(task, buggy_tree(task, 0))
    mutants = Counter(mutant_of(task, tree, rate, rng) for _ in range(trials))
    return sum(n for tree, n in mutants.items() if (abs(outputs(task, tree) - wanted) < 1e-6).all())


def tuned_rate(task, trials, rng):
    """One rate for the task: the best by the geometric mean over the numbers of bugs."""

    def merit(rate):
        counts = [fixes(task, bugs + 1, rate, trials, rng) for bugs in range(len(BUGS[task]))]
        return np.log(np.add(counts, 0.5)).sum()

    return max(RATES, key=merit)
