"""Runs one program, inside the confined process, and reports how it went."""

import builtins
import json
import os
import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NoReturn

from elmjax.sandbox.rejection import Rejected

FILENAME = "<program>"
RESULT_FD = 3
ADDRESS = re.compile(r" at 0x[0-9a-f]+")

Harness = Callable[[CodeType], Any]


def run(program: str, harness: Harness, steps: int) -> NoReturn:
    """Compile the program, hand it to the harness, write the verdict as JSON, and exit."""
    scratch = os.getcwd()
    try:
        code = compile(program, FILENAME, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line = f"line {number}: " if (number := getattr(error, "lineno", None)) else ""
        finish("syntax_error", f"{line}{type(error).__name__}: {getattr(error, 'msg', error)}")
    try:
        _seed_generators()
        if steps:
            _count_steps(steps)
        value = harness(code)
        sys.settrace(None)
        finish("ok", value)
    except BaseException as error:
        sys.settrace(None)
        status, message = _describe(error)
        # Addresses and the scratch folder's name would make two equal runs differ.
        finish(status, ADDRESS.sub("", message.replace(scratch, "."))[:500])


def finish(status: str, value: Any) -> NoReturn:
    try:
        message = json.dumps([status, value], allow_nan=False, default=_plain)
    except (TypeError, ValueError, RecursionError) as error:
        message = json.dumps(["invalid", f"the result is not finite, plain data: {error}"])
    unsent = memoryview(f"{message}\n".encode())
    while unsent:
        unsent = unsent[os.write(RESULT_FD, unsent) :]
    os._exit(0)


def _plain(value: Any) -> Any:
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def _seed_generators() -> None:
    """Seed the global generators, whether the worker has loaded them or the program will."""
    unseeded, plain_import = {"random", "numpy.random"}, builtins.__import__

    def seed_loaded() -> None:
        for name in [name for name in unseeded if hasattr(sys.modules.get(name), "seed")]:
            unseeded.remove(name)
            sys.modules[name].seed(0)

    def import_and_seed(*arguments: Any, **keywords: Any) -> Any:
        module = plain_import(*arguments, **keywords)
        seed_loaded()
        return module

    seed_loaded()
    builtins.__import__ = import_and_seed


def _count_steps(limit: int) -> None:
    left = limit

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        nonlocal left
        left -= 1
        if left < 0:
            finish("timeout", f"still running after {limit:,} steps")
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename == FILENAME else None)


def _describe(error: BaseException) -> tuple[str, str]:
    where, traceback = "", error.__traceback__
    while traceback:
        if traceback.tb_frame.f_code.co_filename == FILENAME:
            where = f"line {traceback.tb_lineno}: "
        traceback = traceback.tb_next
    if isinstance(error, Rejected):
        return "invalid", f"{where}{error}"
    if isinstance(error, MemoryError):
        return "memory", f"{where}past the memory limit"
    return "error", f"{where}{type(error).__name__}: {error}"
