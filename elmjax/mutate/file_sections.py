"""Divides a reply about several files by the file that each of its edits names.

A name may stand on a line before an edit, on its fence, in its first line, or in the header of a
diff. Failing those, it may be the only one that a sentence before the edit mentions.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from elmjax.core import EditError
from elmjax.mutate.fences import OPENING_FENCE
from elmjax.mutate.search_replace import REPLACE, SEARCH
from elmjax.programs.files import HEADER, WORD
from elmjax.programs.languages import is_code

PATH = re.compile(r"[\w./+-]++")
# A name alone, with any decoration such as a heading's, and a remark in brackets.
LABEL = re.compile(
    rf"[^\w.]*+(?:\d\.\W*+)?(?:(?:{WORD}|[Ff]ile(?:name)?:?)\W++)?(.+?)\W*+(?:[\w ]+\)\W*+)?"
)
DIFF_HEADER = re.compile(r"(?:---|\+\+\+|diff --git) (\S+)")
LONGEST = 300  # A longer line names nothing.


def sections(lines: Sequence[str], files: Sequence[str]) -> dict[str, list[str]]:
    """The lines about each file. Those whose file is not known are under the empty name."""
    found: dict[str, list[str]] = defaultdict(list)
    file = opening = fence = ""
    in_search, is_labelled, opened_at = False, False, -1
    for number, line in enumerate(lines):
        following = next(filter(str.strip, lines[number + 1 : number + 3]), "")
        in_search = bool(SEARCH.match(line)) or (in_search and not REPLACE.match(line))
        if in_search or len(line) > LONGEST:
            is_labelled &= not in_search
        elif not fence:
            match = OPENING_FENCE.match(line)
            leads = bool(OPENING_FENCE.match(following) or SEARCH.match(following))
            if labelled := _header(line, files) or _label(line, files, is_binding=leads):
                file, is_labelled = labelled, True
            elif (named := _mentioned(line, files)) and (match or not is_labelled):
                file = named.pop() if len(named) == 1 else ""
            if match:
                fence, opened_at, is_labelled = match[2], number, False
                line = opening = f"{match[1]}{fence}{'' if _mentioned(line, files) else match[3]}"
        elif line.strip().startswith(fence) and not line.strip().strip(fence[0]):
            fence = ""
        elif labelled := _header(line, files) or (
            _label(line, files) if number == opened_at + 1 or SEARCH.match(following) else ""
        ):
            if found[file][-1] == opening:
                found[file].pop()
            else:
                found[file].append(fence)
            file, line = labelled, opening
        found[file].append(line)
    return found


def _header(line: str, files: Sequence[str]) -> str:
    """The file in one of our own headers, or in that of a diff."""
    if not (header := HEADER.match(f"{line}\n") or DIFF_HEADER.match(line)):
        return ""
    is_binding = line.startswith(("# ", "+++ ")) and "/dev/null" not in line
    return _file_at(header[1], files, is_binding)


def _label(line: str, files: Sequence[str], is_binding: bool = False) -> str:
    """The file whose name is all that the line says."""
    if not (label := LABEL.fullmatch(line)):
        return ""
    return _file_at(label[1], files, is_binding and is_code(label[1]) and " " not in label[1])


def _mentioned(line: str, files: Sequence[str]) -> set[str]:
    spaced = {file for file in files if " " in file and file in line}
    for file in spaced:
        line = line.replace(file, "")
    return spaced | {_file_at(word.rstrip("."), files) for word in PATH.findall(line)} - {""}


def _file_at(path: str, files: Sequence[str], is_binding: bool = False) -> str:
    """A model may put folders before a path, as a diff's `b/`, or give a file's name alone."""
    if within := [file for file in files if f"/{path}".endswith(f"/{file}")]:
        return max(within, key=len)
    if len(alike := [file for file in files if PurePosixPath(file).name == path]) == 1:
        return alike[0]
    if is_binding:
        raise EditError(f"there is no file {path!r:.80} to edit; there are {', '.join(files)}")
    return ""
