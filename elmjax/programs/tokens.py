"""Reads programs of any language as tokens, with Pygments."""

import ast
import hashlib
import re
from collections.abc import Iterator
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, String

from elmjax.programs.files import files_of
from elmjax.programs.languages import PYTHON, is_code, language_of
from elmjax.sandbox.syntax import parse_or_empty

DIRECTIVES = ("!$", "//go:", "#!", "{-#")  # Comments that a compiler reads.
# In these, white space only keeps two words or two operators apart.
FREE_FORM = ("C", "C++", "CUDA", "Java", "Rust")
TOUCHING = re.compile(r"""[\w"'.]{2}|[^\w(){}[\];,]{2}""")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def tokens(text: str, file: str) -> Iterator[tuple[int, Any, str]]:
    """The offset, the kind and the text of each. The file's language must be one of code."""
    return get_lexer_by_name(language_of(file).tag).get_tokens_unprocessed(text)


def is_remark(kind: Any, text: str) -> bool:
    is_directive = kind in Comment.Preproc or kind in Comment.PreprocFile
    return kind in Comment and not is_directive and not text.lstrip().startswith(DIRECTIVES)


def is_only_remarks(text: str, file: str) -> bool:
    """As a model's `// The rest is unchanged.` is."""
    return is_code(file) and all(is_remark(k, t) or not t.strip() for _, k, t in tokens(text, file))


def fingerprint(program: str, name: str) -> bytes:
    """The same for programs that differ only in comments and spacing.

    In Python, docstrings and the names of local variables make no difference either.
    """
    forms = [_normal_form(text, file) for file, text in files_of(program, name).items()]
    return hashlib.blake2b(repr(forms).encode(), digest_size=16, person=b"normal form").digest()


def _normal_form(text: str, file: str) -> object:
    if language_of(file) is PYTHON:
        try:
            return _python_form(tree) if (tree := parse_or_empty(text)).body else text
        except (RecursionError, ValueError):
            return text
    if not is_code(file):
        return text
    is_free, kept, gap = language_of(file).name in FREE_FORM, list[str](), ""
    for _, kind, token in tokens(text, file):
        if is_remark(kind, token):
            gap += "\n" if "\n" in token else " "
        elif token.isspace() and kind not in String and kind not in Comment.Preproc:
            gap += token
        elif token:
            kept += [_gap(kept[-1], gap, token, is_free) if kept else "", token]
            gap = ""
    return "".join(kept)


def _gap(before: str, gap: str, after: str, is_free: bool) -> str:
    """As much of the white space between two tokens as may matter."""
    if is_free:
        joins = TOUCHING.fullmatch(before[-1] + after[0])
        return " " if gap and joins else ""
    return "\n" + gap.rpartition("\n")[2] if "\n" in gap else " " * bool(gap)


def _python_form(tree: ast.Module) -> str:
    for node in ast.walk(tree):
        if isinstance(node, (ast.Module, ast.ClassDef, *FUNCTIONS)) and ast.get_docstring(node):
            del node.body[0]
    for top in tree.body:
        for node in top.body if isinstance(top, ast.ClassDef) else [top]:
            if isinstance(node, FUNCTIONS):
                _number_locals(node)
    return ast.dump(tree)


def _number_locals(function: ast.AST) -> None:
    """Only those that nothing but assignments binds: a caller may know an argument's name."""
    names, otherwise_bound = [], set[str]()
    for node in ast.walk(function):
        if isinstance(node, ast.Name):
            names.append(node)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            otherwise_bound.update(node.names)
        elif isinstance(node, ast.ClassDef):
            return
        elif not isinstance(node, ast.keyword):
            otherwise_bound.update(str(getattr(node, f, "")) for f in ("arg", "name", "asname"))
    local = {name.id for name in names if isinstance(name.ctx, ast.Store)} - otherwise_bound
    numbers: dict[str, int] = {}
    for name in names:
        if name.id in local:
            name.id = str(numbers.setdefault(name.id, len(numbers)))
