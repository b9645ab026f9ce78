"""The system calls that a candidate may make, as seccomp filters compiled by libseccomp.

A long filter is slow to install. So the worker takes on the long list of allowed calls, once, and
each child adds a short filter that takes away the few calls which only the worker needs.
"""

import ctypes
import errno
import os
import stat
import struct
import sys
from collections.abc import Sequence
from typing import NamedTuple

from elmjax.sandbox.landlock import RESTRICT_SELF, SCOPE_VERSION, TRUNCATE_VERSION, check, libc

ALLOWED = """
    read write readv writev pread64 pwrite64 lseek open openat creat close close_range dup dup2
    dup3 pipe pipe2 stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2
    readlink readlinkat getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat
    rename renameat renameat2 ftruncate fsync fdatasync sendfile
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2
    brk mmap munmap mremap mprotect madvise membarrier
    futex rseq set_robust_list set_tid_address arch_prctl fork vfork execve wait4 waitid
    exit exit_group rt_sigaction rt_sigprocmask rt_sigreturn rt_sigtimedwait rt_sigsuspend
    sigaltstack restart_syscall pause alarm getitimer setitimer nanosleep clock_nanosleep
    clock_gettime clock_getres gettimeofday time times getrusage getrlimit getrandom uname sysinfo
    getpid getppid gettid getpgrp getuid geteuid getgid getegid getgroups getcpu
    sched_yield sched_getaffinity
"""
# Everything unlisted fails with ENOSYS, which makes libc fall back on an older call. These say
# EPERM instead, for a clearer message.
REFUSED = "socket socketpair setsid fchmod chown fchown fchownat ptrace"
# Allowed only on request.
SOCKETS = """
    socket socketpair connect bind listen accept accept4 shutdown sendto sendmsg sendmmsg recvfrom
    recvmsg getsockname getpeername getsockopt setsockopt
"""
# Under Landlock, a link gives no access that the path of its target does not.
LINKS = "link linkat symlink symlinkat"
# With `tools`. Each affects only the caller, or files and sockets that it has open already.
TOOLS = """
    umask getresuid getresgid setresuid setresgid getpriority sched_getparam sched_getscheduler
    mincore msync
    fadvise64 preadv pwritev epoll_create timerfd_create timerfd_settime timer_create timer_settime
    timer_delete sendto recvfrom sendmsg recvmsg shutdown getsockname getsockopt
"""
# With `tools`, these succeed and do nothing. A real lock on a file that a program may only read
# could block other processes, and one that left its process group would escape the watchdog.
NO_OPS = "chmod fchmod fchmodat utimensat utime utimes flock setsid setpgid"
UNSUPPORTED = "listxattr llistxattr flistxattr fallocate"  # Callers have a way round ENOTSUP.
WORKER_ONLY = "setpgid getpgid chmod fchmodat prctl"
SIGNALS = "kill tkill tgkill"  # For children too, where Landlock keeps signals in.

ALLOW, ERRNO, MASKED_EQUAL = 0x7FFF0000, 0x00050000, 7
REFUSE, NO_OP, NOTIFY = ERRNO | errno.EPERM, ERRNO, 0x7FC00000
UNIX, CONNECTED_TYPES = 1, (1, 5)  # A pair of datagram sockets could be redirected.
SET_MODE_FILTER, NEW_LISTENER, NOTIFY_API = 1, 8, 5
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, ctypes.c_ulong(2)
INT = 0xFFFFFFFF
CLONE_NAMESPACES_OR_PARENT = 0x7E028000
FCNTL_COMMANDS = (0, 1, 2, 3, 4, 1030)  # Duplicate; get and set flags. No locks, leases or owners.
IOCTL_REQUESTS = (0x5401, 0x5421, 0x5450, 0x5451)  # TCGETS, FIONBIO, FIONCLEX, FIOCLEX
GET_LOCKS, SET_LOCKS = (5, 36), (6, 7, 37, 38)  # More commands of fcntl.
TOOL_IOCTLS = (0x541B, 0xC0502100, 0xC0182101)  # FIONREAD, and the two in `modes`.
CHMODS = (("chmod", 1), ("fchmod", 1), ("fchmodat", 2))  # and which argument holds the mode
OPENS = (("open", 1), ("openat", 2))  # and which argument holds the flags


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


class Filter:
    """BPF code, ready for the kernel."""

    def __init__(self, code: bytes, seccomp_call: int) -> None:
        self._seccomp_call = seccomp_call
        self._code = ctypes.create_string_buffer(code)
        self._header = struct.pack("HP", len(code) // 8, ctypes.addressof(self._code))

    def install(self) -> None:
        """Filter this process and its descendants, for good."""
        check(libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, self._header))

    def listen(self) -> int | None:
        """Install it, and return its listener. None if a container's own filter has the one."""
        listener = libc.syscall(self._seccomp_call, SET_MODE_FILTER, NEW_LISTENER, self._header)
        return listener if listener >= 0 else None


class Filters(NamedTuple):
    worker: Filter
    child: Filter
    notifying_child: Filter  # The same, but it reports calls of chmod. See `modes`.


# A call's name or number, what to do with it, and the (argument, mask, value) tests that must hold.
Rule = tuple[str | int, int, *tuple[tuple[int, int, int], ...]]


def compile_filters(
    landlock_version: int, extra_calls: Sequence[str] = (), tools: bool = False
) -> Filters | None:
    """Compile the filters. They also close the gaps that this version of Landlock leaves.

    Returns None if libseccomp or the kernel's support is missing.
    """
    if sys.platform != "linux":
        return None
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        return None
    if library.seccomp_api_get() < 2:
        return None

    worker_only = [*WORKER_ONLY.split(), *(["fchmod", "seccomp"] if tools else [])]
    allowed = [*f"{ALLOWED} {SIGNALS} {TOOLS if tools else ''}".split(), *worker_only, *extra_calls]
    rules: list[Rule] = [
        (RESTRICT_SELF, ALLOW),  # By number: older releases of libseccomp lack the name.
        ("clone", ALLOW, (0, CLONE_NAMESPACES_OR_PARENT, 0)),
        ("prlimit64", ALLOW, (0, INT, 0)),  # Its own limits only.
    ]
    rules += [("fcntl", ALLOW, (1, INT, command)) for command in FCNTL_COMMANDS]
    rules += [("ioctl", ALLOW, (1, INT, request)) for request in IOCTL_REQUESTS]
    if landlock_version < TRUNCATE_VERSION:  # It would let a file opened for reading be emptied.
        for name, flags in OPENS:
            allowed.remove(name)
            rules.append((name, ALLOW, (flags, os.O_TRUNC, 0)))
            rules += [(name, ALLOW, (flags, os.O_ACCMODE, m)) for m in (os.O_WRONLY, os.O_RDWR)]
    rules += [(name, ALLOW) for name in allowed]
    no_ops = NO_OPS.split() if tools else []
    rules += [(name, NO_OP) for name in no_ops if name not in allowed]
    if tools:
        rules += [(name, ERRNO | errno.ENOTSUP) for name in UNSUPPORTED.split()]
        rules += [("fcntl", ALLOW, (1, INT, command)) for command in GET_LOCKS]
        rules += [("fcntl", NO_OP, (1, INT, command)) for command in SET_LOCKS]
        rules += [("ioctl", ALLOW, (1, INT, request)) for request in TOOL_IOCTLS]
    if tools and "socketpair" not in allowed:  # Each can reach only its other end.
        rules += [("socketpair", ALLOW, (0, INT, UNIX), (1, 0xF, t)) for t in CONNECTED_TYPES]
    ruled = {rule[0] for rule in rules}
    rules += [(name, REFUSE) for name in REFUSED.split() if name not in ruled]

    if landlock_version < SCOPE_VERSION:
        worker_only += SIGNALS.split()
    taken: list[Rule] = [(name, NO_OP if name in no_ops else REFUSE) for name in worker_only]
    if tools and "kill" not in worker_only:  # `timeout` signals its group, and so the evaluator.
        taken.append(("kill", NO_OP, (0, INT, 0)))
    child = notifying_child = _compile(library, ALLOW, taken)
    if tools and library.seccomp_api_get() >= NOTIFY_API:
        taken = [rule for rule in taken if rule[0] not in dict(CHMODS)]
        for action, bit in ((NOTIFY, stat.S_IXUSR), (NO_OP, 0)):
            taken += [(name, action, (mode, stat.S_IXUSR, bit)) for name, mode in CHMODS]
        notifying_child = _compile(library, ALLOW, taken)
    return Filters(_compile(library, ERRNO | errno.ENOSYS, rules), child, notifying_child)


def _compile(library: ctypes.CDLL, default: int, rules: list[Rule]) -> Filter:
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(default))
    for call, action, *only_if in rules:
        number = (
            call if isinstance(call, int) else library.seccomp_syscall_resolve_name(call.encode())
        )
        if number < 0:  # This architecture has no such call.
            continue
        tests = (_Comparison * len(only_if))(
            *(_Comparison(a, MASKED_EQUAL, m, v) for a, m, v in only_if)
        )
        if failure := library.seccomp_rule_add_array(context, action, number, len(tests), tests):
            raise OSError(-failure, f"libseccomp refused the rule for {call}")
    # From libc, since the Pythons of uv and conda-forge are built without `os.memfd_create`.
    with open(check(libc.memfd_create(b"filter", 0)), "rb") as file:
        if failure := library.seccomp_export_bpf(context, file.fileno()):
            raise OSError(-failure, "libseccomp could not export the filter")
        library.seccomp_release(context)
        file.seek(0)
        return Filter(file.read(), library.seccomp_syscall_resolve_name(b"seccomp"))
