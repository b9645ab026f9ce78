"""`train elmer`: chains, then SFT on three tasks, then oDPO; and the tests of both models."""

import time
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

from elmjax import config as configuration
from elmjax.core import PathLike, UsageError
from elmjax.methods.elmer_training import corpus
from elmjax.methods.elmer_training import examples as lessons
from elmjax.methods.elmer_training.settings import ElmerTraining
from elmjax.methods.elmer_training.task import TracedTask
from elmjax.mutate.elmer import Elmer
from elmjax.mutate.elmer_prompts import STRENGTHS, TrainedPrompts
from elmjax.runs import built_in
from elmjax.runtime import models, training
from elmjax.runtime.hosts import exchange
from elmjax.runtime.hosts.sharing import SharedModel
from elmjax.store import folder as files
from elmjax.train.displacement import Bins

if TYPE_CHECKING:
    from elmjax.lm.model import Model

# Defaults by the kind of model.
NEW = {
    "sft": {"learning_rate": 5e-3, "accumulate": 2, "checkpoint_every": 1000},
    "odpo": {"learning_rate": 1e-3},
}
PRETRAINED = {"odpo": {"learning_rate": 2e-5}}


def train_elmer(
    preset: str | None = None,
    *,
    config: PathLike | None = None,
    progress: bool = True,
    **settings: Any,
) -> Path:
    """Train a model for `evolve(method="elmer")`, in a new folder, which then loads as that model.

    The keywords are the settings, with groups as dicts. They beat the YAML file `config`, which
    beats the preset, and that the defaults.
    """
    given = choose(preset, configuration.read_config(config), settings)
    return training.begin("elmer", given, progress)


def choose(preset: str | None, *layers: configuration.Layer) -> ElmerTraining:
    own = configuration.merge_into(ElmerTraining(), *layers)
    layers = (configuration.read_preset(preset, __file__), *layers)
    pretrained = configuration.merge_into(ElmerTraining(), *layers).model
    given = configuration.merge_into(ElmerTraining(), PRETRAINED if pretrained else NEW, *layers)
    if own.data:  # It beats a preset's market.
        market = replace(given.trading, market=own.trading.market)
        given = replace(given, data=str(Path(own.data).expanduser().resolve()), trading=market)
    if given.odpo.parents and not given.grounded:
        raise UsageError("oDPO needs grounded strengths; without them, set odpo.parents to 0")
    given.scratch.check()
    corpus.describer_of(given)
    return replace(given, model=given.model and models.lasting_name(given.model))


def advance(folder: Path, manifest: files.Training, progress: bool) -> dict[str, Any]:
    settings = configuration.merge_into(ElmerTraining(), manifest.settings)
    task = built_in.trading_task(settings.trading, settings.data)
    if manifest.task_checksum not in (None, task.checksum):
        raise UsageError("cannot resume: the bars are not those that training began with")
    exchange.require_same("file of bars", task.checksum)
    notes = {"output": settings.output, "trained_until": task.dates["trained_until"]}
    manifest = replace(manifest, task_checksum=task.checksum)
    return teach(folder, manifest, task, settings, notes, progress)


def teach(
    folder: Path,
    manifest: files.Training,
    task: TracedTask,
    settings: ElmerTraining,
    notes: dict[str, Any],
    progress: bool,
) -> dict[str, Any]:
    """Nothing here knows of trading."""
    from elmjax.methods.elmer_training import metrics, trainers
    from elmjax.report.progress import say

    started, rng = time.perf_counter(), Random(f"lessons {settings.seed}")
    model = models.open_model(settings.model, settings) if settings.model else None
    say(f"Making {settings.chains.count:,} chains.", progress)
    chains = corpus.chains_in(folder, task, settings)
    training.settle(folder, manifest, settings, model.checksum if model else None)
    descriptions = corpus.descriptions_in(folder, task, chains, settings)
    text = descriptions if settings.output == "description" else {p: p for p in descriptions}
    learned, unseen = lessons.hold_out(chains, settings.held_out)
    known = {link.program: descriptions[link.program] for chain in learned for link in chain}
    families = lessons.families(learned, text, settings.chains.least)
    bins = Bins.of([d for family in families for d in family.children.values()], len(STRENGTHS))

    count, labels = round(settings.mix[0] * len(known)) or 1, bins if settings.grounded else None
    examples = lessons.mutations(families, text, labels, count, rng)
    examples += lessons.conversions(known, *settings.mix[1:], rng)
    texts = [prompt + reply for prompt, reply in examples]
    model = model or models.starting_model(folder, settings, texts, task.token_pattern)
    model.notes = {"elmer": notes | {"edges": bins.edges}}
    tests = Random(0).sample(unseen, min(settings.tests, len(unseen)))

    def test() -> dict[str, Any]:
        elmer = operator_of(model, task, settings)
        found = metrics.sample_mutations(
            elmer, task, [(p, text[p.program]) for p in tests], STRENGTHS, 0
        )
        compiler = metrics.conversion(elmer, task, [(p, descriptions[p.program]) for p in tests])
        return {"compiler": compiler, "calibration": metrics.calibration(found)}

    say(f"SFT on {len(examples):,} examples.", progress)
    summary: dict[str, Any] = {
        "chains": len(chains),
        "examples": len(examples),
        "edges": bins.edges,
    }
    taken = trainers.supervise(model, examples, settings, folder / files.SFT, progress)
    summary["sft"] = taken | test()
    if settings.odpo.parents:
        chosen = rng.sample(families, min(settings.odpo.parents, len(families)))
        say(f"oDPO on the children of {len(chosen):,} parents.", progress)
        elmer, place = operator_of(model, task, settings), folder / files.ODPO
        taken = trainers.prefer(model, chosen, elmer, task, text, bins, settings, place, progress)
        summary["odpo"] = taken | test()
    model.export(folder)
    return summary | {"seconds": round(time.perf_counter() - started, 1)}


def operator_of(model: "Model", task: TracedTask, settings: ElmerTraining) -> Elmer:
    from elmjax.mutate.local import LocalModel

    in_words = settings.output == "description"
    return Elmer(
        SharedModel(LocalModel(model)), TrainedPrompts(), settings.elmer, task.describe, in_words
    )
