"""Lets a program make its files executable, as a linker must, without letting it call chmod.

Landlock does not cover chmod, so the real call could change any of the user's files. Instead,
seccomp pauses a call that asks for the right to execute, and tells the worker. The worker makes
every file in the scratch folder executable and lets the call succeed. It never reads the path,
so there is none to trick it with.
"""

import contextlib
import ctypes
import os
import select
import socket
import stat

from elmjax.sandbox.landlock import libc

RECEIVE, SEND = 0xC0502100, 0xC0182101  # The ioctls of a seccomp listener.
REQUEST_BYTES, RESPONSE_BYTES, ID_BYTES = 80, 24, 8


class Handover:
    """Carries the listener from a new child to its worker. Make it before the fork."""

    def __init__(self) -> None:
        self._worker, self._child = socket.socketpair()

    def send(self, listener: int | None) -> None:
        with self._worker, self._child:
            if listener is not None:
                socket.send_fds(self._child, [b"."], [listener])

    def receive(self) -> int | None:
        self._child.close()
        with self._worker:
            return next(iter(socket.recv_fds(self._worker, 1, 1)[1]), None)


def answer(listener: int, scratch: str) -> bool:
    """Answer one call. Returns False if the listener is ready because no process is left."""
    (poll := select.poll()).register(listener, select.POLLIN)
    if not (events := sum(event for _, event in poll.poll(0))) & select.POLLIN:
        return not events
    request = ctypes.create_string_buffer(REQUEST_BYTES)
    if libc.ioctl(listener, ctypes.c_ulong(RECEIVE), request) == 0:  # Its caller may have ended.
        _make_executable(scratch)
        success = request.raw[:ID_BYTES].ljust(RESPONSE_BYTES, b"\0")
        libc.ioctl(listener, ctypes.c_ulong(SEND), success)
    return True


def _make_executable(name: str, folder: int | None = None) -> None:
    """It follows no link, even one that the program swaps in meanwhile."""
    with contextlib.suppress(OSError, RecursionError):
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            if stat.S_ISDIR(mode := os.fstat(fd).st_mode):
                for inner in os.listdir(fd):
                    _make_executable(inner, fd)
            elif not mode & stat.S_IXUSR:
                os.fchmod(fd, mode | stat.S_IXUSR)
        finally:
            os.close(fd)
