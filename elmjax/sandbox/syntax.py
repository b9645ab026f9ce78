"""The syntax tree of an untrusted program. Parsing runs none of it, so the host may do this."""

import ast
import warnings


def parse_or_empty(program: str) -> ast.Module:
    """The program's syntax tree, or an empty module if it does not parse."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(program)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])
