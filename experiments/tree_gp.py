"""Does Tutorial GP recover x0^2 + x1^2, and how fast beside DEAP? And the standard problems?

    python -m experiments.tree_gp   # about five minutes, on an idle machine

The two alternate, seed by seed, in one process. DEAP has the same rows, primitives, rates and
limits, scores with numpy on whole columns, and keeps nothing; elmjax stores every candidate
as it searches, and its whole time includes the report.
"""

import ast
import operator
import random
import tempfile
import time
from pathlib import Path

import numpy as np
from deap import algorithms, base, creator, gp, tools

import elmjax
from experiments.common import save, spread

SIZE, GENERATIONS, DEPTH = 500, 30, 5
SEEDS, OTHER_SEEDS = range(30), range(5)
OTHER_PROBLEMS = (
    *(f"nguyen-{number}" for number in (1, 3, 5, 7, 8, 10)),
    *(f"keijzer-{number}" for number in (4, 6, 11, 14)),
)
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


def is_exact(function):
    """Polynomials that differ would differ at one of these points, which are exact integers."""
    rng = random.Random(0)
    points = [(rng.getrandbits(200), rng.getrandbits(200)) for _ in range(4)]
    return all(function(a, b) == a * a + b * b for a, b in points)


def as_function(program):
    """The expression on Python's integers, which never round."""

    def value(node, variables):
        if isinstance(node, ast.BinOp):
            operands = value(node.left, variables), value(node.right, variables)
            return OPERATORS[type(node.op)](*operands)
        return variables[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)

    return lambda a, b: value(ast.parse(program, mode="eval").body, {"x0": a, "x1": b})


def by_elmjax(seed, folder, problem="squares"):
    started = time.perf_counter()
    run = elmjax.evolve(
        task="regression",
        regression={"problem": problem, "data_seed": seed},
        batch=SIZE,
        evaluations=SIZE * GENERATIONS,
        seed=seed,
        out=Path(folder, f"{problem}-{seed}"),
        progress=False,
    )
    return run, time.perf_counter() - started


def by_deap(seed):
    with elmjax.make_task("regression", regression={"data_seed": seed}) as task:
        inputs, target = task.rows
    columns, started = np.ascontiguousarray(inputs.T), time.perf_counter()
    random.seed(seed)
    primitives = gp.PrimitiveSet("main", 2)
    for function in OPERATORS.values():
        primitives.addPrimitive(function, 2)
    for constant in (0, 1):
        primitives.addTerminal(constant)
    box, limit = base.Toolbox(), gp.staticLimit(operator.attrgetter("height"), DEPTH)
    box.register("grow", gp.genGrow, min_=0, max_=2)
    box.register("mate", limit(gp.cxOnePoint))
    box.register("mutate", limit(gp.mutUniform), expr=box.grow, pset=primitives)

    def scored(trees):
        for tree in trees:
            if not tree.fitness.valid:
                error = np.square(gp.compile(tree, primitives)(*columns) - target)
                tree.fitness.values = (error.sum() / len(target),)
        return trees

    trees = scored([creator.Tree(gp.genHalfAndHalf(primitives, 1, DEPTH)) for _ in range(SIZE)])
    for _ in range(GENERATIONS - 1):
        children = scored(algorithms.varAnd(tools.selTournament(trees, SIZE, 2), box, 0.8, 0.2))
        trees = tools.selBest(children + tools.selBest(trees, 1), SIZE)
    return is_exact(gp.compile(trees[0], primitives)), time.perf_counter() - started


def other_problem(problem, folder):
    summaries = [by_elmjax(seed, folder, problem)[0].summary for seed in OTHER_SEEDS]
    pairs = [(s["held_out_fitness"], s["seed_held_out_fitness"]) for s in summaries]
    shares = [np.inf if best is None else best / zero for best, zero in pairs]
    return {
        "held_out_error_over_that_of_zero": [None if np.isinf(s) else s for s in shares],
        "median": float(np.median(shares)),
        "fits": sum(share < 1e-20 for share in shares),
    }


def main():
    creator.create("Error", base.Fitness, weights=(-1.0,))
    creator.create("Tree", gp.PrimitiveTree, fitness=creator.Error)
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        elmjax.evolve(task="regression", evaluations=0, out=Path(folder, "imports"))
        for seed in SEEDS:
            run, seconds = by_elmjax(seed, folder)
            search = sum(run.summary["seconds"].values())
            ours.append((is_exact(as_function(run.best.program)), seconds, search))
            theirs.append(by_deap(seed))
        others = {name: other_problem(name, folder) for name in OTHER_PROBLEMS}
    results = {
        name: {"exact": sum(row[0] for row in rows), "seconds": spread(row[1] for row in rows)}
        for name, rows in (("elmjax", ours), ("deap", theirs))
    }
    results["elmjax"]["search_seconds"] = spread(row[2] for row in ours)
    pairs = list(zip(ours, theirs, strict=True))
    ratio = {n: spread(b[1] / a[i] for a, b in pairs) for i, n in ((1, "whole"), (2, "search"))}
    budget = {"seeds": len(SEEDS), "population": SIZE, "generations": GENERATIONS}
    save("tree_gp", {**budget, **results, "deap_over_elmjax": ratio, "others": others})


if __name__ == "__main__":
    main()
