"""A small process that forks one confined child for each program that the host sends it.

It reads one JSON line of set-up, answers with the protections that are missing, and then answers
each line that holds a program with a line that holds its verdict. It ends when its input does.
"""

import contextlib
import gc
import importlib
import json
import os
import re
import shutil
import sys
import tempfile
from typing import Any, NoReturn

from elmjax.sandbox import child, watchdog
from elmjax.sandbox.confine import Confinement, adopt_orphans

# numpy triples the cost of a fork, so a worker loads it only once a program asks for it.
MENTIONS_NUMPY = re.compile(r"\b(np|numpy)\b")


def main() -> None:
    setup = json.loads(sys.stdin.buffer.readline())
    harness = importlib.import_module(setup["harness"]).run
    confinement = Confinement(setup["limits"], setup["python_paths"])
    adopt_orphans()
    compile("pass", "", "exec")  # The first call sets up the compiler: not once in each child.
    gc.freeze()
    with contextlib.suppress(watchdog.HostGone, BrokenPipeError):
        _send(json.dumps(confinement.missing()).encode())
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                break
            program = json.loads(line)
            if "numpy" not in sys.modules and MENTIONS_NUMPY.search(program):
                importlib.import_module("numpy.random")
                gc.freeze()
            _send(_run(program, harness, confinement, setup))
    os._exit(0)


def _run(
    program: str, harness: child.Harness, confinement: Confinement, setup: dict[str, Any]
) -> bytes:
    scratch = tempfile.mkdtemp(prefix="elmjax-", dir=setup["temporary_folder"])
    (result, result_end), (output, output_end) = os.pipe(), os.pipe()
    try:
        if (pid := os.fork()) == 0:
            _become_child(program, harness, confinement, setup, scratch, result_end, output_end)
        with contextlib.suppress(OSError):  # Both sides set the group: either may be first.
            os.setpgid(pid, pid)
        os.close(result_end)
        os.close(output_end)
        return watchdog.watch(pid, result, output, scratch, setup["limits"])
    finally:
        os.close(result)
        os.close(output)
        try:
            os.rmdir(scratch)
        except OSError:
            with contextlib.suppress(RecursionError):
                shutil.rmtree(scratch, ignore_errors=True)


def _become_child(
    program: str,
    harness: child.Harness,
    confinement: Confinement,
    setup: dict[str, Any],
    scratch: str,
    result_fd: int,
    output_fd: int,
) -> NoReturn:
    try:
        os.setpgid(0, 0)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output_fd, 1)
        os.dup2(output_fd, 2)
        os.dup2(result_fd, child.RESULT_FD, inheritable=False)
        os.closerange(child.RESULT_FD + 1, 64)
        try:
            confinement.apply(scratch)
        except OSError as error:
            child.finish("error", f"not run, because the sandbox could not be set up: {error}")
        child.run(program, harness, setup["limits"]["steps"])
    finally:
        os._exit(1)


def _send(line: bytes) -> None:
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()
