"""Ctrl-C and SIGTERM stop a run at once. The batch in flight is dropped, to be redone on resume."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def stoppable() -> Iterator[Callable[[], None]]:
    """SIGINT raises KeyboardInterrupt and SIGTERM SystemExit(143), unless the caller handles them.

    Python swallows an exception raised inside a garbage-collector callback, and jax has one. So
    this yields a check that raises it again.
    """
    received: list[BaseException] = []

    def check() -> None:
        if received:
            raise received[0]

    def stop(number: int, frame: object) -> None:
        received.append(
            KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
        )
        check()

    # A shell starts its background jobs with SIGINT ignored; `kill -INT` should still stop a run.
    unhandled = (signal.SIG_DFL, signal.SIG_IGN, signal.default_int_handler)
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) in unhandled]
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, stop) for number in numbers if is_main}
    try:
        yield check
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
