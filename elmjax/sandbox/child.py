"""Runs programs inside the confined process, and reports how each went."""

import builtins
import json
import os
import re
import signal
import sys
import time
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
SEPARATOR = b"\t"  # Between the results in one line. Compact JSON holds no tab.
GROUP_SECONDS = 0.05  # After so long, no further program of a group is started.
# Counting lines makes a program several times slower. So in a group, the count starts only when a
# program has run for as long as the rest of its limit would take at an impossible speed.
COUNTED_SHARE, LEAST_SECONDS_PER_STEP = 0.1, 0.3e-9
COMPILE_ERRORS = SyntaxError, ValueError, RecursionError, MemoryError
ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_unseeded: dict[str, int] = {}
_plain_import = builtins.__import__


def serve(harness: ModuleType, limits: "Limits") -> NoReturn:
    """Answer each line from the request pipe, which holds a program or a list of programs in JSON.

    The reply to a program is a byte and then a JSON line. The byte, REUSABLE or SINGLE_USE, says
    whether the process can take another program. It is sent before the program runs, so the program
    cannot forge it. The line is `[status, value]`. For the reply to a list, see `_run_group`.
    """
    scratch = os.getcwd()
    seed_generators(0)
    with open(REQUEST_FD, "rb") as requests:
        for line in requests:
            if line.startswith(b"["):
                _run_group(json.loads(line), harness, limits.steps, scratch)
                continue
            try:
                source = json.loads(line)
                code = getattr(harness, "compile_program", compile_python)(source)
            except COMPILE_ERRORS as error:
                os.write(RESULT_FD, SINGLE_USE)
                _send(_encode("syntax_error", _describe_syntax(error)))
                break
            reusable = limits.reuse and harness.REACHABLE is not None
            is_reusable = reusable and is_pure(code, harness.REACHABLE)
            os.write(RESULT_FD, REUSABLE if is_reusable else SINGLE_USE)
            _send(_encode(*_run(code, source, harness, limits.steps, scratch)))
    os._exit(0)


def compile_python(source: str, name: str = FILENAME) -> CodeType:
    return compile(source, name, "exec", dont_inherit=True)


def _run(
    code: CodeType, source: str, harness: ModuleType, steps: int, scratch: str
) -> tuple[str, object]:
    def time_out() -> None:
        _send(_encode("timeout", f"still running after {steps:,} steps"))

    own = _own_files(scratch)
    try:
        if steps:
            _count_steps(steps, own, time_out)
        value = harness.run(code, source)
        sys.settrace(None)
        return "ok", value
    except BaseException as error:
        sys.settrace(None)
        return _describe(error, own, scratch)


def _run_group(sources: list[str], harness: ModuleType, steps: int, scratch: str) -> None:
    """Run the first few programs, and reply with REUSABLE and their results in one line.

    It stops at a program that is not pure, which it does not run, and at one that comes anywhere
    near a limit. The worker then sends that program alone, so a result is the same either way.
    """
    results: list[bytes] = []
    own, deadline = _own_files(scratch), time.monotonic() + GROUP_SECONDS
    uncounted_seconds = steps and max(steps * (1 - COUNTED_SHARE) * LEAST_SECONDS_PER_STEP, 1e-6)

    def reply() -> None:
        _send(REUSABLE + SEPARATOR.join(results))

    def start_counting(number: int, frame: FrameType | None) -> None:
        _count_steps(int(steps * COUNTED_SHARE), own, reply, frame)

    def run(source: str) -> tuple[str, object] | None:
        try:
            code = compile_python(source)
        except COMPILE_ERRORS as error:
            is_plain = isinstance(error, SyntaxError)
            return ("syntax_error", _describe_syntax(error)) if is_plain else None
        if not is_pure(code, harness.REACHABLE):
            return None
        try:
            signal.setitimer(signal.ITIMER_REAL, uncounted_seconds)
            return "ok", harness.run(code, source)
        except (MemoryError, RecursionError):
            return None
        except BaseException as error:
            return _describe(error, own, scratch)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            sys.settrace(None)

    usual = signal.signal(signal.SIGALRM, start_counting)
    for source in sources:
        if time.monotonic() > deadline or not (result := run(source)):
            break
        results.append(_encode(*result))
    signal.signal(signal.SIGALRM, usual)
    reply()


def _own_files(scratch: str) -> set[str]:
    return {FILENAME, os.path.join(scratch, PROGRAM_FILE)}


def scrub(text: str, scratch: str) -> str:
    """Remove memory addresses and the scratch folder's name, which would make equal runs differ."""
    return ADDRESS.sub("", text.replace(scratch, "."))


def _encode(status: str, value: object) -> bytes:
    try:
        message = json.dumps([status, value], allow_nan=False, default=_to_json)
    except (TypeError, ValueError, RecursionError) as error:
        message = json.dumps(["invalid", f"the result is not finite, plain data: {error}"])
    return message.encode()


def _send(line: bytes) -> None:
    write_all(RESULT_FD, line + b"\n")


def write_all(fd: int, data: bytes) -> None:
    unsent = memoryview(data)
    while unsent:
        unsent = unsent[os.write(fd, unsent) :]


def _to_json(value: Any) -> object:
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


def seed_generators(seed: int) -> None:
    """Seed the global generators, whether the worker has loaded them or the program will."""
    _unseeded.update({"random": seed, "numpy.random": seed})
    _seed_loaded()
    builtins.__import__ = _import_and_seed


def _seed_loaded() -> None:
    for name in [name for name in _unseeded if hasattr(sys.modules.get(name), "seed")]:
        sys.modules[name].seed(_unseeded.pop(name))


def _import_and_seed(*arguments: Any, **keywords: Any) -> Any:
    module = _plain_import(*arguments, **keywords)
    _seed_loaded()
    return module


def _count_steps(
    limit: int, own: set[str], last_act: Callable[[], None], running: FrameType | None = None
) -> None:
    """Call `last_act` and end the process, once it has run `limit` lines of the files `own`.

    `running` is the innermost frame of a program that has already begun.
    """
    left = limit

    def on_line(frame: FrameType, event: str, argument: object) -> Callable:
        nonlocal left
        left -= 1
        if left < 0:
            last_act()
            os._exit(0)
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename in own else None)
    while running:
        if running.f_code.co_filename in own:
            running.f_trace = on_line
        running = running.f_back


def _describe_syntax(error: BaseException) -> str:
    where = f"line {number}: " if (number := getattr(error, "lineno", None)) else ""
    return f"{where}{type(error).__name__}: {getattr(error, 'msg', error)}"


def _describe(error: BaseException, own: set[str], scratch: str) -> tuple[str, str]:
    where, traceback = "", error.__traceback__
    while traceback:
        if (file := traceback.tb_frame.f_code.co_filename) in own:
            where = f"line {traceback.tb_lineno}: "
        elif os.path.basename(file) == EVALUATOR_FILE:
            where = f"{EVALUATOR_FILE}, line {traceback.tb_lineno}: "
        elif file.startswith(scratch):
            where = f"{os.path.relpath(file, scratch)}, line {traceback.tb_lineno}: "
        traceback = traceback.tb_next
    if isinstance(error, Rejected):
        status, cause = "invalid", f"{error}"
    elif isinstance(error, MemoryError):
        status, cause = "memory", "past the memory limit"
    else:
        status, cause = "error", f"{type(error).__name__}: {error}"
    return status, scrub(where + cause, scratch)[:500]
