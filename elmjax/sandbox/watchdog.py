"""Watches one child from the outside, and leaves nothing of it behind."""

import contextlib
import json
import os
import resource
import select
import signal
import sys
import time
from typing import Any

from elmjax.sandbox.child import SPENT
from elmjax.sandbox.confine import MB

HOST_FD = 0
POLL_SECONDS = 0.02
MAX_STRETCH = 10  # However busy the machine, a child ends after this many times its limit.
BLOCK = 4096  # What an empty file is charged.


class HostGone(Exception):
    """The host closed its end, or died."""


def watch(pid: int, result_fd: int, output_fd: int, scratch: str, limits: dict[str, Any]) -> bytes:
    """The child's next answer, or SPENT and the limit that it passed. Empty if it died."""
    checked = time.monotonic()
    started: tuple[float, float] | None = None
    result, printed = bytearray(), 0
    watched = [HOST_FD, result_fd, output_fd]
    while True:
        for fd in select.select(watched, [], [], POLL_SECONDS)[0]:
            if fd == HOST_FD:  # The host sends nothing while it waits, so this is its end.
                raise HostGone
            data = os.read(fd, 1 << 16)
            if not data:
                watched.remove(fd)
            elif fd == result_fd:
                result += data
            else:
                printed += len(data)
        if max(printed, len(result)) > limits["output_mb"] * MB:
            return SPENT + failure("error", f"more than {limits['output_mb']} MB of output")
        if result.endswith(b"\n"):
            return bytes(result[:-1]).replace(b"\n", b" ")
        if result_fd not in watched and _has_exited(pid):
            return b""
        if (now := time.monotonic()) - checked >= POLL_SECONDS:
            # Most programs end before this first look, and cost no reading of /proc.
            queued = _seconds_queued(pid)
            started = started or (checked, queued)
            elapsed = now - started[0]
            running = max(elapsed - (queued - started[1]), elapsed / MAX_STRETCH)
            if breach := _breach(pid, running, scratch, limits):
                return SPENT + breach
            checked = time.monotonic()


def _has_exited(pid: int) -> bool:
    if not hasattr(os, "waitid"):  # macOS before Python 3.13
        return True
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _breach(pid: int, running: float, scratch: str, limits: dict[str, Any]) -> bytes | None:
    """The limits that rlimits cannot hold, because they span processes or files."""
    resident = _resident_pages_in_group(pid)
    if len(resident) > limits["processes"]:
        return failure("error", f"more than {limits['processes']} processes")
    if len(resident) > 1 and sum(resident) * resource.getpagesize() > limits["memory_mb"] * MB:
        return failure("memory", "its processes together are past the memory limit")
    if running > limits["seconds"]:
        return failure("timeout", f"still running after {limits['seconds']:g} s")
    if _outgrew(scratch, limits["output_mb"] * MB):
        return failure("error", f"more than {limits['output_mb']} MB in its scratch folder")
    return None


def _resident_pages_in_group(group: int) -> list[int]:
    """For each process of the group, the pages that it does not share with a file."""
    pages = []
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):  # It has just ended.
            if name.isdigit() and os.getpgid(int(name)) == group:
                with open(f"/proc/{name}/statm", "rb") as statm:
                    _, resident, shared, *_ = map(int, statm.read().split())
                pages.append(resident - shared)
    return pages


def _seconds_queued(pid: int) -> float:
    try:
        with open(f"/proc/{pid}/schedstat", "rb") as schedstat:
            return int(schedstat.read().split()[1]) / 1e9
    except OSError:
        return 0.0


def _outgrew(scratch: str, budget: int) -> bool:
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
