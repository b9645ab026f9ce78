"""ELMER's two trainings. Each changes the model, and goes on from its checkpoint if it has one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from elmjax.core import UsageError
from elmjax.lm.model import Model
from elmjax.lm.tree import Tokens
from elmjax.methods.elmer_training import metrics
from elmjax.methods.elmer_training.examples import SiblingGroup, preference_pairs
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


def train_sft(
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
    trainer = SftTrainer.from_learner(learner, examples, settings.seed)
    folder.mkdir(exist_ok=True)
    training.train(trainer, folder, settings.sft.checkpoint_every, progress)
    model.transformer = learner.model()
    model.export(folder)
    return {"steps": trainer.steps, "left_out": len(pairs) - len(examples)}


def train_odpo(
    model: Model,
    groups: Sequence[SiblingGroup],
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
    for number in range(min(odpo.rounds, len(groups))):
        (place := folder / f"round-{number + 1}").mkdir(parents=True, exist_ok=True)
        some = _with_own_children(groups[number :: odpo.rounds], elmer, task, text, settings, place)
        preferences = [
            PreferenceGroup(
                model.encode(prompt),
                [(_reply(model, pair.winner), _reply(model, pair.loser)) for pair in own],
                tuple(odpo.offset * pair.margin for pair in own),
            )
            for prompt, own in preference_pairs(some, text, bins).items()
        ]
        if preferences:
            latest, learner.weights = learner.weights, reference
            trainer = DpoTrainer.from_learner(
                learner, preferences, DpoSettings("reverse", odpo.beta), settings.seed
            )
            learner.weights = latest
            training.train(trainer, place, odpo.checkpoint_every, progress)
            model.transformer = learner.model()
            steps, pairs = steps + trainer.steps, pairs + sum(len(c.pairs) for c in preferences)
    if not pairs:
        raise UsageError("no parent has children of two strengths, so oDPO has no pairs")
    return {"steps": steps, "pairs": pairs}


def _with_own_children(
    groups: Sequence[SiblingGroup],
    elmer: Elmer,
    task: TracedTask,
    text: Mapping[str, str],
    settings: ElmerTraining,
    folder: Path,
) -> Sequence[SiblingGroup]:
    """Adds the model's own children, with the displacements that they really have."""
    if not settings.odpo.samples:
        return groups
    if not (path := folder / files.CHILDREN).exists():
        parents = [(parent, text[parent.program]) for parent, _ in groups]
        strengths, seed = STRENGTHS * settings.odpo.samples, f"{settings.seed} {folder.name}"
        files.write_lines(path, metrics.sample_mutations(elmer, task, parents, strengths, seed))
    larger = [SiblingGroup(parent, dict(children)) for parent, children in groups]
    for mutation in files.read_lines(path, metrics.Mutation):
        if mutation.displacement is not None and mutation.displacement >= settings.chains.least:
            larger[mutation.parent].children[mutation.text] = mutation.displacement
    return larger


def _reply(model: Model, text: str) -> Tokens:
    """A model with no end token ends with a blank line."""
    if model.end_tokens:
        return (*model.tokenizer.encode_completion(text), model.end_tokens[-1])
    return model.tokenizer.encode_completion(f"{text}\n")
