"""Checkpoints a training now and then, and also when it is stopped."""

import logging
from pathlib import Path
from typing import Any

from elmjax.runtime import job, signals
from elmjax.runtime.hosts import exchange
from elmjax.store import folder as files
from elmjax.store.checkpoints import Checkpoints

log = logging.getLogger("elmjax")


class Checkpointer:
    """It holds the state after the last whole step, which costs nothing: arrays never change."""

    def __init__(self, folder: Path) -> None:
        self._checkpoints = Checkpoints(folder / files.CHECKPOINTS, job.current_mirror())
        self._held: tuple[int, Any] = self._checkpoints.latest, None

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind not in (KeyboardInterrupt, SystemExit):
            return
        if exchange.are_in_step():
            self.save()
        elif self.step > (saved := self._checkpoints.latest):
            log.warning("The hosts could not stop together. Steps after %d are not saved.", saved)

    @property
    def step(self) -> int:
        return self._held[0]

    @property
    def state(self) -> Any:
        return self._held[1]

    def restored(self, fresh: Any) -> Any:
        """The state to go on from."""
        self._held = self.step, self._checkpoints.load(fresh) if self.step else fresh
        return self.state

    def reach(self, step: int, state: Any, save: bool) -> None:
        self._held = step, state
        if save:
            self.save()
        job.pause()

    def save(self) -> None:
        if self.step > self._checkpoints.latest:
            with signals.postponed():  # Orbax's threads would go on writing.
                self._checkpoints.save(*self._held)
