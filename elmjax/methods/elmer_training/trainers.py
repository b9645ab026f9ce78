"""ELMER's two trainings. Each changes the model, and goes on from its checkpoint if it has one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from elmjax.core import UsageError
from elmjax.lm.model import Model
from elmjax.lm.tree import Tokens
from elmjax.methods.elmer_training import metrics
from elmjax.methods.elmer_training.examples import Family, choices
from elmjax.methods.elmer_training.settings import ElmerTraining
from elmjax.methods.elmer_training.task import TracedTask
from elmjax.mutate.elmer import Elmer
from elmjax.mutate.elmer_prompts import STRENGTHS
from elmjax.runtime import training
from elmjax.store import folder as files
from elmjax.train.displacement import Bins
from elmjax.train.dpo import DpoTrainer, PreferenceGroup
from elmjax.train.learner import Learner
from elmjax.train.packing import Example
from elmjax.train.settings import DpoSettings
from elmjax.train.sft import SftTrainer


def supervise(
    model: Model,
    texts: Sequence[tuple[str, str]],
    settings: ElmerTraining,
    folder: Path,
    progress: bool,
) -> dict[str, Any]:
    """The folder becomes the SFT model's."""
    context = model.transformer.shape.context
    pairs = [(model.encode(prompt), _reply(model, reply)) for prompt, reply in texts]
    examples = [Example(p + r, len(p)) for p, r in pairs if len(p + r) <= context]
    if not examples:
        raise UsageError("no example fits the model's context")
    learner = Learner(model.transformer, settings.sft, settings.seed)
    course = SftTrainer(learner, examples, settings.seed)
    folder.mkdir(exist_ok=True)
    training.follow(course, folder, settings.sft.checkpoint_every, progress)
    model.transformer = learner.model()
    model.export(folder)
    return {"steps": course.steps, "left_out": len(pairs) - len(examples)}


def prefer(
    model: Model,
    families: Sequence[Family],
    elmer: Elmer,
    task: TracedTask,
    text: Mapping[str, str],
    bins: Bins,
    settings: ElmerTraining,
    folder: Path,
    progress: bool,
) -> dict[str, Any]:
    """oDPO, with the model as it is now for its reference. Each round has parents of its own."""
    odpo, steps, pairs = settings.odpo, 0, 0
    learner = Learner(model.transformer, odpo, settings.seed)
    reference = learner.weights
    for number in range(min(odpo.rounds, len(families))):
        (place := folder / f"round-{number + 1}").mkdir(parents=True, exist_ok=True)
        some = _enlarged(families[number :: odpo.rounds], elmer, task, text, settings, place)
        contests = [
            PreferenceGroup(
                model.encode(prompt),
                [(_reply(model, choice.winner), _reply(model, choice.loser)) for choice in own],
                tuple(odpo.offset * choice.margin for choice in own),
            )
            for prompt, own in choices(some, text, bins).items()
        ]
        if contests:
            latest, learner.weights = learner.weights, reference
            course = DpoTrainer(learner, contests, DpoSettings("reverse", odpo.beta), settings.seed)
            learner.weights = latest
            training.follow(course, place, odpo.checkpoint_every, progress)
            model.transformer = learner.model()
            steps, pairs = steps + course.steps, pairs + sum(len(c.pairs) for c in contests)
    if not pairs:
        raise UsageError("no parent has children of two strengths, so oDPO has no pairs")
    return {"steps": steps, "pairs": pairs}


def _enlarged(
    families: Sequence[Family],
    elmer: Elmer,
    task: TracedTask,
    text: Mapping[str, str],
    settings: ElmerTraining,
    folder: Path,
) -> Sequence[Family]:
    """Adds the model's own children, with the displacements that they really have."""
    if not settings.odpo.samples:
        return families
    if not (path := folder / files.CHILDREN).exists():
        parents = [(parent, text[parent.program]) for parent, _ in families]
        strengths, seed = STRENGTHS * settings.odpo.samples, f"{settings.seed} {folder.name}"
        files.write_lines(path, metrics.sample_mutations(elmer, task, parents, strengths, seed))
    larger = [Family(parent, dict(children)) for parent, children in families]
    for trial in files.read_lines(path, metrics.Mutation):
        if trial.displacement is not None and trial.displacement >= settings.chains.least:
            larger[trial.parent].children[trial.text] = trial.displacement
    return larger


def _reply(model: Model, text: str) -> Tokens:
    """A model with no end token ends with a blank line."""
    if model.end_tokens:
        return (*model.tokenizer.encode_completion(text), model.end_tokens[-1])
    return model.tokenizer.encode_completion(f"{text}\n")
