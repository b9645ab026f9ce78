"""Packs an evaluate function for the sandbox, with whatever it refers to."""

import base64
import functools
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from elmjax.core import UsageError
from elmjax.sandbox.child import PROGRAM_FILE
from elmjax.sandbox.pool import python_paths
from elmjax.tasks.own import imports

CACHED = type(functools.cache(len))


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class _Pickler(cloudpickle.Pickler):
    """Also records the modules that unpickling will import."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        name = obj.__name__ if isinstance(obj, ModuleType) else getattr(obj, "__module__", None)
        if isinstance(name, str):
            self.modules.add(name)
        if type(obj) is CACHED:  # It would be looked up by name, in a module that is not there.
            return _cached, (obj.__wrapped__, obj.cache_parameters())
        return super().reducer_override(obj)


def describe(function: Callable[..., object], program: str) -> dict[str, Any]:
    """The pickled function, as JSON data for the harness. The pickle is never stored."""
    pickler = _Pickler(packed := io.BytesIO())
    try:
        with _own_modules_by_value():
            pickler.dump(function)
    except Exception as error:  # A __reduce__ may raise anything.
        raise UsageError(
            f"cannot copy the evaluate function into the sandbox: {error}. "
            "Make files, locks and connections inside the function"
        ) from None
    return {
        "function": base64.b64encode(packed.getvalue()).decode(),
        "program": PROGRAM_FILE,
        "imports": imports.safe([*pickler.modules, *imports.imported_by(program)]),
    }


@contextmanager
def _own_modules_by_value() -> Iterator[None]:
    """The sandbox can import only what is installed, so the user's other code is copied."""
    installed, before = tuple(python_paths()), cloudpickle.list_registry_pickle_by_value()
    own = [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and name == module.__name__
        and name not in before
        and isinstance(file := vars(module).get("__file__"), str)
        and Path(file).suffix == ".py"
        and not file.startswith(installed)
    ]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
