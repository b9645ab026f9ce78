"""Divides a reply about several files by the file that each of its edits names.

A name may stand in the prose before an edit, on its fence, in its first line, or in the header of a
diff.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from elmjax.core import EditError
from elmjax.mutate.fences import OPENING_FENCE
from elmjax.mutate.search_replace import REPLACE, SEARCH
from elmjax.programs.files import HEADER, WORD

PATH = re.compile(r"[\w./+-]*+")
LABEL = re.compile(rf"\W*+(?:(?:{WORD}|[Ff]ile(?:name)?:?)\W++)?(\S+?)\W*")  # A name alone.
DIFF_HEADER = re.compile(r"(?:---|\+\+\+|diff --git) (\S+)")
LONGEST = 1000  # A longer line names nothing.


def sections(lines: Sequence[str], files: Sequence[str]) -> dict[str, list[str]]:
    """The lines about each file. Those before any name are under the empty one."""
    found: dict[str, list[str]] = defaultdict(list)
    file = opening = fence = ""
    in_search, opened_at = False, -1
    for number, line in enumerate(lines):
        in_search = bool(SEARCH.match(line)) or (in_search and not REPLACE.match(line))
        if in_search or len(line) > LONGEST:
            found[file].append(line)
        elif not fence:
            file = _named_in(line, files) or file
            if match := OPENING_FENCE.match(line):
                fence, opened_at = match[2], number
                opening = f"{match[1]}{fence}{'' if _named_in(match[3], files) else match[3]}"
            found[file].append(opening if match else line)
        elif line.strip().startswith(fence) and not line.strip().strip(fence[0]):
            found[file].append(line)
            fence = ""
        elif named := _label(line, lines[number + 1 : number + 2], number == opened_at + 1, files):
            if found[file][-1] == opening:
                found[file].pop()
            else:
                found[file].append(fence)
            found[file := named].append(opening)
        else:
            found[file].append(line)
    return found


def _label(line: str, following: Sequence[str], is_first: bool, files: Sequence[str]) -> str:
    """The file whose part of a fenced block begins at this line, if one does."""
    if header := HEADER.match(f"{line}\n") or DIFF_HEADER.match(line):
        if named := _file_at(header[1], files):
            return named
        if line.startswith(("# ", "+++ ")) and "/dev/null" not in line:
            raise EditError(
                f"there is no file {header[1]!r:.80} to edit; there are {', '.join(files)}"
            )
    label = LABEL.fullmatch(line) if is_first or any(map(SEARCH.match, following)) else None
    return _file_at(label[1], files) if label else ""


def _named_in(line: str, files: Sequence[str]) -> str:
    """The file that a line of prose names, if it names just one."""
    named = {_file_at(word.rstrip("."), files) for word in PATH.findall(line) if word} - {""}
    named = named or {file for file in files if " " in file and file in line}
    return named.pop() if len(named) == 1 else ""


def _file_at(path: str, files: Sequence[str]) -> str:
    """A model may put folders before a path, as a diff's `b/`, or give a file's name alone."""
    if within := [file for file in files if f"/{path}".endswith(f"/{file}")]:
        return max(within, key=len)
    alike = [file for file in files if PurePosixPath(file).name == path]
    return alike[0] if len(alike) == 1 else ""
