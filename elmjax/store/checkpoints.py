"""Numbered Orbax checkpoints in a folder. Only the latest is kept."""

import logging
import re
import shutil
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from elmjax.core import Unavailable, UsageError

CHECKPOINT_NAME = re.compile(r"\d+(\.orbax-checkpoint-tmp.*)?")


class Checkpoints:
    """Orbax writes each under another name and then renames it, so a kill leaves no half of one.

    Hosts may share no disk. So arrays that span them are gathered, and the first host writes them;
    the others note just the number. They read only what was there when their copy was made.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    @property
    def latest(self) -> int:
        """0 if there is none."""
        names = (path.name for path in self._folder.glob("*"))
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def save(self, number: int, arrays: Any) -> None:
        self._folder.mkdir(exist_ok=True)
        self._keep_only(before := self.latest)
        (orbax_log := logging.getLogger("absl")).addFilter(_is_no_traceback)
        try:
            _write(path := self._folder / str(number), arrays)
        except (OSError, ValueError) as error:  # TensorStore raises the latter for a full disk.
            if not (isinstance(error, OSError) or "os_error_code" in str(error)):
                raise
            self._keep_only(before)
            reason = str(error).partition("\n")[0].rpartition(": ")[2]
            raise Unavailable(f"cannot write the checkpoint {path}: {reason}") from None
        finally:
            orbax_log.removeFilter(_is_no_traceback)
        self._keep_only(number)

    def load(self, like: Any) -> Any:
        """The latest, with the shapes and on the devices of `like`, however many wrote it."""
        import jax
        import numpy as np
        from orbax.checkpoint import v1 as orbax

        from elmjax.lm.mesh import place

        path, spans_hosts = self._folder / str(self.latest), jax.process_count() > 1
        wanted = jax.tree.map(lambda a: np.empty(a.shape, a.dtype), like) if spans_hosts else like
        context, host = orbax.Context(), jax.process_index()
        context.multiprocessing.primary_host = host
        context.multiprocessing.active_processes = {host}
        try:
            with _one_error_only(), context:
                found = orbax.load(path, wanted)
        except Exception as error:  # Orbax and TensorStore raise all kinds.
            reason = str(error).strip().partition("\n")[0][:300]
            raise UsageError(
                f"cannot read the checkpoint {path} ({reason}); delete it to train again without it"
            ) from None
        if spans_hosts:
            return jax.tree.map(lambda a, b: place(a, b.sharding), found, like)
        return found

    def _keep_only(self, number: int) -> None:
        for path in self._folder.iterdir():
            if CHECKPOINT_NAME.fullmatch(path.name) and path.name != str(number):
                shutil.rmtree(path)


def _is_no_traceback(record: logging.LogRecord) -> bool:
    """Each of Orbax's threads logs the error that is then raised."""
    return not record.exc_info


@contextmanager
def _one_error_only() -> Iterator[None]:
    """Orbax raises the first read's error, and abandons the other reads. Each of them then prints
    a traceback, at any later time, so after a failure these filters stay."""
    hook, log = sys.unraisablehook, logging.getLogger("asyncio")
    sys.unraisablehook = lambda late: _ends_an_abandoned_read(late.exc_value) or hook(late)
    log.addFilter(_is_no_abandoned_read)
    warnings.filterwarnings("ignore", "coroutine '_read_array_index_and_device_put' was never")
    yield
    log.removeFilter(_is_no_abandoned_read)
    sys.unraisablehook = hook


def _ends_an_abandoned_read(error: BaseException | None) -> bool:
    closed = error is not None and isinstance(error.__cause__, GeneratorExit)
    return str(error) == "Event loop is closed" or (closed and "TensorStore" in str(error))


def _is_no_abandoned_read(record: logging.LogRecord) -> bool:
    return not re.search(r"never retrieved\n.*(/orbax/|OCDBT)", record.getMessage())


def _write(path: Path, arrays: Any) -> None:
    import jax

    from elmjax.lm.mesh import fetch

    if jax.process_count() == 1:
        from orbax.checkpoint import v1 as orbax  # It takes seconds to import.

        orbax.save(path, arrays)
    elif jax.process_index() == 0:
        _save_alone(path, jax.tree.map(fetch, arrays))
    else:
        for array in jax.tree.leaves(arrays):
            fetch(array)
        path.mkdir()


def _save_alone(path: Path, arrays: Any) -> None:
    """Orbax's v1 would have every host write to one path. It reads what this older API writes."""
    import orbax.checkpoint as orbax

    alone = {"multiprocessing_options": orbax.options.MultiprocessingOptions(0, {0})}
    with orbax.Checkpointer(orbax.PyTreeCheckpointHandler(**alone), **alone) as checkpointer:
        checkpointer.save(path, arrays)
