"""Flags, generated from the settings."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any

import tyro

from elmjax.core import UsageError
from elmjax.runs.settings import Settings
from elmjax.runtime.hosts.cluster import Hosts


@dataclass(frozen=True)
class WithConfig:
    config: Path | None = None
    """A YAML file of settings. Flags beat it."""
    dry_run: Annotated[bool, tyro.conf.FlagCreatePairsOff] = False
    """Trace every step at full size, with no weights, and print the memory that a device needs."""
    hosts: Hosts = field(default_factory=Hosts)


@dataclass(frozen=True)
class Flags(WithConfig, Settings):
    preset: str | None = None
    """funsearch-cpu, evotune-cpu or evotune-paper. The file and the flags beat it."""


def given_flags(
    arguments: list[str], prog: str, description: str, kind: Any = Flags, always: Sequence[str] = ()
) -> dict[str, Any]:
    """Just the settings that the arguments name, so that a flag's default never beats the file."""
    values = asdict(tyro.cli(kind, args=arguments, prog=prog, description=description))
    given: dict[str, Any] = {name: values[name] for name in always}
    for argument in arguments:
        if argument.startswith("--"):
            *groups, name = argument[2:].partition("=")[0].replace("-", "_").split(".")
            name, source, target = name.removeprefix("no_"), values, given  # --sandbox.no-reuse
            for group in groups:
                source, target = source[group], target.setdefault(group, {})
            if name in source:
                if name in target and isinstance(source[name], dict):  # Only the last would count.
                    raise UsageError(f"give {argument} once, with all of its entries after it")
                target[name] = source[name]
    return given
