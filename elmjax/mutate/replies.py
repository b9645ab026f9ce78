"""From a model's reply to the child program, in any language and over any number of files."""

from functools import partial

from elmjax.core import EditError, UsageError
from elmjax.mutate import markers, partial_programs
from elmjax.mutate.edits import UNCHANGED, NoEdit, answer_in, parse_edit
from elmjax.mutate.file_sections import sections
from elmjax.programs.files import join_files, split_files
from elmjax.programs.languages import PYTHON, language_of


def apply_edit(parent: str, reply: str, *, file: str = "program.py") -> str:
    """Apply a model's reply to a program.

    Args:
        parent: The program's text. Its line endings and byte order mark are kept.
        reply: A unified diff, SEARCH/REPLACE blocks, or the whole program in a code fence.
            Reasoning and prose around it are ignored. If the program has several files, each edit
            names its own.
        file: A name whose suffix tells the language of a program of one file.

    Returns:
        The new program. If the parent has EVOLVE-BLOCK markers, what lies outside them is its own,
        whatever the reply did to that.

    Raises:
        EditError: If the reply holds no edit that applies, changes nothing that may change, or adds
            or removes markers.
        UsageError: If an argument is not a string.
    """
    if not (isinstance(parent, str) and isinstance(reply, str) and isinstance(file, str)):
        raise UsageError("apply_edit takes the parent and the reply as two strings")
    bom = "\ufeff" if parent.startswith("\ufeff") else ""
    newline = "\r\n" if 0 < parent.count("\n") == parent.count("\r\n") else "\n"
    parent = parent.removeprefix(bom).replace(newline, "\n")
    if (child := parse_reply(parent, reply, file, whole=True)) == parent:
        raise EditError(UNCHANGED.detail, UNCHANGED.status)
    return bom + markers.keep_frozen_code(parent, child).replace("\n", newline)


def parse_reply(parent: str, reply: str, file: str = "program.py", *, whole: bool = False) -> str:
    """The child, before any check of frozen code.

    Unless it must be `whole`, fenced Python may be a few definitions, which replace the parent's.
    """
    if not (files := split_files(parent)):
        return _parse_file(parent, reply, file, whole, is_alone=True)
    parts = sections(answer_in(reply, parent).split("\n"), list(files))
    unnamed, edited = "\n".join(parts.pop("", ())), {}
    for name, lines in parts.items():
        try:
            edited[name] = _edit_of(files, name, "\n".join(lines), whole)
        except NoEdit:  # The reply only speaks of this file.
            continue
        except EditError as error:
            raise EditError(f"in {name}, {error}") from None
    if not (edited := edited | _where_it_fits(files | edited, unnamed, whole)):
        raise NoEdit
    return join_files(files | edited)


def _where_it_fits(files: dict[str, str], edit: str, whole: bool) -> dict[str, str]:
    """An edit that names no file is taken only if there is no doubt about it."""
    fitting, is_edit = {}, False
    has_blocks = any(map(markers.blocks, files.values()))
    for name, text in files.items():
        try:
            if markers.blocks(text) or not has_blocks:
                fitting[name] = markers.keep_frozen_code(text, _edit_of(files, name, edit, whole))
                is_edit = True
        except EditError as error:
            is_edit |= not isinstance(error, NoEdit)
    if is_edit and len(fitting) != 1:
        raise EditError(f"an edit must follow the name of its file, one of: {', '.join(files)}")
    return fitting


def _edit_of(files: dict[str, str], name: str, reply: str, whole: bool) -> str:
    """Raises EditError if what lies around its blocks is more like another file's."""

    def frozen(text: str) -> set[str]:
        return set(markers.without_spacing("".join(markers.frozen_parts(text))))

    lines = frozen(child := _parse_file(files[name], reply, name, whole, is_alone=False))
    likeness = {other: len(lines & frozen(text)) for other, text in files.items()}
    if likeness[likest := max(likeness, key=likeness.__getitem__)] > likeness[name]:
        raise EditError(f"the code seems to be that of {likest}; put each file's name before it")
    return child


def _parse_file(text: str, reply: str, name: str, whole: bool, is_alone: bool) -> str:
    if (language := language_of(name)) is not PYTHON:
        return parse_edit(text, reply, partial_programs.assemble, language)
    merge = partial(partial_programs.assemble_python, is_alone=is_alone)
    return parse_edit(text, reply, None if whole else merge)
