"""Keeps the hosts in step. All that passes between them, but for training's arrays, passes here.

Each exchange also carries any host's failure or pending signal, so that all end at one place.
"""

import atexit
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from elmjax.core import Unavailable, UsageError
from elmjax.runtime import signals
from elmjax.runtime.hosts import cluster

Item = TypeVar("Item")
Result = TypeVar("Result")
SMALL = 256  # Bytes. So short a message takes one round, and a longer one two.
EXIT_SECONDS = 15


class Message(NamedTuple):
    topic: str
    content: Any = None
    stop: int = 0  # A signal's number.
    failure: UsageError | None = None


@dataclass
class HostGroup:
    index: int
    count: int
    ended: bool = False  # All know of a failure.
    broken: bool = False  # They can no longer count on each other.


_group: ContextVar[HostGroup | None] = ContextVar("group", default=None)
_host_lost = False
scratch = ExitStack()  # It removes this host's copies of folders, when the host exits.
atexit.register(scratch.close)


@contextmanager
def together() -> Iterator[None]:
    """Inside it the hosts work as one. They leave it at one time, and with one error if any."""
    if (group := HostGroup(*cluster.place())).count == 1:
        yield
        return
    from elmjax.lm.mesh import before_a_pass

    cluster.require_alike()
    outside, unwatched = _group.set(group), before_a_pass.set(lambda: barrier("a pass"))
    try:
        with signals.by_agreement():
            barrier("the start")  # Only the first exchange has a time limit: no work precedes it.
            yield
            barrier("the end")
    except BaseException as error:
        if not (group.ended or group.broken):
            _announce_exit(group, error)
        if group.broken:
            _exit_without_hosts()
            if "gloo" in str(error).lower() and not isinstance(error, UsageError):
                raise _lost(error) from None
        raise
    finally:
        _group.reset(outside)
        before_a_pass.reset(unwatched)


def are_several() -> bool:
    return _group.get() is not None


def writes() -> bool:
    """Whether this host's folder is the one that is kept."""
    return cluster.place()[0] == 0


def are_in_step() -> bool:
    """After a stop: whether all hosts stopped at one place."""
    return (group := _group.get()) is None or (signals.was_agreed() and not group.broken)


def share(
    work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]
) -> list[Result]:
    """`work(items)`, where each host does a stretch of them. Within it, a host is alone."""
    if (group := _group.get()) is None or not items:
        return list(work(items))
    start, stop = (len(items) * host // group.count for host in (group.index, group.index + 1))
    own: list[Result] = []
    with signals.abandoned_on_signal(), _alone():
        own = list(work(items[start:stop]))
    return [result for part in gather(f"a share of {len(items)}", own) for result in part]


def from_writer(work: Callable[[], Result]) -> Result:
    """The writing host alone does the work, and all get its result."""
    if (group := _group.get()) is None:
        return work()
    with _alone():
        result = None if group.index else work()
    return gather("the writer's result", result)[0]


def require_same(name: str, value: Any) -> None:
    for host, other in enumerate(values := gather(name, value)):
        if other != values[0]:
            raise UsageError(f"host {host} has another {name} than host 0")


def barrier(topic: str) -> None:
    gather(topic, None)


def gather(topic: str, content: Any) -> list[Any]:
    """Every host's content, in their order."""
    if (group := _group.get()) is None:
        return [content]
    messages = _exchange(group, Message(topic, content, signals.pending_signal()))
    if failure := next((message.failure for message in messages if message.failure), None):
        group.ended = True
        raise failure
    if number := max(message.stop for message in messages):
        signals.agree(number)
    if len(topics := {message.topic for message in messages}) > 1:
        group.ended = True
        raise UsageError(f"the hosts fell out of step, at: {', '.join(sorted(topics))}")
    return [message.content for message in messages]


def exit_if_host_lost(code: int) -> None:
    """After a host was lost, end the process now: jax would wait minutes to disconnect from it."""
    if _host_lost:
        scratch.close()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        os._exit(code)


@contextmanager
def _alone() -> Iterator[None]:
    outside = _group.set(None)
    try:
        yield
    finally:
        _group.reset(outside)


def _announce_exit(group: HostGroup, error: BaseException) -> None:
    """Tell the others of a mistake, or wait for them to finish a stop. Else just leave."""
    group.broken = True
    if isinstance(error, UsageError | OSError):
        kind = Unavailable if isinstance(error, Unavailable) else UsageError
        failure = kind(f"on host {group.index}: {error}")
        with suppress(Unavailable, TimeoutError):
            _exchange(group, Message("a failure", failure=failure), EXIT_SECONDS)
    elif isinstance(error, KeyboardInterrupt | SystemExit) and signals.was_agreed():
        with suppress(Unavailable):
            _exchange(group, Message("a stop"))


def _exit_without_hosts() -> None:
    global _host_lost
    _host_lost = True
    atexit.register(exit_if_host_lost, 1)


def _lost(error: BaseException) -> Unavailable:
    reason = str(error).strip().partition("\n")[0][:200]
    return Unavailable(f"another host was lost ({reason})")


def _exchange(group: HostGroup, message: Message, seconds: float | None = None) -> list[Message]:
    """In a thread, since no signal interrupts a wait for the other hosts."""
    answer: Future[list[bytes]] = Future()

    def run() -> None:
        try:
            answer.set_result(_gather_bytes(sent))
        except Exception as error:  # The transports raise various kinds.
            answer.set_exception(_lost(error))

    sent, group.broken = pickle.dumps(message), True
    threading.Thread(target=run, daemon=True).start()
    received, group.broken = answer.result(seconds), False
    return [message if host == group.index else pickle.loads(b) for host, b in enumerate(received)]


def _gather_bytes(data: bytes) -> list[bytes]:
    """Lengths are rounded up to a power of two, since each one is compiled."""
    import jax
    import numpy as np
    from jax.experimental.multihost_utils import process_allgather

    if jax.default_backend() == "cpu":
        # A CPU may run this beside an unfinished pass, and Gloo would mix up their messages.
        jax.block_until_ready([a for a in jax.live_arrays() if not a.is_fully_addressable])

    def round_of(size: int) -> tuple[list[int], np.ndarray]:
        row = np.frombuffer(len(data).to_bytes(8) + data[:size].ljust(size), np.uint8)
        rows = process_allgather(row)
        return [int.from_bytes(row[:8].tobytes()) for row in rows], rows[:, 8:]

    lengths, rows = round_of(SMALL)
    if max(lengths) > SMALL:
        _, rows = round_of(1 << (max(lengths) - 1).bit_length())
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]
