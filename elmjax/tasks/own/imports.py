"""The modules that a worker loads once, so that no candidate waits for them."""

import ast
import sys
from collections.abc import Iterable

from elmjax.sandbox.syntax import parse_or_empty

# Others may start threads, which a process that forks must not have.
SAFE = {*sys.stdlib_module_names, "numpy", "scipy"}
AT_FIRST_USE = {"runpy": "pkgutil", "concurrent.futures": "concurrent.futures.thread"}


def safe(modules: Iterable[str]) -> list[str]:
    """Those of the modules that a worker can import before it forks."""
    names = {name for name in modules if name.partition(".")[0] in SAFE}
    return sorted(names | {AT_FIRST_USE[name] for name in names & AT_FIRST_USE.keys()})


def imported_by(program: str) -> list[str]:
    """The modules that a program imports, and the names in `from` imports, which may be modules."""
    names = []
    for node in ast.walk(parse_or_empty(program)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names
