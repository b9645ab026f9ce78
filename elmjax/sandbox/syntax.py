"""The syntax tree of an untrusted program. Parsing runs none of it, so the host may do this."""

import ast
import threading
import warnings

_LOCK = threading.Lock()  # Two threads would leave the warnings switched off for good.


def parse_or_empty(program: str) -> ast.Module:
    """The program's syntax tree, or an empty module if it does not parse."""
    try:
        return _parse(program)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def syntax_error(program: str) -> str:
    """Its line and its cause; or nothing, if the program parses."""
    try:
        _parse(program)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return f"line {getattr(error, 'lineno', 1)} ({getattr(error, 'msg', error)})"
    return ""


def _parse(program: str) -> ast.Module:
    with _LOCK, warnings.catch_warnings(action="ignore"):
        return ast.parse(program)
