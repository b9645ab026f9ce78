"""ELMER's two trainings. Each changes the model, and goes on from its checkpoint if it has one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from elmjax.core import Traced, UsageError
from elmjax.lm.model import Model
from elmjax.lm.tree import Tokens
from elmjax.methods import training
from elmjax.methods.elmer import probes
from elmjax.methods.elmer.lessons import Choice, Family
from elmjax.methods.elmer.settings import ElmerTraining
from elmjax.mutate.elmer import Elmer
from elmjax.mutate.elmer_prompts import STRENGTHS
from elmjax.store import folder as files
from elmjax.train.learner import Learner
from elmjax.train.packing import Example
from elmjax.train.preference import Contest, Preferences
from elmjax.train.settings import DpoSettings
from elmjax.train.supervised import Course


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
    course = Course(learner, examples, settings.seed)
    folder.mkdir(exist_ok=True)
    training.follow(course, folder, settings.sft.checkpoint_every, progress)
    model.transformer = learner.model()
    model.export(folder)
    return {"steps": course.steps, "left_out": len(pairs) - len(examples)}


def enlarge(
    families: Sequence[Family],
    elmer: Elmer,
    task: Traced,
    text: Mapping[str, str],
    settings: ElmerTraining,
    folder: Path,
) -> list[Family]:
    """Adds the SFT model's own children, with the displacements that they really have."""
    if not settings.odpo.samples:
        return list(families)
    if not (path := folder / files.CHILDREN).exists():
        parents = [(parent, text[parent.program]) for parent, _ in families]
        strengths = STRENGTHS * settings.odpo.samples
        files.write_lines(path, probes.trials(elmer, task, parents, strengths, settings.seed + 1))
    larger = [Family(parent, dict(children)) for parent, children in families]
    for trial in files.read_lines(path, probes.Trial):
        if trial.displacement is not None and trial.displacement >= settings.chains.least:
            larger[trial.parent].children[trial.text] = trial.displacement
    return larger


def prefer(
    model: Model,
    choices: Mapping[str, Sequence[Choice]],
    examples: Any,
    settings: ElmerTraining,
    folder: Path,
    progress: bool,
) -> dict[str, Any]:
    if not choices:
        raise UsageError("no parent has children of two strengths, so oDPO has no pairs")
    odpo = settings.odpo
    contests = [
        Contest(
            model.encode(prompt),
            [(_reply(model, choice.winner), _reply(model, choice.loser)) for choice in own],
            tuple(odpo.offset * choice.margin for choice in own),
        )
        for prompt, own in choices.items()
    ]
    learner = Learner(model.transformer, odpo, settings.seed)
    course = Preferences(learner, contests, DpoSettings("reverse", odpo.beta), settings.seed)
    training.follow(course, folder, odpo.checkpoint_every, progress)
    model.transformer = learner.model()
    return {"steps": course.steps, "pairs": sum(map(len, choices.values()))}


def _reply(model: Model, text: str) -> Tokens:
    """A model with no end token ends with a blank line."""
    if model.end_tokens:
        return (*model.codec.encode_reply(text), model.end_tokens[-1])
    return model.codec.encode_reply(f"{text}\n")
