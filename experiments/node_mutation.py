"""The baseline of the bug-fixing experiment: tree GP whose only mutation replaces nodes.

A node keeps its arity, so every mutant has its parent's shape, and all trials run as one array.
A tree is a list in prefix order. The paper gives neither its primitives nor its rates; these are
the ones that the two functions and their bugs use, and division.
"""

import numpy as np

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
    return tree


def fixes(task, bugs, rate, trials, rng):
    """How many mutants are right, if each node is drawn afresh with probability `rate`."""
    problem, functions = PROBLEMS[task], FUNCTIONS[task]
    terminals = ARGUMENTS[task] + OTHER_TERMINALS[task]
    cases = np.array(problem.cases, float).T
    # An undefined name raises in Python. Here it is NaN, which spoils every case too.
    others = [float(name) if name.isdigit() else np.nan for name in OTHER_TERMINALS[task]]
    values = np.vstack([cases, np.outer(others, np.ones(cases.shape[1]))])
    nodes = iter(buggy_tree(task, bugs))

    def evaluate():
        node = next(nodes)
        kin = list(functions) if node in functions else terminals
        mutated = rng.random(trials) < rate
        chosen = np.where(mutated, rng.integers(len(kin), size=trials), kin.index(node))
        if node not in functions:
            return values[chosen]
        left, right = evaluate(), evaluate()
        for index, function in enumerate(functions.values()):
            rows = chosen == index
            left[rows] = function(left[rows], right[rows])
        return left

    with np.errstate(all="ignore"):
        right = np.isclose(evaluate(), [problem.truth(*case) for case in problem.cases])
    return int(right.all(axis=1).sum())


def tuned_rate(task, trials, rng):
    """One rate for the task: the best by the geometric mean over the numbers of bugs."""

    def merit(rate):
        counts = [fixes(task, bugs + 1, rate, trials, rng) for bugs in range(len(BUGS[task]))]
        return np.log(np.add(counts, 0.5)).sum()

    return max(RATES, key=merit)
