"""Finds the compilers and interpreters that an evaluator runs, and what each needs to read."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from elmjax.core import UsageError

PYTHON_FOLDER = os.path.dirname(sys.executable)
SYSTEM_FOLDERS = ["/usr/local/bin", "/usr/bin", "/bin"]
# The parts of an installation that are let in. Settings and credentials lie beside them.
PARTS = "bin lib lib32 lib64 libexec include share *-linux-gnu etc/julia"
# More parts, for an installation that has the path by which they are listed.
SPECIAL_PARTS = {
    "pkg/tool": "pkg src go.env VERSION",  # Go
    "lib/modules": "conf jmods release",  # Java
    "nvvm": "nvvm targets",  # CUDA
}
SHARED_PREFIXES = (".", ".local", ".cargo")  # In the home folder. They hold much else.
JULIA_PATH = 'print(joinpath(Sys.BINDIR, "julia"))'


class Access(NamedTuple):
    """What some programs need: the value of PATH, and the paths to read."""

    path: str
    readable: list[str]


def find(name: str) -> str | None:
    """The path of a program on your PATH or the sandbox's, or None if it is not installed."""
    folders = [PYTHON_FOLDER, *os.get_exec_path(), *SYSTEM_FOLDERS]
    found = shutil.which(name, path=os.pathsep.join(filter(os.path.isabs, folders)))
    return found and os.path.abspath(found)


def access_for(names: Iterable[str]) -> Access:
    """What a sandbox must allow for these programs to run.

    Raises:
        UsageError: If one of them is not installed.
    """
    first, last, readable = [PYTHON_FOLDER], list[str](), list[Path]()
    for name in names:
        if not (found := find(name)):
            raise UsageError(f"sandbox.programs names {name}, which is not on your PATH")
        program = _behind_proxy(Path(found))
        real = program.resolve()
        parts = [part for prefix in _prefixes(real) for part in _parts(prefix)]
        readable += [real, *parts]
        folder = str((real if real.name == program.name else program).parent)
        usual = shutil.which(program.name, path=os.pathsep.join(SYSTEM_FOLDERS))
        if not (usual and real.samefile(usual)):
            # The other programs in a shared folder cannot run, so they should hide no others.
            (first if usual or Path(folder) in parts else last).append(folder)
    first = [folder for folder in first if folder == PYTHON_FOLDER or folder not in SYSTEM_FOLDERS]
    path = os.pathsep.join(dict.fromkeys([*first, *SYSTEM_FOLDERS, *last]))
    return Access(path, [*dict.fromkeys(map(str, readable))])


def _behind_proxy(program: Path) -> Path:
    """The program that a version manager would start. It is asked here, outside the sandbox."""
    real = program.resolve()
    if (rustup := real.with_name("rustup")).exists() and rustup.samefile(real):
        question = [str(rustup), "which", program.name]
    elif real.name == "julialauncher":
        question = [str(program), "--startup-file=no", "-e", JULIA_PATH]
    elif program.parent.name == "shims":  # pyenv, rbenv, asdf and mise
        manager = program.parent.parent.name.lstrip(".")
        question = [find(manager) or manager, "which", program.name]
    else:
        return program
    offline = os.environ | {"RUSTUP_AUTO_INSTALL": "0"}
    try:
        done = subprocess.run(question, cwd="/", env=offline, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return program
    answer = Path(os.fsdecode(done.stdout.strip()))
    return answer if answer.is_absolute() and answer.is_file() else program


def _prefixes(real: Path) -> list[Path]:
    """The folders in which a program was installed: above its `bin`, and its conda environment."""
    prefixes = [real.parent.parent] if real.parent.name == "bin" else []
    prefixes += [folder for folder in real.parents if (folder / "conda-meta").is_dir()][:1]
    home = Path.home().resolve()
    shared = {*home.parents, *((home / name).resolve() for name in SHARED_PREFIXES)}
    return [prefix for prefix in prefixes if prefix not in shared]


def _parts(prefix: Path) -> list[Path]:
    special = [parts for sign, parts in SPECIAL_PARTS.items() if (prefix / sign).exists()]
    found = (path for part in " ".join([PARTS, *special]).split() for path in prefix.glob(part))
    return [path for path in found if path.resolve().is_relative_to(prefix)]
