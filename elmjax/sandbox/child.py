"""Runs programs inside the confined process, and reports how each went."""

import builtins
import json
import os
import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

from elmjax.sandbox.purity import is_pure
from elmjax.sandbox.rejection import Rejected

if TYPE_CHECKING:
    from elmjax.sandbox.limits import Limits

FILENAME = "<program>"
PROGRAM_FILE, EVALUATOR_FILE = "program.py", "evaluator.py"  # Where a harness needs them as files.
RESULT_FD, REQUEST_FD = 3, 4
REUSABLE, SINGLE_USE = b"+", b"-"
ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def serve(harness: ModuleType, limits: "Limits") -> NoReturn:
    """Run each program from the request pipe, and reply with a byte and then a JSON line.

    The byte, REUSABLE or SINGLE_USE, says whether the process can take another program. It is sent
    before the program runs, so the program cannot forge it. The line is `[status, value]`.
    """
    scratch = os.getcwd()
    _seed_generators()
    with open(REQUEST_FD, "rb") as requests:
        for line in requests:
            try:
                source = json.loads(line)
                code = compile(source, FILENAME, "exec", dont_inherit=True)
            except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
                where = f"line {number}: " if (number := getattr(error, "lineno", None)) else ""
                os.write(RESULT_FD, SINGLE_USE)
                _send(
                    "syntax_error", f"{where}{type(error).__name__}: {getattr(error, 'msg', error)}"
                )
                break
            reusable = limits.reuse and harness.REACHABLE is not None
            is_reusable = reusable and is_pure(code, harness.REACHABLE)
            os.write(RESULT_FD, REUSABLE if is_reusable else SINGLE_USE)
            _send(*_run(code, source, harness, limits.steps, scratch))
    os._exit(0)


def _run(
    code: CodeType, source: str, harness: ModuleType, steps: int, scratch: str
) -> tuple[str, object]:
    own = {FILENAME, os.path.join(scratch, PROGRAM_FILE)}
    try:
        if steps:
            _count_steps(steps, own)
        value = harness.run(code, source)
        sys.settrace(None)
        return "ok", value
    except BaseException as error:
        sys.settrace(None)
        status, message = _describe(error, own)
        return status, scrub(message, scratch)[:500]


def scrub(text: str, scratch: str) -> str:
    """Remove memory addresses and the scratch folder's name, which would make equal runs differ."""
    return ADDRESS.sub("", text.replace(scratch, "."))


def _send(status: str, value: object) -> None:
    try:
        message = json.dumps([status, value], allow_nan=False, default=_to_json)
    except (TypeError, ValueError, RecursionError) as error:
        message = json.dumps(["invalid", f"the result is not finite, plain data: {error}"])
    write_all(RESULT_FD, f"{message}\n".encode())


def write_all(fd: int, data: bytes) -> None:
    unsent = memoryview(data)
    while unsent:
        unsent = unsent[os.write(fd, unsent) :]


def _to_json(value: Any) -> object:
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


def _count_steps(limit: int, own: set[str]) -> None:
    """End the process with a timeout once it has run `limit` lines of the program's own files."""
    left = limit

    def on_line(frame: FrameType, event: str, argument: object) -> Callable:
        nonlocal left
        left -= 1
        if left < 0:
            _send("timeout", f"still running after {limit:,} steps")
            os._exit(0)
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename in own else None)


def _describe(error: BaseException, own: set[str]) -> tuple[str, str]:
    where, traceback = "", error.__traceback__
    while traceback:
        if (file := traceback.tb_frame.f_code.co_filename) in own:
            where = f"line {traceback.tb_lineno}: "
        elif os.path.basename(file) == EVALUATOR_FILE:
            where = f"{EVALUATOR_FILE}, line {traceback.tb_lineno}: "
        traceback = traceback.tb_next
    if isinstance(error, Rejected):
        return "invalid", f"{where}{error}"
    if isinstance(error, MemoryError):
        return "memory", f"{where}past the memory limit"
    return "error", f"{where}{type(error).__name__}: {error}"
