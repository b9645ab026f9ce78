"""Evolve programs from a seed, into a new run folder."""

import sys

import elmjax
from elmjax.cli.flags import given_flags


def main(arguments: list[str]) -> None:
    settings = given_flags(arguments, "elmjax evolve", __doc__)
    announce(elmjax.evolve(**settings))


def announce(run: elmjax.Run) -> None:
    summary = run.summary
    print(
        f"{summary['evaluations']:,} evaluations filled {summary['niches']:,} niches. The best "
        f"fitness is {summary['best_fitness']:.2f}; the seed's was {summary['seed_fitness']:.2f}.\n"
        f"Open the report: {(run.folder / 'report.html').as_uri()}",
        file=sys.stderr,
    )
