"""Flags, generated from the settings."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tyro

from elmjax.core import UsageError
from elmjax.methods.settings import Settings


@dataclass(frozen=True)
class Flags(Settings):
    config: Path | None = None
    """A YAML file of settings. Flags beat it."""


def given_flags(
    arguments: list[str], prog: str, description: str, kind: Any = Flags, always: Sequence[str] = ()
) -> dict[str, Any]:
    """Just the settings that the arguments name, so that a flag's default never beats the file."""
    values = asdict(tyro.cli(kind, args=arguments, prog=prog, description=description))
    given: dict[str, Any] = {name: values[name] for name in always}
    for argument in arguments:
        if argument.startswith("--"):
            group, _, name = argument[2:].partition("=")[0].replace("-", "_").rpartition(".")
            name = name.removeprefix("no_")  # As in --sandbox.no-reuse
            source = values.get(group, values)
            if name in source:
                target = given.setdefault(group, {}) if group else given
                if name in target and isinstance(source[name], dict):  # Only the last would count.
                    raise UsageError(f"give {argument} once, with all of its entries after it")
                target[name] = source[name]
    return given
