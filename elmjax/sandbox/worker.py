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
import sys
from typing import Any, NoReturn

from elmjax.sandbox import child, watchdog
from elmjax.sandbox.confine import Confinement, adopt_orphans

# Each loaded module slows every fork, so a worker loads these only once a program mentions them.
ON_DEMAND = {"numpy.random": re.compile(r"\b(np|numpy)\b"), "random": re.compile(r"\brandom\b")}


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
            for module, mention in ON_DEMAND.items():
                if module not in sys.modules and mention.search(program):
                    importlib.import_module(module)
            _send(_run(program, harness, confinement, setup))
    os._exit(0)


def _run(
    program: str, harness: child.Harness, confinement: Confinement, setup: dict[str, Any]
) -> bytes:
    scratch = setup["scratch"]
    os.mkdir(scratch, 0o700)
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
            _remove_tree(scratch)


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


def _remove_tree(folder: str) -> None:
    """At any depth, and whatever modes its folders were made with."""
    for command in (["chmod", "-R", "u+rwx", folder], ["rm", "-rf", folder]):
        os.spawnvp(os.P_WAIT, command[0], command)


def _send(line: bytes) -> None:
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()
