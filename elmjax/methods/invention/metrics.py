"""The tests of a Stage 2 model (Lehman et al. 2022, section 6 and Appendix H)."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from scipy.stats import spearmanr

from elmjax.core import RUNNABLE, Candidate, Outcome, Status
from elmjax.lm.model import Model
from elmjax.lm.tree import Tokens
from elmjax.methods.invention.data import PROPERTIES, WalkerRecord, comment
from elmjax.methods.invention.evaluator import WalkerEvaluator
from elmjax.methods.invention.samples import Sample, sample_programs, start_tokens
from elmjax.methods.invention.settings import Stage2Training

COMMENT = re.compile("# " + ", ".join(rf"{name} (\d{{1,9}})" for name in PROPERTIES) + "\n")


def draws(records: Sequence[WalkerRecord], count: int, seed: int) -> list[WalkerRecord]:
    """Independent ones, as a model's samples are."""
    return Random(f"draws {seed}").choices(records, k=count)


def runnable_share(outcomes: Sequence[Outcome]) -> float:
    return sum(outcome.status in RUNNABLE for outcome in outcomes) / len(outcomes)


@dataclass(frozen=True)
class Stage2Metrics:
    records: list[WalkerRecord]
    evaluator: WalkerEvaluator
    settings: Stage2Training

    def sampling(self, model: Model) -> dict[str, Any]:
        """Samples into an empty map, against as many draws from the data."""
        samples = self._sample(model, [start_tokens(model)] * self.settings.samples)
        drawn = [Sample(s.program) for s in draws(self.records, len(samples), self.settings.seed)]
        outcomes = self.evaluator.evaluate(samples)
        learned = [record for record in self.records if not record.held_out]
        texts, bodies = {s.program for s in learned}, {_body(s.properties) for s in learned}
        ran = [outcome for outcome in outcomes if outcome.status == Status.OK]
        new = [outcome for outcome in ran if _body(_properties(outcome)) not in bodies]
        ours, theirs = self._fill(ran), self._fill(self.evaluator.evaluate(drawn))
        return {
            "samples": len(samples),
            "statuses": dict(Counter(outcome.status for outcome in outcomes).most_common()),
            "runnable_share": runnable_share(outcomes),
            "copies": sum(COMMENT.sub("", sample.program) in texts for sample in samples),
            "copied_bodies": len(ran) - len(new),
            "model": ours,
            "model_without_copies": self._fill(new),
            "data": theirs,
            "qd_share": ours["qd_score"] / theirs["qd_score"] if theirs["qd_score"] else None,
        }

    def why_unusable(self, model: Model, program: str) -> str | None:
        """Why the completion test cannot use this program, if it cannot."""
        (original,) = self.evaluator.evaluate([Sample(program)])
        if original.fitness is None:
            return original.detail or original.status
        if len(self._half(model, program, original)) >= model.transformer.shape.context:
            return "half of it fills the model's context"
        return None

    def completion(self, model: Model, program: str) -> dict[str, Any]:
        """The best walker that the model makes of the first half of a program's lines."""
        (original,) = self.evaluator.evaluate([Sample(program)])
        half = self._half(model, program, original)
        outcomes = self.evaluator.evaluate(self._sample(model, [half] * self.settings.samples))
        distances = [outcome.fitness for outcome in outcomes if outcome.fitness is not None]
        best = max(distances, default=0.0)
        return {
            "original": original.fitness,
            "in_the_data": any(record.program == program for record in self.records),
            "runnable_share": runnable_share(outcomes),
            "best": best,
            "share": best / original.fitness if original.fitness else None,
        }

    def annotation(self, model: Model) -> dict[str, Any] | None:
        """Rank correlations: of what is asked with what is made, or of predictions with truth."""
        if self.settings.annotate == "none":
            return None
        records = [record for record in self.records if record.held_out][: self.settings.samples]
        if self.settings.annotate == "prefix":
            prompts = [start_tokens(model, comment(s.properties), s.program) for s in records]
            made = self.evaluator.evaluate(self._sample(model, prompts))
            answers = [_properties(o) if o.status == Status.OK else None for o in made]
        else:
            prompts = [start_tokens(model, s.program, "#") for s in records]
            said = self._sample(model, prompts, temperature=0)
            found = [COMMENT.search(sample.program) for sample in said]
            answers = [
                f and dict(zip(PROPERTIES, map(float, f.groups()), strict=True)) for f in found
            ]
        pairs = [(s.properties, a) for s, a in zip(records, answers, strict=True) if a]
        spearman = {}
        for name in PROPERTIES:
            sides = [[pair[side][name] for pair in pairs] for side in (0, 1)]
            varies = all(len(set(side)) > 1 for side in sides)
            spearman[name] = float(spearmanr(*sides).statistic) if varies else None
        return {"asked": len(records), "answered": len(pairs), "spearman": spearman}

    def _half(self, model: Model, program: str, original: Outcome) -> Tokens:
        lines = program.splitlines(keepends=True)
        note = comment(_properties(original)) if self.settings.annotate == "prefix" else ""
        middle = len(lines) // 2
        return start_tokens(model, note + "".join(lines[:middle]), "".join(lines[middle:]))

    def _sample(
        self, model: Model, prompts: list[Tokens], temperature: float = 1.0
    ) -> list[Sample]:
        settings = self.settings
        return sample_programs(
            model, prompts, settings.max_tokens, f"probe {settings.seed}", temperature
        )

    def _fill(self, outcomes: list[Outcome]) -> dict[str, float]:
        archive = self.evaluator.empty_map()
        for id, outcome in enumerate(outcomes):
            archive.add(Candidate(id, (), "", "", outcome))
        empty = {"best_fitness": 0.0, "niches": 0, "qd_score": 0.0}
        return archive.metrics() if archive.champions else empty


def _properties(outcome: Outcome) -> dict[str, float]:
    return {**outcome.descriptors, "fitness": outcome.fitness or 0.0}


def _body(properties: dict[str, float]) -> tuple[float, ...]:
    return tuple(round(properties[name], 3) for name in PROPERTIES)
