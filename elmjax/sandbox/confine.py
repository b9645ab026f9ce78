"""Locks a freshly forked child down, with whatever means this kernel has."""

import ctypes
import math
import os
import resource
import signal
import struct
import sys
from typing import Any

from elmjax.sandbox import landlock, seccomp
from elmjax.sandbox.landlock import check, libc

SYSTEM_PATHS = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/local/bin /usr/local/lib /nix/store
    /etc/ld.so.cache /dev/urandom
"""
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38
MB = 1 << 20


class Confinement:
    """Prepared once in the worker; applied in each child."""

    def __init__(self, limits: dict[str, Any], python_paths: list[str]) -> None:
        self._limits = limits
        self._readable = [p for p in (*SYSTEM_PATHS.split(), *python_paths) if os.path.exists(p)]
        self._landlock = landlock.version()
        self._filter = seccomp.compile_filter(self._landlock)

    def missing(self) -> list[str]:
        """The protections that this machine cannot give, in words."""
        gaps = []
        if not self._landlock:
            gaps.append("reading and writing your files (no Landlock)")
        if self._filter is None:
            gaps.append("using the network and reaching other processes (no libseccomp)")
        if sys.platform != "linux":
            gaps.append("using any amount of memory and processes (not Linux)")
        return gaps

    def apply(self, scratch: str) -> None:
        """Raises OSError rather than leave the process less confined than `missing` says."""
        os.chdir(scratch)
        os.environ["HOME"] = os.environ["TMPDIR"] = scratch
        _limit(resource.RLIMIT_CORE, 0)
        _limit(resource.RLIMIT_CPU, math.ceil(self._limits["seconds"]) + 1)
        _limit(resource.RLIMIT_FSIZE, self._limits["output_mb"] * MB)
        _limit(resource.RLIMIT_NOFILE, 64)
        if sys.platform != "linux":
            return
        with open("/proc/self/statm", "rb", buffering=0) as statm:
            in_use = int(statm.read().split()[0]) * resource.getpagesize()
        _limit(resource.RLIMIT_AS, in_use + self._limits["memory_mb"] * MB)
        prctl(PR_SET_NO_NEW_PRIVS, 1)
        if self._landlock:
            landlock.restrict(self._landlock, self._readable, [scratch, os.devnull])
        # Without its capabilities, root cannot raise the limits again.
        check(libc.capset(ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24)))
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if self._filter:
            seccomp.install(self._filter)


def adopt_orphans() -> None:
    """Make this process the parent of its orphaned descendants, so that it can reap them."""
    if sys.platform == "linux":
        prctl(PR_SET_CHILD_SUBREAPER, 1)


def prctl(option: int, value: int) -> None:
    check(libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _limit(kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))
