"""A method, an operator and a task are each one file and one line, as the manual shows them."""

import re
import sys
from pathlib import Path
from types import ModuleType

import elmjax
from elmjax.mutate.registry import OPERATORS, OperatorSpec
from elmjax.runs.method import METHODS
from elmjax.tasks.registry import TASKS

PAGE = Path(__file__).parents[2] / "docs/architecture.md"
EXAMPLE = r"```python\n# (\S+)\.py\n(.*?)```\n\n```text\n(.*?)```"


def test_the_examples_of_the_architecture_page_run_together(tmp_path, monkeypatch, cli):
    examples = re.findall(EXAMPLE, PAGE.read_text(), re.DOTALL)
    for table, (path, source, line) in zip((METHODS, OPERATORS, TASKS), examples, strict=True):
        module = ModuleType(path.replace("/", "."))
        exec(source, vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        (entry,) = eval(f"{{{line}}}", vars(module) | {"OperatorSpec": OperatorSpec}).items()
        monkeypatch.setitem(table, *entry)

    flags = ["--method", "hill-climbing", "--mutator", "drop-line", "--task", "brevity"]
    out = tmp_path / "run"
    assert cli("evolve", *flags, "--batch", 16, "--evaluations", 16, "--out", out)[0] == 0
    run = elmjax.resume(out, 32)
    assert (run.settings["population"], run.settings["es"]) == ("es-plus", {"mu": 1})
    assert run.best.outcome.fitness == -len("def greet():\n    print(word)\n")
    assert [c.operator for c in run.lineage(run.best.id)] == ["seed", "drop-line", "drop-line"]
