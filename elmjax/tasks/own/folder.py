"""A task as a folder in OpenEvolve's convention."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from elmjax.core import UsageError
from elmjax.sandbox.child import EVALUATOR_FILE, PROGRAM_FILE
from elmjax.tasks.own import imports
from elmjax.tasks.source import read_program

START, CONFIG = "initial_program.py", "config.yaml"
EXAMPLES = {"circle-packing": Path(__file__).with_name("circle_packing")}
MAX_LINKS = 256


def describe(folder: Path) -> dict[str, Any]:
    """The evaluator, for the harness."""
    if not (path := folder / EVALUATOR_FILE).is_file():
        raise UsageError(f"a task's folder needs {EVALUATOR_FILE} and {START}; there is no {path}")
    source = read_program(path)
    try:
        compile(source, str(path), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from None
    start = read_program(folder / START) if (folder / START).is_file() else ""
    files = sorted(entry.name for entry in folder.iterdir())
    wanted = imports.safe(imports.imported_by(source) + imports.imported_by(start))
    return {
        "folder": str(folder),
        "source": source,
        "files": [name for name in files if name != PROGRAM_FILE][:MAX_LINKS],
        "imports": [name for name in wanted if f"{name.partition('.')[0]}.py" not in files],
    }


def settings_in(config: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """What OpenEvolve's config.yaml says of the task itself, as settings of ours."""
    found: dict[str, dict[str, Any]] = {"own": {}, "sandbox": {}}
    for group, key, ours, name in (
        ("prompt", "system_message", "own", "goal"),
        ("evaluator", "cascade_evaluation", "own", "cascade"),
        ("evaluator", "cascade_thresholds", "own", "thresholds"),
        ("evaluator", "timeout", "sandbox", "seconds"),
    ):
        if isinstance(config.get(group), Mapping) and config[group].get(key) is not None:
            found[ours][name] = config[group][key]
    return found
