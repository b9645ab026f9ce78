"""A program of several files is one text, in which a header line comes before each file.

So whatever stores, compares or tunes a program works on several files too. The header is a Python
comment, which lets the operators that read Python read a whole set of Python files.
"""

import re
from collections.abc import Mapping

WORD = "EVOLVE-FILE"
HEADER = re.compile(rf"^# {WORD} (.+)\n", re.M)


def join_files(files: Mapping[str, str]) -> str:
    """Each text must end in a newline."""
    return "".join(f"# {WORD} {name}\n{text}" for name, text in files.items())


def split_files(program: str) -> dict[str, str]:
    """The texts by their paths. It is empty for a program of one file, which has no header."""
    if not HEADER.match(program):
        return {}
    _, *parts = HEADER.split(program)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def file_names(program: str) -> list[str]:
    return HEADER.findall(program) if HEADER.match(program) else []


def files_of(program: str, name: str) -> dict[str, str]:
    """As `split_files`, but a program of one file is given under this name."""
    return split_files(program) or {name: program}
