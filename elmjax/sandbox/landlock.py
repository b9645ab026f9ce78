"""Linux's Landlock: a process gives up all of the file system but a few paths."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable

libc = ctypes.CDLL(None, use_errno=True)

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # The same on every architecture.
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
MAKE_DEVICES = 1 << 6 | 1 << 11
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | 1 << 14  # The last is TRUNCATE.
RIGHTS_IN_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}  # 16 from then on.
TRUNCATE_VERSION, SCOPE_VERSION = 3, 6
SCOPE_SOCKETS_AND_SIGNALS = 3


def version() -> int:
    """The kernel's Landlock ABI version; 0 if it has none."""
    if sys.platform != "linux":
        return 0
    return max(0, libc.syscall(CREATE_RULESET, None, ctypes.c_size_t(0), 1))


def make_ruleset(abi: int, readable: Iterable[str], writable: Iterable[str]) -> int:
    """The file descriptor of a ruleset, for `restrict`."""
    everything = (1 << RIGHTS_IN_VERSION.get(abi, 16)) - 1
    scope = SCOPE_SOCKETS_AND_SIGNALS if abi >= SCOPE_VERSION else 0
    attributes = struct.pack("QQQ", everything, 0, scope)
    ruleset = check(libc.syscall(CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0))
    for paths, rights in (
        (readable, EXECUTE | READ_FILE | READ_DIR),
        (writable, everything & ~MAKE_DEVICES),
    ):
        for path in paths:
            handle = os.open(path, os.O_PATH)
            allowed = rights if os.path.isdir(path) else rights & FILE_RIGHTS
            check(libc.syscall(ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, handle), 0))
            os.close(handle)
    return ruleset


def restrict(ruleset: int) -> None:
    """Confine this process and its descendants, for good."""
    check(libc.syscall(RESTRICT_SELF, ruleset, 0))


def check(result: int) -> int:
    """The result of a libc call, or its errno as an OSError."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
