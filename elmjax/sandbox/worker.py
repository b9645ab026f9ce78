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
from typing import Any

from elmjax.sandbox import child, watchdog
from elmjax.sandbox.confine import OPEN_FILES, Confinement

# Each loaded module slows every fork, so a worker loads these only once a program mentions them.
ON_DEMAND = {"numpy.random": re.compile(r"\b(np|numpy)\b"), "random": re.compile(r"\brandom\b")}


def main() -> None:
    setup = json.loads(sys.stdin.buffer.readline())
    harness = importlib.import_module(setup["harness"]).run
    scratch, confinement = setup["scratch"], Confinement(setup["limits"])
    os.mkdir(scratch, 0o700)
    try:
        confinement.apply_to_worker(scratch, setup["python_paths"])
        compile("pass", "", "exec")  # The first call sets the compiler up: not once in each child.
        gc.freeze()
        _send(json.dumps(confinement.missing()).encode())
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                break
            program = json.loads(line)
            for module, mention in ON_DEMAND.items():
                if module not in sys.modules and mention.search(program):
                    importlib.import_module(module)
                    confinement.measure_worker()
            _send(_run(program, harness, confinement, scratch, setup["limits"]))
    except (watchdog.HostGone, BrokenPipeError):
        pass
    finally:
        os.rmdir(scratch)
    os._exit(0)


def _run(
    program: str,
    harness: child.Harness,
    confinement: Confinement,
    scratch: str,
    limits: dict[str, Any],
) -> bytes:
    (result, result_end), (output, output_end) = os.pipe(), os.pipe()
    if (pid := os.fork()) == 0:
        try:
            _isolate(confinement, result_end, output_end)
            child.run(program, harness, limits["steps"])
        except OSError as error:
            os.write(
                result_end,
                watchdog.failure("error", f"not run: the sandbox failed: {error}") + b"\n",
            )
        finally:
            os._exit(1)
    try:
        with contextlib.suppress(OSError):  # Both sides set the group: either may be first.
            os.setpgid(pid, pid)
        os.close(result_end)
        os.close(output_end)
        return watchdog.watch(pid, result, output, scratch, limits)
    finally:
        os.close(result)
        os.close(output)
        if os.listdir(scratch):
            _empty(scratch)


def _isolate(confinement: Confinement, result_fd: int, output_fd: int) -> None:
    """Leave the child its result pipe, and nothing else of the worker's."""
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    confinement.apply_to_child()
    os.dup2(output_fd, 1)
    os.dup2(output_fd, 2)
    os.dup2(result_fd, child.RESULT_FD, inheritable=False)
    os.closerange(child.RESULT_FD + 1, OPEN_FILES)


def _empty(folder: str) -> None:
    """At any depth, and whatever modes its folders were made with."""
    for command in (
        ["chmod", "-R", "u+rwx", folder],
        ["find", folder, "-mindepth", "1", "-delete"],
    ):
        os.spawnvp(os.P_WAIT, command[0], command)
    if os.listdir(folder):  # The host then starts a new worker, with a new folder.
        raise OSError(f"could not empty {folder}")


def _send(line: bytes) -> None:
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()
