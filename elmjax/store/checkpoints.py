"""Numbered Orbax checkpoints in a folder. Only the latest is kept."""

import re
import shutil
from pathlib import Path
from typing import Any

from elmjax.core import UsageError

OURS = re.compile(r"\d+(\.orbax-checkpoint-tmp.*)?")


class Checkpoints:
    """Orbax writes each under another name and then renames it, so a kill leaves no half of one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    @property
    def latest(self) -> int:
        """0 if there is none."""
        names = (path.name for path in self._folder.glob("*"))
        return max((int(name) for name in names if name.isdecimal()), default=0)

    def save(self, number: int, arrays: Any) -> None:
        from orbax.checkpoint import v1 as orbax  # It takes seconds to import.

        self._folder.mkdir(exist_ok=True)
        self._keep_only(self.latest)
        orbax.save(self._folder / str(number), arrays)
        self._keep_only(number)

    def load(self, like: Any) -> Any:
        """The latest, with the shapes and on the devices of `like`."""
        from orbax.checkpoint import v1 as orbax

        path = self._folder / str(self.latest)
        try:
            return orbax.load(path, like)
        except Exception as error:  # Orbax and TensorStore raise all kinds.
            reason = str(error).strip().partition("\n")[0][:300]
            raise UsageError(
                f"cannot read the checkpoint {path} ({reason}); delete it to train again without it"
            ) from None

    def _keep_only(self, number: int) -> None:
        for path in self._folder.iterdir():
            if OURS.fullmatch(path.name) and path.name != str(number):
                shutil.rmtree(path)
