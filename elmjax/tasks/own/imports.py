"""The modules that a worker loads once, so that no candidate waits for them."""

import ast
import sys
import warnings
from collections.abc import Iterable

# Others may start threads, which a process that forks must not have.
SAFE = {*sys.stdlib_module_names, "numpy", "scipy"}
AT_FIRST_USE = {"runpy": "pkgutil", "concurrent.futures": "concurrent.futures.thread"}


def safe(modules: Iterable[str]) -> list[str]:
    names = {name for name in modules if name.partition(".")[0] in SAFE}
    return sorted(names | {AT_FIRST_USE[name] for name in names & AT_FIRST_USE.keys()})


def imported_by(program: str) -> list[str]:
    """With the names in each `from` import, which may be modules too."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = ast.walk(ast.parse(program))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names
