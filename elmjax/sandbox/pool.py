"""The host's side of the sandbox: a pool of workers, whose replies are all treated as untrusted."""

import contextlib
import functools
import getpass
import importlib.util
import json
import logging
import math
import os
import selectors
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections import deque
from collections.abc import Generator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from elmjax.core import Outcome, Status, UsageError, printable
from elmjax.sandbox import toolchains
from elmjax.sandbox.child import SEPARATOR
from elmjax.sandbox.limits import MAX_PROGRAM_CHARACTERS, Limits
from physics.machine import cores

log = logging.getLogger("elmjax")

# A fresh interpreter, never a fork of the host: the host may have started jax.
BOOTSTRAP = "import sys; sys.path += sys.argv[1:]; from elmjax.sandbox.worker import main; main()"
ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "PYTHONHASHSEED": "0",
    "JAX_PLATFORMS": "cpu",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
TOOL_ENVIRONMENT = {
    "ASAN_OPTIONS": "detect_leaks=0",  # The search for leaks would trace the process.
    "CARGO_CARGO_NEW_VCS": "none",  # git would read /etc/gitconfig, which may hold a token.
    "GIT_CONFIG_NOSYSTEM": "1",
    "GOTOOLCHAIN": "local",  # Go would download another version of itself.
}
STARTUP = str(Path(__file__).with_name("startup"))
MAX_GROUP = 32  # Programs in one request. Its round trip then costs little beside running them.
FAILURES = {Status.SYNTAX_ERROR, Status.ERROR, Status.TIMEOUT, Status.MEMORY, Status.INVALID}


class Returned(NamedTuple):
    """What a harness returned: plain data, and still untrusted."""

    value: object


class Sandbox:
    """Runs untrusted programs through a harness, in parallel. Several threads may use it at once.

    Args:
        harness: The name of a module that the workers import. It has `run(code, source)`, which
            returns JSON data, and `REACHABLE`: the names for `purity.is_pure`, or None if no
            process may be reused. If what it is sent is not plain Python, it also has
            `compile_program(source)`, whose result `run` gets as the code.
        limits: What each program may use.
        workers: The number of worker processes. If None, one for each core.
        given: JSON data for the harness's `prepare`, which each worker calls once, before it is
            confined.
        longest: The most characters in what the harness is sent.

    Raises:
        UsageError: On Windows, or if a path or a program in `limits` does not exist.
    """

    def __init__(
        self,
        harness: str,
        limits: Limits,
        workers: int | None = None,
        given: object = None,
        longest: int = MAX_PROGRAM_CHARACTERS,
    ) -> None:
        if os.name != "posix":
            raise UsageError("the sandbox needs Linux or macOS; on Windows, use WSL")
        for path in (*limits.read, *limits.write):
            if not os.path.exists(path):
                raise UsageError(f"the sandbox is to allow {path}, which does not exist")
        access = toolchains.access_for(limits.programs)
        has_shm = sys.platform != "linux" or "/dev/shm" in map(os.path.normpath, limits.write)
        has_startup = limits.tools and not has_shm
        self._environment = _environment(limits, access.path, has_startup)
        self._setup = {
            "given": given,
            "harness": harness,
            "has_startup": has_startup,
            "limits": asdict(limits),
            "readable": [*python_paths(), *access.readable, *([STARTUP] if has_startup else [])],
        }
        self._size, self._longest = workers or cores(), longest
        self._workers: list[_Worker] = []
        self._idle: list[_Worker] = []  # Those that no stream has borrowed.
        self._lock = threading.Lock()

    def run(self, programs: Sequence[str]) -> list[Returned | Outcome]:
        """For each program, in order, what the harness returned or why it failed."""
        results = dict(self.stream(programs))
        return [results[index] for index in range(len(programs))]

    def stream(
        self, programs: Sequence[str]
    ) -> Generator[tuple[int, Returned | Outcome], None, None]:
        """Each program's index and result, as they come. The workers go on in the meantime.

        Exhaust it or close it, so that its workers are free again.

        Raises:
            RuntimeError: If another thread closes the sandbox meanwhile.
        """
        too_long = f"past the limit of {self._longest:,} characters"
        for index, text in enumerate(programs):
            if len(text) > self._longest:
                yield index, Outcome(Status.INVALID, detail=too_long)
        waiting = deque(i for i, text in enumerate(programs) if len(text) <= self._longest)
        idle = list(borrowed := self._borrow(len(waiting)))
        try:
            with selectors.DefaultSelector() as busy:

                def hand_out() -> None:
                    while waiting and idle:
                        # Groups shrink towards the end, so that the workers finish together.
                        share = math.ceil(len(waiting) / (2 * len(borrowed) - 1))
                        worker = idle.pop()
                        group = [waiting.popleft() for _ in range(min(share, worker.group_size))]
                        worker.submit([programs[index] for index in group])
                        busy.register(worker.results, selectors.EVENT_READ, (worker, group))

                hand_out()
                while busy.get_map():
                    for key, _ in busy.select():
                        worker, group = busy.unregister(key.fileobj).data
                        replies = worker.collect()
                        waiting.extendleft(reversed(group[len(replies) :]))
                        idle.append(worker)
                        hand_out()
                        yield from zip(group, map(_read_result, replies), strict=False)
        except BaseException:
            _end(borrowed)  # Results still on their way must not reach a later call.
            raise
        finally:
            self._give_back(borrowed)

    def close(self) -> None:
        """End the workers, and whatever they run for any thread. A later `run` starts new ones."""
        with self._lock:
            _end(self._workers)
            for worker in self._idle:
                worker.results.close()
            self._workers, self._idle = [], []

    def _give_back(self, borrowed: list["_Worker"]) -> None:
        """Only the borrower may close a worker's socket, since it may be waiting on it."""
        with self._lock:
            for worker in borrowed:
                if worker.is_ended:
                    worker.results.close()
                else:
                    self._idle.append(worker)
            self._workers = [worker for worker in self._workers if not worker.is_ended]

    def _borrow(self, wanted: int) -> list["_Worker"]:
        """Up to so many workers. If other threads have them all, one more is started."""
        with self._lock:
            while len(self._idle) < wanted and (len(self._workers) < self._size or not self._idle):
                self._workers.append(worker := _Worker(self._setup, self._environment))
                self._idle.append(worker)
            return [self._idle.pop() for _ in range(min(wanted, len(self._idle), self._size))]


class _Worker:
    """A worker process. Any thread may call `interrupt` and `wait`, and its borrower the rest."""

    def __init__(self, setup: dict[str, Any], environment: dict[str, str]) -> None:
        self._setup, self._environment = setup, environment
        self.group_size = 1  # It grows while the worker runs whole groups.
        self.is_ended = False
        self._lock = threading.Lock()  # Against a restart while it is being ended.
        self._start()

    def _start(self) -> None:
        packages = [_root_of(name) for name in ("elmjax", "physics")]
        # Unlike a pipe, a socket can be shut down under a thread that is waiting on it.
        self.results, theirs = socket.socketpair()
        self.results.settimeout(None)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-SPc", BOOTSTRAP, *_site_packages(), *packages],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                env=self._environment,
                cwd="/",
                start_new_session=True,  # Ctrl-C is for the host; the worker must live to clean up.
            )
        self._scratch = Path(tempfile.gettempdir(), f"elmjax-{os.urandom(8).hex()}").resolve()
        self._write(self._setup | {"scratch": str(self._scratch)})
        self._is_ready = False

    def submit(self, programs: list[str]) -> None:
        with self._lock:
            self._check_not_ended()
            if self._process.poll() is not None:
                self.wait()
                self.results.close()
                self._start()
        if not self._is_ready:
            if not (first_line := self._read()):
                raise RuntimeError("the sandbox worker did not start; its error is on stderr")
            missing, self._takes_groups = json.loads(first_line)
            _warn_once(tuple(missing))
            self._is_ready = True
        self._programs = programs
        self._write(programs)

    def collect(self) -> list[bytes]:
        """The replies for the first of the programs that were submitted, or for the first few."""
        if not (line := self._read()):
            # Most likely something outside killed the worker, so the program gets another try.
            self._process.wait()
            self.submit(self._programs[:1])
            if not (line := self._read()):
                self._process.wait()
                return [b'["error", "its sandbox worker was killed, twice"]']
        replies = line.split(SEPARATOR)
        if len(replies) < len(self._programs):
            self.group_size = len(replies)
        elif self._takes_groups:
            self.group_size = min(max(self.group_size, 2 * len(replies)), MAX_GROUP)
        return replies

    def interrupt(self) -> None:
        """Tell it to end for good, and wake the thread that is waiting for it."""
        with self._lock:
            self.is_ended = True
            if not self._is_ready:  # It may be busy importing, and has started no program.
                self._process.kill()
            with contextlib.suppress(OSError):
                self.results.shutdown(socket.SHUT_RDWR)

    def wait(self) -> None:
        try:
            self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)  # A killed worker leaves it behind.

    def _check_not_ended(self) -> None:
        if self.is_ended:
            raise RuntimeError("the sandbox was closed")

    def _read(self) -> bytes:
        """Its next line, or nothing if it has died. It sends one line for each that it gets."""
        parts: list[bytes] = []
        with contextlib.suppress(ConnectionError):
            while part := self.results.recv(1 << 16):
                parts.append(part)
                if part.endswith(b"\n"):
                    return b"".join(parts)
        self._check_not_ended()
        return b""

    def _write(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `collect` finds that the worker is gone.
            self.results.sendall(json.dumps(message).encode() + b"\n")


def _end(workers: list[_Worker]) -> None:
    for worker in workers:
        worker.interrupt()
    for worker in workers:
        worker.wait()


def _environment(limits: Limits, path: str, has_startup: bool) -> dict[str, str]:
    environment = ENVIRONMENT | {"PATH": path}
    if limits.tools:
        environment |= TOOL_ENVIRONMENT
        with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
            environment |= dict.fromkeys(("USER", "LOGNAME"), getpass.getuser())
    names = ["LD_LIBRARY_PATH", *limits.environment]
    environment |= {name: os.environ[name] for name in names if name in os.environ}
    if has_startup:
        folders = filter(None, [STARTUP, environment.get("PYTHONPATH")])
        environment["PYTHONPATH"] = os.pathsep.join(folders)
    return environment


def _read_result(reply: bytes) -> Returned | Outcome:
    try:
        name, value = json.loads(reply)
        status = Status(name)
    except (ValueError, TypeError, RecursionError):
        return Outcome(Status.ERROR, detail="it sent back a garbled result")
    if status == Status.OK:
        return Returned(value)
    detail = printable(value[:500]) if isinstance(value, str) else ""
    return Outcome(status if status in FAILURES else Status.ERROR, detail=detail)


@functools.cache
def _warn_once(missing: tuple[str, ...]) -> None:
    if missing:
        log.warning("On this machine the sandbox cannot stop programs from %s.", "; ".join(missing))


def _root_of(package: str) -> str:
    """The folder from which a package is imported."""
    spec = importlib.util.find_spec(package)
    assert spec and spec.origin
    return str(Path(spec.origin).parent.parent)


def _site_packages() -> list[str]:
    return list(
        dict.fromkeys([_root_of("numpy"), *map(sysconfig.get_path, ("purelib", "platlib"))])
    )


def python_paths() -> list[str]:
    """What Python and its packages need to read. Never the checkout of an editable install."""
    return [
        sysconfig.get_path("stdlib"),
        str(Path(sys.base_prefix, "lib")),
        str(Path(sys.prefix, "pyvenv.cfg")),
        os.path.realpath(sys.executable),
        *_site_packages(),
    ]
