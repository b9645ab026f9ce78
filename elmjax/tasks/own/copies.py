"""Which of a task's files are copied or linked: beside each candidate, and into `best/`."""

import os
import shutil
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from elmjax.core import UsageError
from elmjax.programs.languages import is_code

MAX_ENTRIES = 5000  # Each is copied or linked for every candidate.
MAX_DATA_FILES = 200  # A folder of more, with no code among them, is linked whole.
SMALL_BYTES, COPIED_BYTES, KEPT_BYTES = 1 << 16, 1 << 24, 1 << 24
# What an earlier build left behind would pass for the candidate's own.
PRODUCTS = (".o", ".obj", ".pyc", ".class")
# A folder that holds one of these belongs to a build, a run or a virtual environment.
FOREIGN_SIGNS = ("CMakeCache.txt", "CACHEDIR.TAG", "run.json", "sweep.json", "pyvenv.cfg")
FOREIGN = ("__pycache__", ".git", ".hg", ".env")  # The last holds keys.
LIBRARIES = ("vendor", "node_modules")
Entries = dict[str, bool]  # By path, whether it is a copy or else a link. A folder's ends in /.


def walk(root: Path, within: Path | None = None) -> Iterator[Path]:
    """The folder's own files and subfolders, each folder before its content.

    It does not enter a library's folder or a link.
    """
    for path in sorted((within or root).iterdir()):
        if not _is_foreign(path):
            yield path.relative_to(root)
            if path.is_dir() and not (path.is_symlink() or path.name in LIBRARIES):
                yield from walk(root, path)


def beside_one_file(folder: Path) -> Entries:
    """Small data files are copied, since an evaluator may overwrite them. The rest are linked."""
    entries, left = Entries(), COPIED_BYTES
    for path in sorted(folder.iterdir()):
        size = path.stat().st_size if path.is_file() else left + 1
        entries[path.name] = path.suffix != ".py" and size <= min(left, SMALL_BYTES)
        left -= size * entries[path.name]
    return _within_limit(entries, folder)


def whole_tree(folder: Path, left: int = COPIED_BYTES) -> Entries:
    """For a program that evolves in place.

    Code is copied, so that no path such as ../util.h leads back to the starting program. A compiled
    file is linked, which keeps its old time, so that `make` builds it again.
    """
    entries, linked = Entries(), list[Path]()
    for name in walk(folder):
        if any(name.is_relative_to(other) for other in linked[-1:]):
            continue
        if not (path := folder / name).is_dir():
            size = path.stat().st_size if path.is_file() else left + 1
            entries[name.as_posix()] = is_copied = (
                size <= left and os.access(path, os.R_OK) and not _is_compiled(path)
            )
            left -= size * is_copied
        elif path.is_symlink() or path.name in LIBRARIES or _is_data(path):
            entries[name.as_posix()] = False
            linked.append(name)
        else:
            entries[f"{name.as_posix()}/"] = True
        _within_limit(entries, folder)
    return entries


def copy_tree(root: Path, files: Mapping[str, str], copy: Path) -> None:
    """Fill `copy` with the folder, in which these files take the place of theirs."""
    for name, is_copied in whole_tree(root, left=MAX_ENTRIES * KEPT_BYTES).items():
        original, target = root / name, copy / name
        if name.endswith("/"):
            target.mkdir()
        elif name in files:
            target.write_text(files[name], "utf-8")
            shutil.copymode(original, target)
        elif is_copied and original.stat().st_size <= KEPT_BYTES:
            shutil.copy(original, target)
        elif not (original.is_file() and _is_compiled(original) and not original.suffix):
            target.symlink_to(original)


def _within_limit(entries: Entries, folder: Path) -> Entries:
    if len(entries) > MAX_ENTRIES:
        raise UsageError(f"{folder} holds over {MAX_ENTRIES:,} files; move data into a subfolder")
    return entries


def _is_foreign(path: Path) -> bool:
    if path.name in FOREIGN or path.name.startswith(".env.") or path.suffix in PRODUCTS:
        return True
    return path.is_dir() and (
        not os.access(path, os.R_OK | os.X_OK) or any((path / s).exists() for s in FOREIGN_SIGNS)
    )


def _is_data(folder: Path) -> bool:
    names = list(islice(walk(folder), MAX_ENTRIES))
    return len(names) > MAX_DATA_FILES and not any(is_code(name.name) for name in names)


def _is_compiled(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"\x7fELF", b"!<ar", b"\xcf\xfa\xed\xfe")
