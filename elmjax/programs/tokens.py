"""Reads programs of any language as tokens, with Pygments."""

import ast
import hashlib
from collections.abc import Iterator
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, String

from elmjax.programs.files import files_of
from elmjax.programs.languages import PYTHON, is_code, language_of
from elmjax.sandbox.syntax import parse_or_empty

DIRECTIVES = ("!$", "//go:", "#!", "{-#")  # Comments that a compiler reads.
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def tokens(text: str, file: str) -> Iterator[tuple[int, Any, str]]:
    """The offset, the kind and the text of each. The file's language must be one of code."""
    return get_lexer_by_name(language_of(file).tag).get_tokens_unprocessed(text)


def is_remark(kind: Any, text: str) -> bool:
    is_directive = kind in Comment.Preproc or kind in Comment.PreprocFile
    return kind in Comment and not is_directive and not text.lstrip().startswith(DIRECTIVES)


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
    lines: list[list[str]] = [[]]  # Line ends and indentation mean something in some languages.
    for _, kind, token in tokens(text, file):
        token = "\n" * token.count("\n") if is_remark(kind, token) else token
        if kind in String or token.strip():
            lines[-1].append(token)
        elif "\n" in token:
            lines.append([token.rpartition("\n")[2]])
        elif not "".join(lines[-1]).strip():
            lines[-1] = ["".join(lines[-1]) + token]
    return [[token for token in line if token] for line in lines if "".join(line).strip()]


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
