"""ELMER's trainings. Each goes on from its checkpoint if it has one."""

import logging
from collections import defaultdict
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
from elmjax.methods.elmer_training.examples import (
    PROMPTS,
    SiblingGroup,
    preference_pairs,
    strength_reward,
)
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
from elmjax.train.grpo import Group, GrpoTrainer
from elmjax.train.learner import Learner
from elmjax.train.packing import Example
from elmjax.train.sft import SftTrainer
from elmjax.train.trainer import Trainer

log = logging.getLogger("elmjax")


def writes(folder: Path, start: Model | None, settings: ElmerTraining) -> Iterator[Write]:
    """The checkpoints and the models that are left. SFT and each round keep their last one."""
    mesh = settings.mesh
    model = start.transformer if start else shapes_of(settings.scratch, settings.dtype, mesh)
    if not start and not (folder / files.START).exists():
        yield Write(folder / files.START, bytes_of(model))
    if not (tuned := folder / files.SFT / SAFETENSORS).exists():
        yield from room.saves(folder / files.SFT, state_bytes(model, settings.sft))
    yield Write(tuned, bytes_of(model))
    for name, step in ((files.ODPO, settings.odpo), (files.GRPO, settings.grpo)):
        size = state_bytes(model, step)
        for number in range(min(step.rounds, step.parents)):
            if not _round_folder(folder / name, number + 1).exists():
                yield from room.saves(_round_folder(folder / name, number), size)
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
        model, settings = self.model, self.settings
        if not (examples := self._examples(texts)):
            raise UsageError("no example fits the model's context")
        learner = Learner(model.transformer, settings.sft, settings.seed)
        trainer = SftTrainer(learner, examples, seed=settings.seed)
        folder.mkdir(exist_ok=True)
        self._train(trainer, folder, settings.sft.checkpoint_every)
        model.transformer = learner.model()
        model.export(folder)
        return {"steps": trainer.steps, "left_out": len(texts) - len(examples)}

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

    def grpo(
        self,
        groups: Sequence[SiblingGroup],
        bins: Bins,
        conversions: Sequence[tuple[str, str]],
        folder: Path,
    ) -> dict[str, Any]:
        """Rounds as for `odpo`. Each ends on its part of the `conversions`, lest those be lost."""
        grpo, seed, steps = self.settings.grpo, self.settings.seed, 0
        learner = Learner(self.model.transformer, grpo, seed)
        reference = learner.network()
        for number in range(min(grpo.rounds, len(groups))):
            (place := _round_folder(folder, number)).mkdir(parents=True, exist_ok=True)
            some, draw = groups[number :: grpo.rounds], f"{files.GRPO} {seed} {number}"
            with reserving(4 * size_of(learner.weights)):
                children = self._own_children(some, grpo.samples, draw, place)
            if compared := self._compared(some, children, bins):
                trainer = GrpoTrainer(
                    learner, compared, reference=reference, kl_cost=grpo.kl_cost, seed=seed
                )
                self._train(trainer, place, grpo.checkpoint_every)
                steps += trainer.steps
            if rehearsed := self._examples(conversions[number :: grpo.rounds]):
                list(SftTrainer(learner, rehearsed, seed=seed).run())
            self.model.transformer = learner.model()
        if not steps:
            log.warning("No child did better than its siblings, so GRPO had nothing to learn.")
        return {"steps": steps}

    def _compared(
        self, groups: Sequence[SiblingGroup], children: Sequence[metrics.Mutation], bins: Bins
    ) -> list[Group]:
        """The children of each prompt, unless they all did the same."""
        by_prompt: dict[str, Group] = defaultdict(lambda: Group([], []))
        least = self.settings.chains.least
        for child in children:
            parent = groups[child.parent].parent
            asked = PROMPTS.mutate(self.text[parent.program], parent.feedback, child.strength)
            for example in self._examples([(asked, child.text)]):
                reward = strength_reward(child.strength, child.displacement, bins, least)
                by_prompt[asked].examples.append(example)
                by_prompt[asked].rewards.append(reward)
        return [group for group in by_prompt.values() if len(set(group.rewards)) > 1]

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
        seed = f"{settings.seed} {folder.name}"
        larger = [SiblingGroup(parent, dict(children)) for parent, children in groups]
        for child in self._own_children(groups, settings.odpo.samples, seed, folder):
            if child.displacement is not None and child.displacement >= settings.chains.least:
                larger[child.parent].children[child.text] = child.displacement
        return larger

    def _own_children(
        self, groups: Sequence[SiblingGroup], samples: int, seed: str, folder: Path
    ) -> list[metrics.Mutation]:
        """So many for each parent and strength. They are made once, and kept in the folder."""
        if not (path := folder / files.CHILDREN).exists():
            parents = [(parent, self.text[parent.program]) for parent, _ in groups]
            given = self.operator, self.task, parents, STRENGTHS * samples, seed
            files.write_lines(path, metrics.sample_mutations(*given))
        return files.read_lines(path, metrics.Mutation)

    def _examples(self, texts: Sequence[tuple[str, str]]) -> list[Example]:
        """Of the prompts and replies that fit the context."""
        context = self.model.transformer.shape.context
        pairs = ((self.model.encode(prompt), self._reply(reply)) for prompt, reply in texts)
        return [Example(p + r, len(p)) for p, r in pairs if len(p + r) <= context]

    def _reply(self, text: str) -> Tokens:
        """A model with no end token ends with a blank line."""
        ends = self.model.end_tokens[-1:]
        return (*self.model.tokenizer.encode_completion(text if ends else f"{text}\n"), *ends)
