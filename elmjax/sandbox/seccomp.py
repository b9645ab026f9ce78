"""The system calls that a candidate may make, as a seccomp filter compiled by libseccomp."""

import ctypes
import errno
import os
import struct
import sys

from elmjax.sandbox.landlock import SCOPE_VERSION, TRUNCATE_VERSION, check, libc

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
REFUSED = "socket socketpair setsid setpgid chmod fchmod fchmodat chown fchown fchownat ptrace"
SIGNALS = "kill tkill tgkill"

ALLOW, ERRNO, MASKED_EQUAL = 0x7FFF0000, 0x00050000, 7
INT = 0xFFFFFFFF
CLONE_NAMESPACES_OR_PARENT = 0x7E028000
FCNTL_COMMANDS = (0, 1, 2, 3, 4, 1030)  # Duplicate; get and set flags. No locks, leases or owners.
IOCTL_REQUESTS = (0x5401, 0x5421, 0x5450, 0x5451)  # TCGETS, FIONBIO, FIONCLEX, FIOCLEX
OPENS = (("open", 1), ("openat", 2))  # and which argument holds the flags


class _Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("mask", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


def compile_filter(landlock_version: int) -> bytes | None:
    """The filter as BPF, closing the gaps that this Landlock leaves; None if seccomp is missing."""
    if sys.platform != "linux":
        return None
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        return None
    if library.seccomp_api_get() < 2:
        return None
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ERRNO | errno.ENOSYS))

    def rule(action: int, name: str, *only_if: tuple[int, int, int]) -> None:
        """`only_if` holds (argument, mask, value) triples."""
        number = library.seccomp_syscall_resolve_name(name.encode())
        if number < 0:  # This architecture has no such call.
            return
        tests = (_Comparison * len(only_if))(
            *(_Comparison(a, MASKED_EQUAL, m, v) for a, m, v in only_if)
        )
        if failure := library.seccomp_rule_add_array(context, action, number, len(tests), tests):
            raise OSError(-failure, f"libseccomp refused the rule for {name}")

    allowed = set(ALLOWED.split())
    if landlock_version >= SCOPE_VERSION:
        allowed.update(SIGNALS.split())
    if landlock_version < TRUNCATE_VERSION:  # It would let a file opened for reading be emptied.
        for name, flags in OPENS:
            allowed.remove(name)
            rule(ALLOW, name, (flags, os.O_TRUNC, 0))
            for mode in (os.O_WRONLY, os.O_RDWR):
                rule(ALLOW, name, (flags, os.O_ACCMODE, mode))
    for name in sorted(allowed):
        rule(ALLOW, name)
    for name in REFUSED.split():
        rule(ERRNO | errno.EPERM, name)
    rule(ALLOW, "clone", (0, CLONE_NAMESPACES_OR_PARENT, 0))
    rule(ALLOW, "prlimit64", (0, INT, 0))  # Its own limits only.
    for command in FCNTL_COMMANDS:
        rule(ALLOW, "fcntl", (1, INT, command))
    for request in IOCTL_REQUESTS:
        rule(ALLOW, "ioctl", (1, INT, request))

    with open(os.memfd_create("filter"), "rb") as file:
        if failure := library.seccomp_export_bpf(context, file.fileno()):
            raise OSError(-failure, "libseccomp could not export the filter")
        library.seccomp_release(context)
        file.seek(0)
        return file.read()


def install(program: bytes) -> None:
    """Filter this process and its descendants, for good."""
    code = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    check(libc.prctl(22, ctypes.c_ulong(2), header))  # PR_SET_SECCOMP, SECCOMP_MODE_FILTER
