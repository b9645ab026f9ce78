"""Films the README's walker: the champion of the default run.

python -m experiments.showcase     # seconds, after experiments.stage1 --mutator lm
"""

import physics
from experiments.common import DOCS, champions, evolved


def main():
    run = evolved("lm-0", evaluations=2048)
    film = physics.animate(champions(run)[0], physics.terrain("flat"), 6.0, size=(480, 200))
    film.save(DOCS / "walker.gif")


if __name__ == "__main__":
    main()
