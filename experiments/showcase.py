"""Films the README's walker: the champion that `experiments.terrains` evolves on bumpy ground.

python -m experiments.showcase     # under a minute
"""

from pathlib import Path

import physics
from experiments.common import champions, evolved


def main():
    run = evolved("bumpy-0", mutator="ast", evaluations=10_000, sodarace={"terrain": "bumpy"})
    film = physics.animate(champions(run)[0], physics.terrain("bumpy"), 8.0, size=(480, 200))
    film.save(Path(__file__).parents[1] / "docs" / "walker.gif")


if __name__ == "__main__":
    main()
