"""Ctrl-C and SIGTERM stop a run at once. The batch in flight is dropped, to be redone on resume.

Several hosts must stop at one place, since they save together. So there a signal is at first only
pending, and their next exchange turns it into a stop for all.
"""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NoReturn

PATIENCE_SECONDS = 10  # A host that has reached no barrier by then stops alone.
DEADLINE_SECONDS = 28  # Schedulers and spot VMs allow 30.


@dataclass
class _State:
    raised: dict[BaseException, int] = field(default_factory=dict)
    timers: list[threading.Timer] = field(default_factory=list)
    pending: int = 0  # A signal that has not yet been acted on.
    postponing: bool = False
    needs_agreement: bool = False
    agreed: bool = False


_state = _State()


@contextmanager
def stoppable() -> Iterator[None]:
    """SIGINT raises KeyboardInterrupt, SIGTERM SystemExit(143), unless the caller handles them."""
    global _state
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def on_swallowed(event: Any) -> None:
        """Python swallows what is raised in a garbage-collector callback, and jax has one."""
        if event.exc_value not in state.raised:
            return previous_hook(event)
        return _repeat(state.raised[event.exc_value], 0.02)

    # A shell starts its background jobs with SIGINT ignored; `kill -INT` should still stop a run.
    unhandled = (signal.SIG_DFL, signal.SIG_IGN, signal.default_int_handler)
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) in unhandled]
    outside, _state = _state, (state := _State())
    previous_hook, sys.unraisablehook = sys.unraisablehook, on_swallowed
    previous = {number: signal.signal(number, _on_signal) for number in numbers}
    try:
        yield
    except Exception:
        if not state.raised:  # Else it is the stop in disguise, such as an import's error.
            raise
    finally:
        _cancel_timers()
        for number, handler in previous.items():
            signal.signal(number, handler)
        _state = outside
        if sys.unraisablehook is on_swallowed:  # Else a later hook has taken it over, and stays.
            sys.unraisablehook = previous_hook
    if state.raised:
        raise next(iter(state.raised)) from None


@contextmanager
def postponed() -> Iterator[None]:
    """A signal waits for the end of the block."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _state.postponing = True
    try:
        yield
    finally:
        _state.postponing = False
    if _state.pending and _state.needs_agreement:
        _repeat(_state.pending, PATIENCE_SECONDS)
    elif _state.pending:
        _stop(_state.pending)


@contextmanager
def by_agreement() -> Iterator[None]:
    _state.needs_agreement, _state.agreed = True, False
    try:
        yield
    finally:
        _state.needs_agreement = False


@contextmanager
def abandoned_on_signal() -> Iterator[None]:
    """For work that a host does alone. A signal ends it at once, and is then pending."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    try:
        _state.needs_agreement = False
        if _state.pending:
            _cancel_timers()
            _repeat(_state.pending, 0.02)
        yield
    except (KeyboardInterrupt, SystemExit) as error:
        if error not in _state.raised:
            raise
        _state.pending = _state.raised.pop(error)
    finally:
        _state.needs_agreement = True
    if _state.pending:
        _cancel_timers()
        _repeat(_state.pending, PATIENCE_SECONDS)


def forget_stops() -> None:
    """The user's code has caught them, so `stoppable` must not raise them again at its end."""
    _state.raised.clear()


def pending_signal() -> int:
    return _state.pending


def agree(number: int) -> NoReturn:
    _state.agreed = True
    _cancel_timers()
    _stop(number)


def was_agreed() -> bool:
    return _state.agreed


def keep_deadline() -> None:
    """For a process of our own: it ends in time after SIGTERM, even inside a long compilation.

    Whatever is on disk is whole at any moment, so this loses only what was not yet saved.
    """
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)

    def watch() -> None:
        while os.read(reading, 1)[0] != signal.SIGTERM:
            continue
        time.sleep(DEADLINE_SECONDS)
        with suppress(OSError):
            os.write(2, b"elmjax: no time is left after SIGTERM; the last save stands.\n")
        os._exit(128 + signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def _on_signal(number: int, frame: FrameType | None) -> None:
    if _state.agreed:  # This host's own signal, a moment after another's.
        return
    if _state.postponing:
        _state.pending = number
    elif _state.needs_agreement and not (_state.pending or _state.raised):
        _state.pending = number
        _repeat(number, PATIENCE_SECONDS)
    elif not _in_the_hook(frame):
        _stop(number)
    elif number == next(reversed(_state.raised.values()), number):  # Else another is under way.
        _repeat(number, 0.02)


def _in_the_hook(frame: FrameType | None) -> bool:
    """What is raised in the hook for swallowed errors is lost, and so is the hook's own work."""
    code = getattr(sys.unraisablehook, "__code__", None)
    return any(caller.f_code is code for caller, _ in traceback.walk_stack(frame))


def _stop(number: int) -> NoReturn:
    error = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
    _state.raised[error], _state.pending = number, 0
    raise error


def _repeat(number: int, seconds: float) -> None:
    timer = threading.Timer(seconds, signal.pthread_kill, (threading.main_thread().ident, number))
    timer.daemon = True
    _state.timers.append(timer)
    timer.start()


def _cancel_timers() -> None:
    while _state.timers:
        _state.timers.pop().cancel()
