"""Judges sampled programs by the rules of the runs that the data came from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from elmjax.core import Artifact, Outcome, Status
from elmjax.lm.settings import MeshSettings
from elmjax.methods.invention.samples import Sample
from elmjax.runs import tasks
from elmjax.runs.settings import read_settings
from elmjax.runtime.hosts.exchange import share
from elmjax.search.map_elites import MapElites
from elmjax.store.folder import Training

if TYPE_CHECKING:
    from physics import Terrain

CUT_SHORT = Outcome(Status.BAD_EDIT, detail="the model had not finished at the limit of tokens")


class WalkerEvaluator:
    """The map's bounds hold here too. Without them a model learns giants, which step over walls."""

    def __init__(
        self, manifest: Training, workers: int | None, mesh: MeshSettings | None = None
    ) -> None:
        settings = read_settings(manifest.run_settings or {})
        self.task = tasks.make_race(replace(settings, workers=workers, mesh=mesh or MeshSettings()))
        self._map = settings.map

    def empty_map(self) -> MapElites:
        return MapElites(self._map.bounds, self._map.bins)

    def race(self, samples: Sequence[Sample], terrains: Sequence["Terrain"]) -> list[list[Outcome]]:
        """[terrains, samples]. A program is built once, and a body raced once on each terrain."""
        programs = list(dict.fromkeys(sample.program for sample in samples if sample.whole))
        built: dict[str, Artifact | Outcome] = dict(
            zip(programs, share(self.task.build, programs), strict=True)
        )
        made = [built[sample.program] if sample.whole else CUT_SHORT for sample in samples]
        bodies = {body.key: body for body in made if isinstance(body, Artifact)}
        outcomes, screen = [], self.empty_map().screen
        for terrain in terrains:
            raced = share(partial(self.task.score, terrain=terrain), list(bodies.values()))
            scores = dict(zip(bodies, map(screen, raced), strict=True))
            outcomes.append([scores[m.key] if isinstance(m, Artifact) else m for m in made])
        return outcomes

    def evaluate(self, samples: Sequence[Sample]) -> list[Outcome]:
        """On the terrain of those runs."""
        return self.race(samples, [self.task.terrain])[0]

    def close(self) -> None:
        self.task.close()
