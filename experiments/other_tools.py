"""Do OpenEvolve's and ShinkaEvolve's examples score here as they do there?

    python -m experiments.other_tools THEIR_PYTHON EXAMPLES...   # about 10 minutes

THEIR_PYTHON has the packages openevolve and shinka-evolve. Each of EXAMPLES is a copy of a folder
of their examples. Both Pythons need what the examples import, and the machine their compilers.
Their tool scores each starting program three times, so that an example with noise shows its range.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import tyro

import elmjax
from experiments.common import RESULTS

REPEATS = 3
BY_OPENEVOLVE = """
import asyncio, pathlib, sys
from openevolve.config import load_config
from openevolve.evaluator import Evaluator
from openevolve.utils.metrics_utils import get_fitness_score
program, config = pathlib.Path(sys.argv[1]), load_config(sys.argv[2] or None)
evaluator = Evaluator(config.evaluator, "evaluator.py", suffix=program.suffix)
metrics = asyncio.run(evaluator.evaluate_program(program.read_text(), "start"))
print("\\n", get_fitness_score(metrics, config.database.feature_dimensions))
"""


def theirs(python, folder, program, config):
    if (folder / "evaluator.py").exists():
        line = [python, "-B", "-c", BY_OPENEVOLVE, program, config or ""]
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
        return None if done.returncode else float(done.stdout.split()[-1])
    with tempfile.TemporaryDirectory() as results:
        line = [python, "-B", "evaluate.py", "--program_path", program, "--results_dir", results]
        subprocess.run(line, cwd=folder, capture_output=True)
        return json.loads(Path(results, "metrics.json").read_text())["combined_score"]


def ours(folder, config):
    try:
        with elmjax.make_task(folder, own={"config": config}) as task:
            (outcome,) = task([task.program])
    except elmjax.UsageError as error:
        return {"ours": None, "detail": str(error)[:200]}
    return {"ours": outcome.fitness, "detail": "" if outcome.fitness else outcome.detail[:200]}


def main(python: Path, examples: list[Path], /, skip: tuple[str, ...] = ()):
    """`skip` names folders to leave out."""
    rows = {}
    for root in examples:
        for folder in sorted({path.parent for path in root.absolute().rglob("evaluat*.py")}):
            name = f"{root.name}/{folder.relative_to(root.absolute())}"
            if folder.name in skip or not (programs := sorted(folder.glob("init*"))):
                continue
            config = min((path.name for path in folder.glob("config*.y*ml")), default=None)
            rows[name] = ours(folder, config)
            given = python.absolute(), folder, programs[0], config
            rows[name]["theirs"] = [theirs(*given) for _ in range(REPEATS)]
            print(name, rows[name], file=sys.stderr)
    text = json.dumps({"skipped": skip, "examples": rows}, indent=1)
    (RESULTS / "other_tools.json").write_text(text + "\n")


if __name__ == "__main__":
    tyro.cli(main)
