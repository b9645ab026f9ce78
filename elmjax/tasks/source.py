"""Brings a user's program into one form, however an editor saved it."""

import contextlib
import io
import re
import tokenize
from importlib.util import decode_source
from pathlib import Path

from elmjax.core import UsageError
from elmjax.programs.languages import PYTHON, language_of
from elmjax.sandbox.limits import MAX_PROGRAM_CHARACTERS
from elmjax.sandbox.syntax import parse_or_empty

INDENTATION = re.compile(r"^[ \t]+")
MAX_FILE_BYTES = 4 * MAX_PROGRAM_CHARACTERS


def read_program(path: Path) -> str:
    """The text of a program file, decoded as Python itself would. Other code is in UTF-8."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise UsageError(f"{path} is past the limit of {MAX_PROGRAM_CHARACTERS:,} characters")
        is_python = language_of(path.name) is PYTHON or path.suffix in ("", ".txt")
        return decode_source(data) if is_python else data.decode("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise UsageError(f"cannot decode {path} ({error}); save it as UTF-8") from None


def tidy(program: str) -> str:
    """No byte-order mark, LF line ends, a final newline, and four spaces for an indenting tab.

    Tabs stay in a program that is not Python, since Makefiles need them and Go prefers them.
    """
    program = re.sub(r"\r\n?", "\n", program.removeprefix("\ufeff"))
    if not program.endswith("\n"):
        program += "\n"
    if "\t" not in program or len(program) > MAX_PROGRAM_CHARACTERS:
        return program
    original = program.split("\n")
    lines = [INDENTATION.sub(lambda match: match[0].expandtabs(4), line) for line in original]
    tokens = tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline)
    with contextlib.suppress(tokenize.TokenError, SyntaxError, ValueError):  # The sandbox says why.
        for token in tokens:  # Tabs inside a string of several lines are data.
            inside = slice(token.start[0], token.end[0])
            lines[inside] = original[inside]
    spaced = "\n".join(lines)
    return spaced if parse_or_empty(spaced).body else program
