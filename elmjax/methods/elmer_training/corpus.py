"""The chains of a training and their descriptions, each made once and kept in its folder."""

import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from elmjax.core import UsageError
from elmjax.lm.calls import model_and_url
from elmjax.methods.elmer_training.settings import ElmerTraining
from elmjax.methods.elmer_training.task import TracedTask
from elmjax.mutate.elmer import Elmer
from elmjax.mutate.elmer_prompts import InstructionPrompts
from elmjax.runs import servers
from elmjax.runs.settings import Settings, read_settings
from elmjax.runtime.hosts.sharing import SharedModel
from elmjax.store import folder as files
from elmjax.train.chains import Chain, degrade

log = logging.getLogger("elmjax")

AT_ONCE = 512  # Descriptions asked for between saves.


def chains_in(folder: Path, task: TracedTask, settings: ElmerTraining) -> list[Chain]:
    if not (path := folder / files.CHAINS).exists():
        files.write_lines(path, list(degrade(task, settings.chains, settings.seed)))
    return files.read_lines(path, Chain)


def describer_of(settings: ElmerTraining) -> Settings | None:
    """The settings of a run that would use that model."""
    if not settings.describer:
        return None
    model, url = model_and_url(settings.describer)
    if not (model and url):
        raise UsageError("describer is a model and its server: NAME@http://localhost:8000/v1")
    remote = read_settings({"server": url, "model": model, "mutator": "elmer"})
    servers.check(remote)
    return remote


def descriptions_in(
    folder: Path, task: TracedTask, chains: Sequence[Chain], settings: ElmerTraining
) -> dict[str, str]:
    """By program. A reply that is of no use is kept as empty, and the rule stands in for it."""
    programs = list(dict.fromkeys(link.program for chain in chains for link in chain))
    told = [""] * len(programs)
    if remote := describer_of(settings):
        path = folder / files.DESCRIPTIONS
        told = files.read_lines(path, str) if path.exists() else []
        with closing(servers.connect(remote)) as server:
            prompts = InstructionPrompts(task, server.chats)
            elmer = Elmer(SharedModel(server), prompts, settings.elmer, task.describe)
            while rest := programs[len(told) : len(told) + AT_ONCE]:
                told += ["" if reply.error else reply.text for reply in elmer.translate(rest)]
                files.write_lines(path, told)
        if unusable := told.count(""):
            log.warning(
                "%d of %d descriptions were of no use, and are by rule.", unusable, len(told)
            )
    return {p: text or task.describe(p) for p, text in zip(programs, told, strict=True)}
