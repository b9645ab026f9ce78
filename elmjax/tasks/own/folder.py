"""A task as a folder, in the convention of OpenEvolve or of ShinkaEvolve."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from elmjax.config import Layer
from elmjax.core import UsageError
from elmjax.programs.languages import language_of
from elmjax.sandbox import toolchains
from elmjax.sandbox.child import compile_python
from elmjax.tasks.own import copies, imports, layout, their_config
from elmjax.tasks.own.settings import OwnSettings
from elmjax.tasks.source import read_program

EXAMPLES = {
    name: Path(__file__).with_name(name.replace("-", "_"))
    for name in ("circle-packing", "matrix-multiply")
}
BUILD_TOOLS = ("make", "cmake", "ninja")
HAS_FUNCTION = re.compile(r"(\bdef |\bimport .*|^)\bevaluate(_stage1)?\b", re.M)
SHINKA_SECONDS = 600  # It sets no limit itself.


def settings_in(folder: Path, own: OwnSettings, start: str | None) -> Layer:
    """What the folder says of the task, as settings of ours. `own` holds the user's."""
    own = replace(own, evaluator=layout.find_evaluator(folder, own))
    own = replace(own, program=layout.find_program(folder, own, start))
    found = their_config.settings_in(folder, own)
    found["own"] |= {"evaluator": own.evaluator, "program": own.program}
    found["own"]["files"] = layout.find_files(folder, own)
    if own.evaluator == layout.EVALUATORS[1]:
        found["sandbox"].setdefault("seconds", SHINKA_SECONDS)
    return found


def remarks(folder: Path, own: OwnSettings) -> list[str]:
    """What a user should hear once, when a run begins."""
    said = their_config.remarks(folder, own)
    if own.files:
        said.append(f"The program is made of: {', '.join(own.files)}.")
    if others := layout.left_out(folder, own):
        listed = ", ".join(others[: layout.MAX_LISTED])
        said.append(f"These have evolve blocks too, and evolve if own.files names them: {listed}.")
    return said


def describe(folder: Path, own: OwnSettings) -> dict[str, Any]:
    """The folder's evaluator, as JSON data for the harness. Raises UsageError if it is unusable."""
    layout.require_convention(folder, own)
    source = read_program(path := folder / own.evaluator)
    try:
        compile_python(source, str(path))
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from None
    root = layout.root_of(folder, own)
    starts = [root / name for name in own.files or [own.program] if name.endswith(".py")]
    texts = [source, *(read_program(start) for start in starts if start.is_file())]
    wanted = imports.safe(name for text in texts for name in imports.imported_by(text))
    is_script = "results_dir" in source and (
        path.name == layout.EVALUATORS[1] or not HAS_FUNCTION.search(source)
    )
    alone = ("main" if is_script else "program") + own.suffix
    return {
        "folder": str(folder),
        "evaluator": own.evaluator,
        "source": source,
        "is_script": is_script,
        "arguments": json.loads(json.dumps(their_config.arguments_in(folder, own), default=str)),
        "program": own.program if own.files else alone,
        "in_place": bool(own.files),
        "entries": (copies.whole_tree if own.files else copies.beside_one_file)(folder),
        "imports": [n for n in wanted if not (folder / f"{n.partition('.')[0]}.py").exists()],
    }


def evolved_paths(folder: Path, own: OwnSettings) -> dict[str, str]:
    """For each of `own.files`, its path from the task's folder."""
    root = layout.root_of(folder, own).relative_to(folder)
    return {name: (root / name).as_posix() for name in own.files}


def tools_for(folder: Path, own: OwnSettings) -> list[str]:
    """The installed compilers and interpreters of the program's languages.

    Raises UsageError if the folder names some for a language, and none of those is installed.
    """
    scripts = [folder / name for name in (own.evaluator, *layout.BUILD_FILES)]
    text = "\n".join(read_program(path) for path in scripts if path.is_file())
    found: list[str] = []
    for language in dict.fromkeys(map(language_of, own.files or [own.program])):
        tools = language.tools.split()
        installed = list(filter(toolchains.find, [*tools, *BUILD_TOOLS] if tools else ()))
        named = [t for t in tools if re.search(rf"(?<![\w./+-]){re.escape(t)}(?![\w+-])", text)]
        if named and not set(named) & set(installed):
            raise UsageError(
                f"{own.evaluator} needs {' or '.join(named)} to run a program in {language.name}, "
                "and there is none on the PATH; install it"
            )
        found += installed
    return found
