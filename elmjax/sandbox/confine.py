"""Locks a worker and its children down, with whatever means this kernel has."""

import ctypes
import math
import os
import resource
import signal
import struct
import sys
from typing import TYPE_CHECKING

from elmjax.sandbox import landlock, seccomp
from elmjax.sandbox.landlock import check, libc

if TYPE_CHECKING:
    from elmjax.sandbox.limits import Limits

SYSTEM_PATHS = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/local/bin /usr/local/lib /nix/store
    /etc/ld.so.cache /dev/urandom
"""
NETWORK_PATHS = "/etc/hosts /etc/resolv.conf /etc/nsswitch.conf /etc/ssl /usr/share/ca-certificates"
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38
MB, OPEN_FILES = 1 << 20, 64


class Confinement:
    """The restrictions on a worker and its children.

    Those that a worker can live under are applied to it once, and its children inherit them. The
    rest are applied to each child after the fork.
    """

    def __init__(self, limits: "Limits") -> None:
        self._limits = limits
        self._landlock = landlock.version()
        extra_calls = seccomp.SOCKETS.split() if limits.network else []
        if self._landlock and limits.tools:
            extra_calls += seccomp.LINKS.split()
        self._filters = seccomp.compile_filters(self._landlock, extra_calls, limits.tools)
        self._ruleset = self._address_space = 0

    def missing(self) -> list[str]:
        """The protections that this machine cannot give, in words."""
        gaps = []
        if not self._landlock:
            gaps.append("reading and writing your files (no Landlock)")
        if not self._filters:
            gaps.append("using the network and reaching other processes (no libseccomp)")
        if sys.platform != "linux":
            gaps.append("using any amount of memory and processes (not Linux)")
        return gaps

    def apply_to_worker(self, scratch: str, readable: list[str]) -> None:
        os.chdir(scratch)
        os.environ["HOME"] = os.environ["TMPDIR"] = scratch
        _limit(resource.RLIMIT_CORE, 0)
        _limit(resource.RLIMIT_FSIZE, self._limits.output_mb * MB)
        _limit(resource.RLIMIT_NOFILE, OPEN_FILES)
        if sys.platform != "linux":
            return
        _prctl(PR_SET_CHILD_SUBREAPER, 1)  # So that it can reap a candidate's orphans.
        _prctl(PR_SET_NO_NEW_PRIVS, 1)
        if self._landlock:
            system = f"{SYSTEM_PATHS} {NETWORK_PATHS}" if self._limits.network else SYSTEM_PATHS
            self._ruleset = landlock.make_ruleset(
                self._landlock,
                filter(os.path.exists, [*system.split(), *readable, *self._limits.read]),
                [scratch, os.devnull, *self._limits.write],
            )
        # Without its capabilities, root cannot raise the limits again.
        check(libc.capset(ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24)))
        if self._filters:
            self._filters.worker.install()
        self.measure_worker()

    def measure_worker(self) -> None:
        """A child's memory limit comes on top of what it inherits. Call again after an import."""
        if sys.platform == "linux":
            with open("/proc/self/statm", "rb") as statm:
                in_use = int(statm.read().split()[0]) * resource.getpagesize()
            self._address_space = in_use + self._limits.memory_mb * MB

    def apply_to_child(self) -> None:
        """Raises OSError rather than leave the process less confined than `missing` says."""
        _limit(resource.RLIMIT_CPU, math.ceil(self._limits.seconds) + 1, grace=1)
        if sys.platform != "linux":
            return
        _limit(resource.RLIMIT_AS, self._address_space)
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if self._landlock:
            landlock.restrict(self._ruleset)
        if self._filters:
            self._filters.child.install()


def _prctl(option: int, value: int) -> None:
    check(libc.prctl(option, ctypes.c_ulong(value), None, None, None))


def _limit(kind: int, value: int, grace: int = 0) -> None:
    hard = resource.getrlimit(kind)[1]
    most = value + grace if hard == resource.RLIM_INFINITY else min(value + grace, hard)
    resource.setrlimit(kind, (min(value, most), most))
