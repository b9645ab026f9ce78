"""Reads the text of a user's data file."""

import gzip
import zlib
from pathlib import Path

from elmjax.core import UsageError

ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # Tried in turn, unless there is a byte-order mark.


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a file, which may be gzipped. Raises `UsageError` if it is too long or binary."""
    from bs4 import UnicodeDammit  # Slow to import, and a built-in problem reads no file.

    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None
    if len(data) > max_bytes:
        raise UsageError(f"{path} is past the limit of {max_bytes:,} bytes")
    text = UnicodeDammit(data or b"\n", user_encodings=ENCODINGS).unicode_markup or ""
    if "\0" in text:
        raise UsageError(f"{path} is not text; save it as plain text or CSV, in UTF-8")
    return text.rstrip("\x1a")  # The end-of-file mark of DOS.
