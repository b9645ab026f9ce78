"""Makes `multiprocessing` keep its semaphores and shared memory in the scratch folder.

They are usually files in /dev/shm, which holds those of all the user's other programs too.
This module is imported by its bare name, where elmjax itself may not be readable.
"""

from __future__ import annotations  # An evaluator may start an older Python.

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

SEMAPHORE_BYTES = 64  # More than the size of a sem_t.
SCRATCH = os.environ.get("ELMJAX_SCRATCH", ".")
_multiprocessing, _posixshmem = map(__import__, ("_multiprocessing", "_posixshmem"))


class Name(str):
    """A semaphore's name. To unpickle it, a spawned process has to import this module."""


class SemLock(_multiprocessing.SemLock):  # type: ignore[name-defined]
    """A semaphore in a mapped file, as libc's `sem_open` would make it."""

    name: str | None = None

    def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
        semaphore = cls._open(kind, maxvalue, name, value)
        if unlink:
            _unlink(name)
        semaphore.name = None if unlink else Name(name)
        return semaphore

    @classmethod
    def _rebuild(cls, handle: int, kind: int, maxvalue: int, name: str) -> Any:
        semaphore = cls._open(kind, maxvalue, name)
        semaphore.name = Name(name)
        return semaphore

    @classmethod
    def _open(cls, kind: int, maxvalue: int, name: str, value: int | None = None) -> Any:
        import ctypes
        import mmap

        flags = os.O_RDWR if value is None else os.O_RDWR | os.O_CREAT | os.O_EXCL
        with open(_open(name, flags), "r+b") as file:
            file.truncate(SEMAPHORE_BYTES)
            memory = ctypes.c_char.from_buffer(mmap.mmap(file.fileno(), SEMAPHORE_BYTES))
        if value is not None:
            ctypes.CDLL(None).sem_init(ctypes.byref(memory), 1, value)
        semaphore = super()._rebuild(ctypes.addressof(memory), kind, maxvalue, None)
        semaphore.memory = memory  # It stays mapped for as long as the semaphore lives.
        return semaphore


def _path(name: str) -> str:
    return os.path.join(SCRATCH, ".shm-" + name.lstrip("/"))


def _open(name: str, flags: int, mode: int = 0o600) -> int:
    return os.open(_path(name), flags, mode)


def _unlink(name: str) -> None:
    os.unlink(_path(name))


def _patch(module: ModuleType) -> None:
    if module.__name__ == "multiprocessing.heap":
        module.Arena._dir_candidates = []
    else:  # The default since Python 3.14, a fork server, would have to listen on a socket.
        module._default_context._default_context = module._concrete_contexts["fork"]


class Patcher:
    """Patches two modules when they are imported. Importing them here would slow every start."""

    NAMES = ("multiprocessing.heap", "multiprocessing.context")

    def find_spec(self, name: str, path: Any, target: object = None) -> ModuleSpec | None:
        if name not in self.NAMES or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            _patch(module)

        loader.exec_module = execute_and_patch
        return spec


def _install() -> None:
    vars(_multiprocessing).update(SemLock=SemLock, sem_unlink=_unlink)
    vars(_posixshmem).update(shm_open=_open, shm_unlink=_unlink)
    sys.meta_path.insert(0, Patcher())
    for module in filter(None, map(sys.modules.get, Patcher.NAMES)):
        _patch(module)
    if synchronize := sys.modules.get("multiprocessing.synchronize"):
        vars(synchronize).update(sem_unlink=_unlink)


if __name__ == "sitecustomize":
    _install()
