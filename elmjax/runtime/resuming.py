"""What kind of job a folder holds, even if it has to be restored first."""

from pathlib import Path

from elmjax.runtime.hosts import exchange
from elmjax.store import folder as files

KINDS = {files.TRAINING: "training", files.SWEEP: "sweep"}


def kind_in(folder: Path, mirror: str | None) -> str:
    """As this host sees it: training, sweep, or else run."""
    names = {name for name in KINDS if (folder / name).exists()}
    if mirror and not names:
        from elmjax.store.mirror import Mirror

        names = Mirror(mirror, folder).names()
    return next((kind for name, kind in KINDS.items() if name in names), "run")


def writers_kind(folder: Path, mirror: str | None) -> str:
    """The other hosts may not have the folder."""
    with exchange.together():
        return exchange.from_writer(lambda: kind_in(folder, mirror))
