"""Sends a folder of the writing host to the others, which keep it until they exit."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from elmjax.runtime.hosts import exchange
from elmjax.store.folder import persistent_files

PIECE = (4 << 20) - 4096  # Bytes. With its wrapping it stays under a power of two.


def of_folder(folder: Path) -> Path:
    """On the writing host, the folder itself."""
    return _send(folder, deep=True) if exchange.are_several() else folder


def of_model(name: str) -> str:
    """A model that was trained here lies on the writing host's disk alone."""
    have = exchange.gather("a model", here := Path(name).is_dir())
    if not have[0] or all(have):
        return name
    copy = _send(Path(name), deep=False)
    return name if here else str(copy)


def _send(folder: Path, deep: bool) -> Path:
    pieces, copy = _pieces(folder, deep), folder
    if not exchange.writes():
        scratch = TemporaryDirectory(prefix="elmjax-copy-", ignore_cleanup_errors=True)
        copy = Path(exchange.scratch.enter_context(scratch))
    while piece := exchange.from_writer(partial(next, pieces, None)):
        if not exchange.writes():
            (path := copy / piece[0]).parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(piece[1])
    return copy


def _pieces(folder: Path, deep: bool) -> Iterator[tuple[str, bytes]]:
    for name in persistent_files(folder):
        if deep or "/" not in name:
            with (folder / name).open("rb") as file:
                yield name, file.read(PIECE)
                while data := file.read(PIECE):
                    yield name, data
