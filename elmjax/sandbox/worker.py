"""A small process that forks confined children to run the programs which the host sends it.

It reads one JSON line of set-up, and replies with the protections that this machine lacks and with
whether it takes groups of programs. After that, each line holds a list of programs. It runs the
first or the first few, and replies with a line of their results. It exits when its input ends.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, cast

from elmjax.sandbox import child, watchdog
from elmjax.sandbox.confine import Confinement

if TYPE_CHECKING:
    from elmjax.sandbox.limits import Limits
    from elmjax.sandbox.modes import Handover

# Each loaded module slows every fork, so a worker loads these only once a program mentions them.
ON_DEMAND = {"numpy.random": ("np", "numpy"), "random": ("random",)}
# A child is retired after this much work, well within the spare second of its RLIMIT_CPU.
REUSE_SECONDS = 0.5
GIVE_UP_SECONDS = 0.25  # A group that takes longer is stopped, and its first program is run alone.


def main() -> None:
    setup = json.loads(sys.stdin.buffer.readline())
    # The real class would import msgspec, and each loaded module slows every fork.
    limits = cast("Limits", SimpleNamespace(**setup["limits"]))
    scratch, confinement = setup["scratch"], Confinement(limits)
    if setup["has_startup"]:
        os.environ["ELMJAX_SCRATCH"] = scratch
        with contextlib.suppress(ImportError, AttributeError):  # A Python without semaphores.
            importlib.import_module("sitecustomize")
    harness = importlib.import_module(setup["harness"])
    if (given := setup.pop("given")) is not None:
        harness.prepare(given)
    runner = _Runner(harness, confinement, scratch, limits)
    os.mkdir(scratch, 0o700)
    try:
        confinement.apply_to_worker(scratch, setup["readable"])
        compile("pass", "", "exec")  # Initialise the compiler here, and not again in each child.
        gc.freeze()
        takes_groups = limits.reuse and harness.REACHABLE is not None
        _send(json.dumps([confinement.missing(), takes_groups]).encode())
        for line in sys.stdin.buffer:
            if not line.endswith(b"\n"):
                break
            programs = json.loads(line)
            for module, names in ON_DEMAND.items():
                if module not in sys.modules and _mention_any(programs, names):
                    runner.kill_child()
                    importlib.import_module(module)
                    confinement.measure_worker()
            results = runner.run_group(line) if takes_groups else []
            if len(results) < len(programs):
                result = runner.run(json.dumps(programs[len(results)]).encode() + b"\n")
                results.append(result.replace(child.SEPARATOR, b" "))  # It cannot pass for several.
            _send(child.SEPARATOR.join(results))
    except (watchdog.HostGone, ConnectionError):
        pass
    finally:
        runner.kill_child()
        os.rmdir(scratch)
    os._exit(0)


def _mention_any(programs: list[str], names: tuple[str, ...]) -> bool:
    text = "\n".join(programs)
    return any(name in text and re.search(rf"\b{name}\b", text) for name in names)


class _Runner:
    """Keeps at most one child. It is killed after any program that might have left a trace."""

    def __init__(
        self, harness: ModuleType, confinement: Confinement, scratch: str, limits: "Limits"
    ) -> None:
        self._harness, self._confinement = harness, confinement
        self._scratch, self._limits = scratch, limits
        seconds = min(limits.seconds, GIVE_UP_SECONDS)
        self._group_limits = cast("Limits", SimpleNamespace(**vars(limits) | {"seconds": seconds}))
        self._pid = 0
        self._listeners: dict[int, Callable[[], bool]] = {}
        self._modes = importlib.import_module("elmjax.sandbox.modes") if limits.tools else None

    def run_group(self, request: bytes) -> list[bytes]:
        """The results of the first few programs of a list, or of none. Only pure ones are run.

        They cannot start processes or write files, so they need no frequent watching.
        """
        if not self._pid:
            self._fork()
        reply = self._ask(request, self._group_limits, self._group_limits.seconds)
        is_whole = reply[:1] == child.REUSABLE
        if not is_whole or self._busy >= REUSE_SECONDS:
            self.kill_child()
        return reply[1:].split(child.SEPARATOR) if is_whole and reply[1:] else []

    def run(self, request: bytes) -> bytes:
        """Run one program. Returns the JSON `[status, value]`."""
        if not (reused := bool(self._pid)):
            self._fork()
        reply = self._ask(request, self._limits, watchdog.POLL_SECONDS)
        result = reply[1:]
        finished = result.startswith((b'["ok"', b'["error"', b'["invalid"'))
        if reply[:1] == child.REUSABLE and finished and self._busy < REUSE_SECONDS:
            return result
        code = self.kill_child()
        if reused and (not result or result.startswith(b'["memory"')):
            return self.run(request)  # Earlier programs' garbage is not this one's fault.
        if not result and code == -signal.SIGXCPU:  # On a busy machine, this may beat the clock.
            return watchdog.failure("timeout", f"still running after {self._limits.seconds:g} s")
        if not result and code < 0:
            return watchdog.failure("error", f"killed by a signal: {signal.strsignal(-code)}")
        return result or watchdog.failure(
            "error", f"exited with code {code} before it gave a result"
        )

    def _ask(self, request: bytes, limits: "Limits", poll_seconds: float) -> bytes:
        started = time.monotonic()
        with contextlib.suppress(BrokenPipeError):  # The watchdog finds that it died.
            child.write_all(self._requests, request)
        reply = watchdog.watch(
            self._pid,
            self._results,
            self._output,
            self._scratch,
            limits,
            poll_seconds,
            self._confinement.inherited_bytes,
            self._listeners,
        )
        self._busy += time.monotonic() - started
        return reply

    def kill_child(self) -> int:
        """Kill the child's processes and empty the scratch folder. Returns its exit code."""
        if not self._pid:
            return 0
        code, self._pid = watchdog.kill_group(self._pid), 0
        for fd in (self._requests, self._results, self._output, *self._listeners):
            os.close(fd)
        self._listeners = {}
        if os.listdir(self._scratch):
            _empty(self._scratch)
        return code

    def _fork(self) -> None:
        (self._results, results), (self._output, output) = os.pipe(), os.pipe()
        requests, self._requests = os.pipe()
        handover = self._modes.Handover() if self._modes else None
        self._pid, self._busy = os.fork(), 0.0
        if self._pid == 0:
            try:
                self._isolate(requests, results, output, handover)
                child.serve(self._harness, self._limits)
            finally:
                os._exit(1)
        with contextlib.suppress(OSError):  # Both sides set the group: either may be first.
            os.setpgid(self._pid, self._pid)
        for fd in (requests, results, output):
            os.close(fd)
        if self._modes and handover and (listener := handover.receive()) is not None:
            self._listeners[listener] = functools.partial(
                self._modes.answer, listener, self._scratch
            )

    def _isolate(
        self, requests: int, results: int, output: int, handover: "Handover | None"
    ) -> None:
        """Confine the new child, and close every file descriptor but its own pipes."""
        try:
            os.setpgid(0, 0)
            listener = self._confinement.apply_to_child()
            if handover:
                handover.send(listener)
        except OSError as error:
            result = watchdog.failure("error", f"not run: the sandbox failed: {error}")
            os.write(results, child.SINGLE_USE + result + b"\n")
            raise
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.dup2(results, child.RESULT_FD, inheritable=False)
        os.dup2(requests, child.REQUEST_FD, inheritable=False)
        os.closerange(child.REQUEST_FD + 1, self._confinement.open_files)
        os.register_at_fork(
            after_in_child=functools.partial(_close_pipes, [child.RESULT_FD, child.REQUEST_FD])
        )


def _close_pipes(pipes: list[int]) -> None:
    """A fork of the child, such as a worker of `multiprocessing`, must not answer for it."""
    while pipes:  # A fork of that fork may have other files under these numbers.
        with contextlib.suppress(OSError):
            os.close(pipes.pop())


def _empty(folder: str) -> None:
    """Delete the folder's contents, at any depth and whatever their permissions."""
    with contextlib.suppress(OSError):  # Files, and folders of files, need no process.
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                for name in os.listdir(entry):
                    os.unlink(os.path.join(entry, name))
                os.rmdir(entry)
            else:
                os.unlink(entry)
        return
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
