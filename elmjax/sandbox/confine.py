"""Locks a worker and its children down, with whatever means this kernel has."""

import contextlib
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
# With `tools`. Of /etc, only what is named here: much else in it is secret.
TOOL_PATHS = """
    /lib32 /usr/lib32 /usr/libexec /usr/include /usr/share /usr/*-linux-gnu
    /usr/local/lib64 /usr/local/libexec /usr/local/include /usr/local/share
    /etc/alternatives /etc/ld.so.conf /etc/ld.so.conf.d /etc/os-release /etc/debian_version
    /etc/localtime /etc/timezone /etc/locale.alias /etc/passwd /etc/group /etc/nsswitch.conf
    /etc/R /etc/java* /etc/perl /etc/julia /etc/fonts /etc/ssl/openssl.cnf /etc/crypto-policies
    /dev/zero /dev/random /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg
    /sys/devices/system/cpu /sys/kernel/mm/transparent_hugepage
"""
NETWORK_PATHS = "/etc/hosts /etc/resolv.conf /etc/nsswitch.conf /etc/ssl /usr/share/ca-certificates"
PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 4, 36, 38
TEMPORARY = ".tmp"
MB, OPEN_FILES, OPEN_FILES_WITH_TOOLS = 1 << 20, 64, 1024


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
        self.open_files = OPEN_FILES_WITH_TOOLS if limits.tools else OPEN_FILES
        self.inherited_bytes = 0  # The real memory that a child starts with.
        # Where /proc hides the processes that one cannot trace, the watchdog would lose the child.
        self._can_shield = sys.platform == "linux" and not _proc_hides_processes()

    def missing(self) -> list[str]:
        """The protections that this machine cannot give, in words."""
        gaps = []
        if not self._landlock:
            gaps.append("reading and writing your files (no Landlock)")
        if not self._filters:
            gaps.append("using the network and reaching other processes (no libseccomp)")
        if sys.platform != "linux":
            gaps.append("using any amount of memory and processes (not Linux)")
        if self._limits.tools and not self._can_shield:
            gaps.append("writing to an evaluator's pipes from its subprocesses (no plain /proc)")
        return gaps

    def apply_to_worker(self, scratch: str, readable: list[str]) -> None:
        os.chdir(scratch)
        os.environ["HOME"] = os.environ["TMPDIR"] = scratch
        if self._limits.tools:  # Go ignores a module that lies directly in the temporary folder.
            os.environ["TMPDIR"] = os.path.join(scratch, TEMPORARY)
        _limit(resource.RLIMIT_CORE, 0)
        _limit(resource.RLIMIT_FSIZE, self._limits.output_mb * MB)
        _limit(resource.RLIMIT_NOFILE, self.open_files)
        if sys.platform != "linux":
            return
        _prctl(PR_SET_CHILD_SUBREAPER, 1)  # So that it can reap a candidate's orphans.
        _prctl(PR_SET_NO_NEW_PRIVS, 1)
        if self._limits.tools:  # If memory runs out before the watchdog looks, these are to die.
            with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
                score.write("1000")
        if self._can_shield:
            # Children inherit this until they exec. So what an evaluator starts cannot reach its
            # pipes or its memory through /proc, to forge a result.
            _prctl(PR_SET_DUMPABLE, 0)
        if self._landlock:
            system = SYSTEM_PATHS.split()
            if self._limits.network:
                system += NETWORK_PATHS.split()
            if self._limits.tools:
                import glob  # Each loaded module slows every fork.

                system += [path for pattern in TOOL_PATHS.split() for path in glob.glob(pattern)]
            self._ruleset = landlock.make_ruleset(
                self._landlock,
                filter(os.path.exists, [*system, *readable, *self._limits.read]),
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
                size, resident, shared, *_ = (
                    int(pages) * resource.getpagesize() for pages in statm.read().split()
                )
            self._address_space = size + self._limits.memory_mb * MB
            self.inherited_bytes = resident - shared

    def apply_to_child(self) -> int | None:
        """Raises OSError rather than leave the process less confined than `missing` says.

        Returns the listener for `modes`, if there is one.
        """
        if tools := self._limits.tools:
            os.mkdir(TEMPORARY)
        threads = (os.cpu_count() or 1) if tools else 1
        _limit(resource.RLIMIT_CPU, math.ceil(self._limits.seconds) * threads + 1, grace=1)
        if sys.platform != "linux":
            return None
        if not tools:  # Many runtimes reserve far more than they use. The watchdog measures those.
            _limit(resource.RLIMIT_AS, self._address_space)
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if self._landlock:
            landlock.restrict(self._ruleset)
        if not self._filters:
            return None
        listener = self._filters.notifying_child.listen() if tools else None
        if listener is None:
            self._filters.child.install()
        return listener


def _proc_hides_processes() -> bool:
    with open("/proc/self/mounts", "rb") as mounts:
        return any(b" /proc proc " in line and b"hidepid=" in line for line in mounts)


def _prctl(option: int, value: int) -> None:
    check(libc.prctl(option, ctypes.c_ulong(value), None, None, None))


def _limit(kind: int, value: int, grace: int = 0) -> None:
    hard = resource.getrlimit(kind)[1]
    most = value + grace if hard == resource.RLIM_INFINITY else min(value + grace, hard)
    resource.setrlimit(kind, (min(value, most), most))
