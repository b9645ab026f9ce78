"""Tunes the numbers of an invented walker on the terrain that it was made for."""

import tempfile

from elmjax.config import Layer, to_plain
from elmjax.runs.search import evolve
from elmjax.runs.settings import read_settings
from elmjax.tasks.sodarace.score import Score, Sodarace

# A map of one niche is a hill climber that keeps to the bounds of size.
SEARCH: Layer = {"mutator": "constants", "batch": 32, "constants": {"trials": 32}}


def refined(
    program: str, terrain: str, races: int, seed: int, run_settings: Layer, reward: Score | None
) -> str:
    """The best program after so many races, under the rules of the run that the model is from."""
    run = to_plain(read_settings(run_settings))
    of_terrain = ("fitness", "dimensions", "floor", "ceiling")
    rules = {name: value for name, value in run["sodarace"].items() if name not in of_terrain}
    with tempfile.TemporaryDirectory() as folder:
        return evolve(
            task=Sodarace(reward),
            start=program,
            sodarace=rules | {"terrain": terrain},
            map={"bounds": run["map"]["bounds"], "bins": 1},
            evaluations=races,
            seed=seed,
            out=folder,
            progress=False,
            **SEARCH,
        ).best.program
