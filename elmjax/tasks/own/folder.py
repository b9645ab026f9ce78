"""A task as a folder in OpenEvolve's convention."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from elmjax.config import Layer, read_yaml
from elmjax.core import UsageError
from elmjax.sandbox.child import EVALUATOR_FILE, PROGRAM_FILE
from elmjax.tasks.own import imports
from elmjax.tasks.source import read_program

START, CONFIG = "initial_program.py", "config.yaml"
EXAMPLES = {"circle-packing": Path(__file__).with_name("circle_packing")}
MAX_LINKS, MAX_COPIED_BYTES = 256, 1 << 16


def describe(folder: Path) -> dict[str, Any]:
    """The folder's evaluator, as JSON data for the harness. Raises UsageError if it is unusable."""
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
    others = [name for name in files[:MAX_LINKS] if name != PROGRAM_FILE]
    return {
        "folder": str(folder),
        "source": source,
        "files": {name: _is_copied(folder / name) for name in others},
        "imports": [name for name in wanted if f"{name.partition('.')[0]}.py" not in files],
    }


def _is_copied(path: Path) -> bool:
    """Small data files are copied, since an evaluator may overwrite them. The rest are linked."""
    return path.suffix != ".py" and path.is_file() and path.stat().st_size <= MAX_COPIED_BYTES


def settings_in(folder: Path) -> Layer:
    """What OpenEvolve's config.yaml in the folder says of the task itself, as settings of ours."""
    if not (path := folder / CONFIG).is_file():
        return {}
    config = read_yaml(path)
    found: dict[str, dict[str, Any]] = {"own": {}, "sandbox": {}}
    for group, key, ours, name in (
        ("prompt", "system_message", "own", "goal"),
        ("evaluator", "cascade_evaluation", "own", "cascade"),
        ("evaluator", "cascade_thresholds", "own", "thresholds"),
        ("database", "feature_dimensions", "own", "unscored"),
        ("evaluator", "timeout", "sandbox", "seconds"),
    ):
        if not isinstance(config.get(group), Mapping | None):
            raise UsageError(f"{path}: {group} must be a group of indented `name: value` lines")
        if (config.get(group) or {}).get(key) is not None:
            found[ours][name] = config[group][key]
    return found
