"""The files of a run folder, and who may write them."""

import contextlib
import os
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import filelock
import msgspec

from elmjax.core import UsageError

FORMAT_VERSION = 1
MANIFEST, SETTINGS, DATABASE, LOCK = "run.json", "settings.yaml", "run.sqlite", ".lock"
BEST, SUMMARY, REPORT, EVENTS = "best.py", "summary.json", "report.html", "tensorboard"
PARTIAL = ".partial"
PACKAGES = ("elmjax", "jax", "jaxlib", "flax", "numpy", "tokenizers")


@dataclass(frozen=True)
class Manifest:
    """All that is needed to start the run. A folder is a run from the moment it has one."""

    settings: dict[str, Any]
    program: str
    versions: dict[str, str]
    model_checksum: str | None = None
    format_version: int = FORMAT_VERSION


def current_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {MANIFEST}")
    try:
        content = msgspec.json.decode(path.read_bytes(), type=dict)
        if (version := content.get("format_version")) != FORMAT_VERSION:
            raise UsageError(
                f"{folder} has format version {version}, and this elmjax reads {FORMAT_VERSION}; "
                "upgrade elmjax"
            )
        return msgspec.convert(content, Manifest)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is damaged: {error}") from None


def write_json(path: Path, content: Any) -> None:
    write_text(path, msgspec.json.format(msgspec.json.encode(content)).decode() + "\n")


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step, so that a kill leaves either the old or the new."""
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}{PARTIAL}")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The kernel frees the lock however the process ends."""
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise UsageError(f"a run is in progress in {folder}") from None
    with lock:
        yield


@contextlib.contextmanager
def create(folder: Path, manifest: Manifest) -> Iterator[None]:
    """Make a new run folder and hold it. Nothing that was there before is touched."""
    _require_vacant(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {folder}: {error.strerror}") from None
    with hold(folder):
        _require_vacant(folder)  # Again: another process may have got here first.
        write_json(folder / MANIFEST, manifest)
        yield


def discard(folder: Path) -> None:
    """Undo `create` for a run that could not start, so that the same folder can be tried again."""
    for name in (DATABASE, MANIFEST, LOCK):
        (folder / name).unlink(missing_ok=True)


def _require_vacant(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        raise UsageError(
            f"{folder} already holds a run; choose another --out, or: elmjax resume {folder}"
        )
    ours = {folder / LOCK, *folder.glob(f".{MANIFEST}.*{PARTIAL}")}  # From a start that was killed.
    if folder.is_dir() and set(folder.iterdir()) - ours:
        raise UsageError(f"{folder} is not empty; choose another --out")
