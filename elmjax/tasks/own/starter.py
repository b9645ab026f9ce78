"""Writes a small task that works, for a user to make into their own."""

import json
import shlex
from pathlib import Path
from string import Template

from elmjax.config import require_one_of
from elmjax.core import UsageError
from elmjax.programs.languages import language_of
from elmjax.sandbox import toolchains

TEMPLATES = Path(__file__).with_name("templates")
# By suffix, the commands that build a program and run it. A @ stands for its path.
COMMANDS = {
    ".py": ["python @"],
    ".c": ["gcc -O2 -o program @ -lm", "./program"],
    ".cpp": ["g++ -O2 -o program @", "./program"],
    ".f90": ["gfortran -O2 -o program @", "./program"],
    ".go": ["go run @"],
    ".js": ["node @"],
    ".jl": ["julia @"],
    ".R": ["Rscript @"],
    ".rs": ["rustc -O -o program @", "./program"],
}


def write_task(folder: Path, language: str) -> list[str]:
    """Returns what to tell the user. The language may go by its name or by any of its tags."""
    suffixes = {language_of(suffix).tag: suffix for suffix in COMMANDS}
    aliases = {tag: suffix for suffix in COMMANDS for tag in language_of(suffix).tags.split()}
    if not (suffix := (aliases | suffixes).get(language.lower())):
        require_one_of("language", language, suffixes)
    assert suffix
    if folder.is_file() or (folder.is_dir() and any(p.name[0] != "." for p in folder.iterdir())):
        raise UsageError(f"{folder} is not an empty folder; name a new one")
    commands = [command.split() for command in COMMANDS[suffix]]
    listed = json.dumps(commands).replace('"@"', "program_path")
    evaluator = Template((TEMPLATES / "evaluator.txt").read_text()).substitute(commands=listed)
    if suffix == ".py":
        evaluator = evaluator.replace('"python"', "sys.executable")
        evaluator = evaluator.replace("import subprocess\n", "import subprocess\nimport sys\n")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "evaluator.py").write_text(evaluator)
    for name in ("config.yaml", program := f"initial_program{suffix}"):
        (folder / name).write_text((TEMPLATES / name).read_text())
    task, tool = shlex.quote(str(folder.absolute())), commands[0][0]
    return [
        f"Wrote {program}, evaluator.py and config.yaml.",
        *([] if suffix == ".py" or toolchains.find(tool) else [f"Install {tool}, which it needs."]),
        f"Try it: elmjax evolve --task {task} --method hybrid --evaluations 128",
    ]
