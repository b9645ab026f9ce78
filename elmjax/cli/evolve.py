"""Evolve programs from a seed, into a new run folder. Prints that folder."""

import sys
from typing import Any

import elmjax
from elmjax.cli import launching
from elmjax.cli.flags import given_flags
from elmjax.core import printable


def main(arguments: list[str]) -> None:
    settings = given_flags(arguments, "elmjax evolve", __doc__)
    if launching.is_dry("evolve", settings):
        return
    speaks, run = launching.join(settings), elmjax.evolve(**settings)
    if speaks:
        announce(run)


def announce(run: "elmjax.Run") -> None:
    summary = run.summary
    filled = f" filled {summary['niches']:,} niches" if "niches" in summary else ""
    lines = [
        f"{summary['evaluations']:,} evaluations{filled}. The best fitness is "
        f"{summary['best_fitness']:.5g}; the seed's was {summary['seed_fitness']:.5g}."
    ]
    if run.settings["task"] == "trading":
        lines += _of_trading(run, summary)
    for split in ("test", "held-out"):
        if "seed_" + (name := f"{split.replace('-', '_')}_fitness") in summary:
            best, seed = (summary[whose + name] for whose in ("", "seed_"))
            best, seed = ("a failure" if x is None else f"{x:.5g}" for x in (best, seed))
            lines.append(f"On the {split} data they get {best} and {seed}.")
    if run.settings["task"] == "regression":
        lines.append(f"The best is: {printable(run.best.program.strip())}")
    if "named_id" in summary:
        named = f"candidate {summary['named_id']}, of fitness {summary['named_fitness']:.5g}"
        lines.append(f"Named as the best: {named}.")
    if calls := summary.get("calls"):
        counts = (f"{name} {row['errors']:,} of {row['calls']:,}" for name, row in calls.items())
        lines.append(f"Calls that fell back: {', '.join(counts)}.")
    if "prompt_tokens" in summary:
        read, written = summary["prompt_tokens"], summary.get("completion_tokens", 0)
        lines.append(f"The model read {read:,} tokens and wrote {written:,}.")
    lines.append(f"Open the report: {(run.folder / 'report.html').as_uri()}")
    print("\n".join(lines), file=sys.stderr)
    print(run.folder)


def _of_trading(run: "elmjax.Run", summary: dict[str, Any]) -> list[str]:
    best, bars = run.best, run.settings["data"] or run.settings["trading"]["market"] or "synthetic"
    holding = best.outcome.descriptors["buy_and_hold"]
    lines = [f"Those are Sharpe ratios in validation ({bars}); buy-and-hold's is {holding:.3g}."]
    if "tested_id" in summary:
        whose = (
            "The best"
            if summary["tested_id"] == best.id
            else "A run is tested once. An earlier best"
        )
        own, holding = summary["test_fitness"], summary["test_buy_and_hold"]
        lines.append(f"{whose} has {own:.3g} in the test period, and buy-and-hold {holding:.3g}.")
    return lines
