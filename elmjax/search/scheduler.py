"""Runs jobs on a few threads, in the order in which they came unless one is waited for."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


class Scheduler:
    """Unlike an executor's, its threads are daemons, so that Ctrl-C waits for no reply.

    While `may_start` is false, or once a job has failed, only a job that is waited for starts.
    """

    def __init__(self, slots: int, may_start: Callable[[], bool] = lambda: True) -> None:
        self._free, self._may_start = slots, may_start
        self._waiting: dict[Future[Any], Callable[[], Any]] = {}
        self._urgent: Future[Any] | None = None
        self._has_failed, self._lock = False, threading.Lock()

    def submit(self, job: Callable[[], Result]) -> Future[Result]:
        with self._lock:
            self._waiting[future := Future[Result]()] = job
            self._start_more()
        return future

    def result(self, future: Future[Result]) -> Result:
        with self._lock:
            self._urgent = future
            self._start_more()
        return future.result()

    def recover(self) -> None:
        """Let jobs start again after a failure."""
        with self._lock:
            self._has_failed = False
            self._start_more()

    def drop(self, future: Future[Any]) -> None:
        """If it has not started, it never will."""
        with self._lock:
            self._waiting.pop(future, None)

    def close(self) -> None:
        with self._lock:
            self._waiting.clear()
            self._has_failed = True

    def _start_more(self) -> None:
        while self._free and self._waiting:
            if self._urgent in self._waiting:
                future = self._urgent
            elif not self._has_failed and self._may_start():
                future = next(iter(self._waiting))
            else:
                return
            assert future
            self._free -= 1
            future.set_running_or_notify_cancel()
            job = self._waiting.pop(future)
            threading.Thread(target=self._run, args=(future, job), daemon=True).start()

    def _run(self, future: Future[Any], job: Callable[[], Any]) -> None:
        result = failure = None
        try:
            result = job()
        except BaseException as error:
            failure = error
        with self._lock:  # The next job starts before anyone hears of this one's end.
            self._free, self._has_failed = self._free + 1, self._has_failed or bool(failure)
            self._start_more()
        future.set_exception(failure) if failure else future.set_result(result)
