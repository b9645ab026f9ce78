"""What surrounds every run, training and sweep: signals, the other hosts, and the mirror."""

import logging
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from elmjax.core import Unavailable, UsageError
from elmjax.runtime.hosts import copies, exchange
from elmjax.runtime.hosts.cluster import join_hosts
from elmjax.runtime.launch import Launch
from elmjax.runtime.signals import stoppable
from elmjax.store import folder as files

if TYPE_CHECKING:
    from elmjax.store.mirror import Mirror

log = logging.getLogger("elmjax")

Opened = TypeVar("Opened")
Watcher = Callable[[float, Mapping[str, float]], None]  # The share that is done, and the figures.


class Halted(Exception):
    """A watcher has ended a run early."""


@dataclass
class _Site:
    launch: Launch
    mirror: "Mirror | None" = None
    mirrored_at: float = -1e18
    saved: str = ""  # How far a stopped job had come.


_site: ContextVar[_Site | None] = ContextVar("site", default=None)
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def choose_folder(launch: Launch, stem: str) -> Path:
    if launch.out:
        return Path(launch.out).expanduser()
    if launch.resume:
        raise UsageError("--resume needs the folder's name: give --out too")
    return files.new_folder(stem)


@contextmanager
def job_context(
    folder: Path,
    launch: Launch,
    enter: Callable[[ExitStack], Opened],
    how: str | None = "",
    alone: bool = False,
) -> Iterator[tuple[Path, Opened]]:
    """Gives the folder that this host works in, and the result of `enter`.

    That runs on the writing host alone, where it makes or opens the folder, and holds it on the
    stack. `how` is the way to go on after a stop, if not the usual one; with None, nothing is said.
    A job that is `alone` looks for no other hosts. A job inside another, such as a stage of a
    pipeline, leaves all the rest to the outer one.
    """
    if _site.get():
        with ExitStack() as stack:
            yield folder, enter(stack)
        return pause(hurry=True)
    if not alone:
        join_hosts()
    site, outside, name = _Site(launch), _site.set(None), None
    try:
        with stoppable(), exchange.together(), ExitStack() as stack:
            name, opened = exchange.from_writer(lambda: _open(site, folder, enter, stack))
            _site.set(site)
            try:
                yield copies.of_folder(name), opened
            except BaseException:
                _update_mirror(site)
                raise
            if site.mirror:
                site.mirror.update()
    except (KeyboardInterrupt, SystemExit, Unavailable) as error:
        if name is None or how is None:
            raise
        said = f"Stopped{site.saved}. To go on: {how or _command(name, launch)}"
        if isinstance(error, Unavailable):
            raise Unavailable(f"{error}\n{said}") from None
        if exchange.writes():
            log.warning("%s", said)
        raise
    finally:
        _site.reset(outside)
    return None


def pause(done: float = 0, figures: Mapping[str, float] | None = None, hurry: bool = False) -> None:
    """Call it where the folder is whole. It is mirrored if that is due, and a job may stop here."""
    if site := _site.get():
        if hurry or time.monotonic() - site.mirrored_at >= site.launch.mirror_seconds:
            _update_mirror(site)
        exchange.barrier("a pause")
    if figures and (watcher := _watcher.get()):
        watcher(done, figures)


def note_saved(words: str) -> None:
    """For the message of a stop."""
    if site := _site.get():
        site.saved = f" with {words} saved"


@contextmanager
def watched(watcher: Watcher | None) -> Iterator[None]:
    """It is called after each batch of a run, and may end it by raising `Halted`."""
    outside = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(outside)


def _open(
    site: _Site, folder: Path, enter: Callable[[ExitStack], Opened], stack: ExitStack
) -> tuple[Path, Opened]:
    if site.launch.mirror:
        from elmjax.store.mirror import Mirror

        site.mirror = Mirror(site.launch.mirror, folder)
        site.mirror.attach(restore=site.launch.resume)
    return folder, enter(stack)


def _update_mirror(site: _Site) -> None:
    """A failure must not end the job, nor hide another error."""
    if site.mirror:
        try:
            site.mirror.update()
        except UsageError as error:
            log.warning("The mirror is falling behind: %s", error)
        site.mirrored_at = time.monotonic()


def _command(folder: Path, launch: Launch) -> str:
    mirror = ["--mirror", launch.mirror] if launch.mirror else []
    return shlex.join(["elmjax", "resume", str(folder), *mirror])
