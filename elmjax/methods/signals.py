"""Ctrl-C and SIGTERM stop a run at once. The batch in flight is dropped, to be redone on resume."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_inside = ContextVar("inside", default=False)


def is_nested() -> bool:
    """Whether a `stoppable` block is open. If so, it is the one to say how to go on."""
    return _inside.get()


@contextmanager
def stoppable() -> Iterator[None]:
    """SIGINT raises KeyboardInterrupt, SIGTERM SystemExit(143), unless the caller handles them."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    raised: dict[BaseException, int] = {}
    timers: list[threading.Timer] = []

    def stop(number: int, frame: object) -> None:
        error = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
        raised[error] = number
        raise error

    def on_swallowed(event: Any) -> None:
        """Python swallows what is raised in a garbage-collector callback, and jax has one."""
        if event.exc_value not in raised:
            return previous_hook(event)
        again = threading.main_thread().ident, raised[event.exc_value]
        timers.append(threading.Timer(0.02, signal.pthread_kill, again))
        return timers[-1].start()

    # A shell starts its background jobs with SIGINT ignored; `kill -INT` should still stop a run.
    unhandled = (signal.SIG_DFL, signal.SIG_IGN, signal.default_int_handler)
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) in unhandled]
    previous_hook, sys.unraisablehook = sys.unraisablehook, on_swallowed
    previous = {number: signal.signal(number, stop) for number in numbers}
    outside = _inside.set(True)
    try:
        yield
    except Exception:
        if not raised:  # Else it is the stop in disguise, such as an interrupted import's error.
            raise
    finally:
        _inside.reset(outside)
        for timer in timers:
            timer.cancel()
        for number, handler in previous.items():
            signal.signal(number, handler)
        sys.unraisablehook = previous_hook
    if raised:
        raise next(iter(raised)) from None
