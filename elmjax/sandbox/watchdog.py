"""Enforces a child's limits from outside it, and kills all of its processes at the end."""

import contextlib
import json
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from elmjax.sandbox.child import SINGLE_USE
from elmjax.sandbox.confine import MB

if TYPE_CHECKING:
    from elmjax.sandbox.limits import Limits

HOST_FD = 0
POLL_SECONDS = 0.02
MAX_WALL_TIME_FACTOR = 10  # On any load, a child ends after this many times its time limit.
THREADS_PER_PROCESS = 32  # With `tools`, on average over the processes that are allowed.
MEMORY_FIELDS = (b"RssAnon", b"RssShmem", b"VmSwap", b"VmPTE")
BLOCK = 4096  # The least size in bytes that a file counts as.


class HostGone(Exception):
    """The host closed its end, or died."""


def watch(
    pid: int,
    result_fd: int,
    output_fd: int,
    scratch: str,
    limits: "Limits",
    poll_seconds: float = POLL_SECONDS,
    inherited_bytes: int = 0,
    listeners: dict[int, Callable[[], bool]] | None = None,
) -> bytes:
    """Wait for the child's next message, and return it.

    If the child passes a limit first, returns SINGLE_USE and that failure. If it dies, returns
    nothing. `inherited_bytes` of its memory are not counted. `listeners` maps more descriptors to
    what answers them, and returns whether to go on listening.
    """
    checked = time.monotonic()
    started: tuple[float, float] | None = None
    result, printed = bytearray(), 0
    watched = [HOST_FD, result_fd, output_fd, *(listeners or ())]
    while True:
        for fd in select.select(watched, [], [], poll_seconds)[0]:
            if fd == HOST_FD:  # The host sends nothing while it waits, so it has closed the pipe.
                raise HostGone
            if listeners and fd in listeners:
                if not listeners[fd]():
                    watched.remove(fd)
                continue
            data = os.read(fd, 1 << 16)
            if not data:
                watched.remove(fd)
            elif fd == result_fd:
                result += data
            else:
                printed += len(data)
        if max(printed, len(result)) > limits.output_mb * MB:
            return SINGLE_USE + failure("error", f"more than {limits.output_mb} MB of output")
        if result.endswith(b"\n"):
            return bytes(result[:-1]).replace(b"\n", b" ")
        if result_fd not in watched and _has_exited(pid):
            return b""
        if (now := time.monotonic()) - checked >= poll_seconds:
            # Most programs end before this first look, and cost no reading of /proc.
            queued = _seconds_queued(pid)
            started = started or (checked, queued)
            elapsed = now - started[0]
            running = max(elapsed - (queued - started[1]), elapsed / MAX_WALL_TIME_FACTOR)
            if exceeded := _limit_exceeded(pid, running, scratch, limits, inherited_bytes):
                return SINGLE_USE + exceeded
            checked = time.monotonic()


def _has_exited(pid: int) -> bool:
    if not hasattr(os, "waitid"):  # macOS before Python 3.13
        return True
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _limit_exceeded(
    pid: int, running: float, scratch: str, limits: "Limits", inherited_bytes: int
) -> bytes | None:
    """Check the limits that rlimits cannot enforce, because they span processes or files."""
    usage = _usage_in_group(pid)
    memory, threads = map(sum, zip((0, 0), *usage, strict=True))
    if len(usage) > limits.processes:
        return failure("error", f"more than {limits.processes} processes")
    if limits.tools:
        memory -= inherited_bytes
        if threads > (most := limits.processes * THREADS_PER_PROCESS):
            return failure("error", f"more than {most} threads")
    if len(usage) > 1 and memory > limits.memory_mb * MB:
        return failure("memory", "its processes together are past the memory limit")
    if limits.tools and memory > limits.memory_mb * MB:
        return failure("memory", "past the memory limit")
    if running > limits.seconds:
        return failure("timeout", f"still running after {limits.seconds:g} s")
    if _is_larger_than(scratch, limits.output_mb * MB):
        return failure("error", f"more than {limits.output_mb} MB in its scratch folder")
    return None


def _usage_in_group(group: int) -> list[tuple[int, int]]:
    """For each process of the group, its bytes of memory that no file backs, and its threads."""
    usage = []
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        with contextlib.suppress(OSError, IndexError):  # It has just ended.
            if name.isdigit() and os.getpgid(int(name)) == group:
                status = _status(f"/proc/{name}")
                if b"VmSize" not in status:  # Its first thread has ended. Others may go on.
                    status = _status(f"/proc/{name}/task/{os.listdir(f'/proc/{name}/task')[-1]}")
                kilobytes = sum(int(status.get(field, b"0").split()[0]) for field in MEMORY_FIELDS)
                usage.append((kilobytes * 1024, int(status.get(b"Threads", 1))))
    return usage


def _status(folder: str) -> dict[bytes, bytes]:
    with open(f"{folder}/status", "rb") as file:
        return dict(line.partition(b":")[::2] for line in file)


def _seconds_queued(pid: int) -> float:
    """How long the process has waited for a core. That time does not count against its limit."""
    try:
        with open(f"/proc/{pid}/schedstat", "rb") as schedstat:
            return int(schedstat.read().split()[1]) / 1e9
    except OSError:
        return 0.0


def _is_larger_than(scratch: str, budget: int) -> bool:
    folders = [scratch]
    while folders and budget >= 0:
        try:
            for entry in os.scandir(folders.pop()):
                budget -= max(entry.stat(follow_symlinks=False).st_size, BLOCK)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
        except FileNotFoundError:
            continue
        except OSError:  # What cannot be measured is not allowed.
            return True
    return budget < 0


def kill_group(pid: int) -> int:
    """Kill and reap the child and all its descendants. Returns the child's exit code."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-pid, 0)
    return code


def failure(status: str, detail: str) -> bytes:
    return json.dumps([status, detail]).encode()
