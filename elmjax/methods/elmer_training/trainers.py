"""ELMER's two trainings. Each goes on from its checkpoint if it has one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elmjax.core import UsageError
from elmjax.lm.device_memory import reserving, size_of
from elmjax.lm.model import Model
from elmjax.lm.tensors import SAFETENSORS
from elmjax.lm.tree import Tokens
from elmjax.methods.elmer_training import metrics
from elmjax.methods.elmer_training.examples import SiblingGroup, preference_pairs
from elmjax.methods.elmer_training.settings import ElmerTraining
from elmjax.methods.elmer_training.task import TracedTask
from elmjax.mutate.elmer import Elmer
from elmjax.mutate.elmer_prompts import STRENGTHS, TrainedPrompts
from elmjax.mutate.local import LocalModel
from elmjax.runtime import room, training
from elmjax.runtime.hosts.sharing import SharedModel
from elmjax.runtime.sizes import bytes_of, shapes_of, state_bytes
from elmjax.store import folder as files
from elmjax.store.disk import Write
from elmjax.train.displacement import Bins
from elmjax.train.dpo import DpoTrainer, PreferenceGroup
from elmjax.train.learner import Learner
from elmjax.train.packing import Example
from elmjax.train.sft import SftTrainer
from elmjax.train.trainer import Trainer


def writes(folder: Path, start: Model | None, settings: ElmerTraining) -> Iterator[Write]:
    """The checkpoints and the models that are left. SFT and each round keep their last one."""
    mesh = settings.mesh
    model = start.transformer if start else shapes_of(settings.scratch, settings.dtype, mesh)
    if not start and not (folder / files.START).exists():
        yield Write(folder / files.START, bytes_of(model))
    if not (tuned := folder / files.SFT / SAFETENSORS).exists():
        yield from room.saves(folder / files.SFT, state_bytes(model, settings.sft))
    yield Write(tuned, bytes_of(model))
    size = state_bytes(model, settings.odpo)
    for number in range(min(settings.odpo.rounds, settings.odpo.parents)):
        if not _round_folder(folder / files.ODPO, number + 1).exists():
            yield from room.saves(_round_folder(folder / files.ODPO, number), size)
    yield Write(folder / SAFETENSORS, bytes_of(model))


def _round_folder(folder: Path, number: int) -> Path:
    return folder / f"round-{number + 1}"


@dataclass(frozen=True)
class ElmerTrainer:
    """It changes `model`."""

    model: Model
    task: TracedTask
    text: Mapping[str, str]  # By program: what the model mutates, its description or its code.
    settings: ElmerTraining
    progress: bool

    @property
    def operator(self) -> Elmer:
        model, in_words = SharedModel(LocalModel(self.model)), self.settings.output == "description"
        return Elmer(model, TrainedPrompts(), self.settings.elmer, self.task.describe, in_words)

    def sft(self, texts: Sequence[tuple[str, str]], folder: Path) -> dict[str, Any]:
        """The folder becomes the SFT model's."""
        model, settings, context = self.model, self.settings, self.model.transformer.shape.context
        pairs = [(model.encode(prompt), self._reply(reply)) for prompt, reply in texts]
        examples = [Example(p + r, len(p)) for p, r in pairs if len(p + r) <= context]
        if not examples:
            raise UsageError("no example fits the model's context")
        learner = Learner(model.transformer, settings.sft, settings.seed)
        trainer = SftTrainer(learner, examples, seed=settings.seed)
        folder.mkdir(exist_ok=True)
        self._train(trainer, folder, settings.sft.checkpoint_every)
        model.transformer = learner.model()
        model.export(folder)
        return {"steps": trainer.steps, "left_out": len(pairs) - len(examples)}

    def odpo(self, groups: Sequence[SiblingGroup], bins: Bins, folder: Path) -> dict[str, Any]:
        """The model as it is now is the reference. Each round has parents of its own."""
        odpo, seed, steps, pairs = self.settings.odpo, self.settings.seed, 0, 0
        learner = Learner(self.model.transformer, odpo, seed)
        reference = learner.network()
        for number in range(min(odpo.rounds, len(groups))):
            (place := _round_folder(folder, number)).mkdir(parents=True, exist_ok=True)
            with reserving(4 * size_of(learner.weights)):  # With the reference and two moments.
                some = self._with_own_children(groups[number :: odpo.rounds], place)
            preferences = [
                PreferenceGroup(
                    self.model.encode(prompt),
                    [(self._reply(pair.winner), self._reply(pair.loser)) for pair in own],
                    tuple(odpo.offset * pair.margin for pair in own),
                )
                for prompt, own in preference_pairs(some, self.text, bins).items()
            ]
            if preferences:
                trainer = DpoTrainer(
                    learner, preferences, reference=reference, beta=odpo.beta, seed=seed
                )
                self._train(trainer, place, odpo.checkpoint_every)
                self.model.transformer = learner.model()
                steps, pairs = steps + trainer.steps, pairs + sum(len(p.pairs) for p in preferences)
        if not pairs:
            raise UsageError("no parent has children of two strengths, so oDPO has no pairs")
        return {"steps": steps, "pairs": pairs}

    def _train(self, trainer: Trainer[Any], folder: Path, every: int) -> None:
        """Only now is it known how many checkpoints there will be."""
        room.require(lambda: training.saves_of(trainer, folder, every))
        training.train(trainer, folder, every, self.progress)

    def _with_own_children(
        self, groups: Sequence[SiblingGroup], folder: Path
    ) -> Sequence[SiblingGroup]:
        """Adds the model's own children, with the displacements that they really have."""
        if not (settings := self.settings).odpo.samples:
            return groups
        if not (path := folder / files.CHILDREN).exists():
            parents = [(parent, self.text[parent.program]) for parent, _ in groups]
            strengths, seed = STRENGTHS * settings.odpo.samples, f"{settings.seed} {folder.name}"
            made = metrics.sample_mutations(self.operator, self.task, parents, strengths, seed)
            files.write_lines(path, made)
        larger = [SiblingGroup(parent, dict(children)) for parent, children in groups]
        for child in files.read_lines(path, metrics.Mutation):
            if child.displacement is not None and child.displacement >= settings.chains.least:
                larger[child.parent].children[child.text] = child.displacement
        return larger

    def _reply(self, text: str) -> Tokens:
        """A model with no end token ends with a blank line."""
        ends = self.model.end_tokens[-1:]
        return (*self.model.tokenizer.encode_completion(text if ends else f"{text}\n"), *ends)
