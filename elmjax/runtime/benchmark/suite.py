"""Runs the parts of the benchmark, and words their figures."""

import logging
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pkgutil import resolve_name

import jax

from elmjax.runtime.benchmark.figures import Figure, Rate
from elmjax.runtime.benchmark.peaks import Peaks, measure_peaks
from elmjax.runtime.hosts import exchange
from physics.machine import cores

log = logging.getLogger("elmjax")

# Each is imported only in its turn, so that one which lacks a package does not stop the others.
PARTS = {
    "engine": "elmjax.runtime.benchmark.engine:measure",
    "sampler": "elmjax.runtime.benchmark.sampling:measure",
    "training step": "elmjax.runtime.benchmark.training:measure",
    "search": "elmjax.runs.benchmark:measure",
}


@dataclass
class Report:
    """The figures are those of the first host. What is wrong is that of any."""

    machine: dict[str, str | int]
    peaks: Peaks
    figures: list[Figure] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # Parts, and the packages that they lack.
    wrong: list[str] = field(default_factory=list)
    seconds: float = 0.0

    def lines(self) -> Iterator[str]:
        machine = "{hosts} x ({devices} x {device}, {cores} cores), jax {jax}"
        yield f"{'machine':<18}{machine.format(**self.machine)}"
        peaks = [
            f"{flops / 1e9:,.0f} GFLOP/s in {name}" for name, flops in self.peaks.flops.items()
        ]
        yield f"{'a host peaks at':<18}{', '.join(peaks)}, {self.peaks.bandwidth / 1e9:,.0f} GB/s"
        for figure in self.figures:
            ratio = figure.rate.median / figure.baseline_rate.median
            yield f"\n{figure.name:<18}{_words(figure.rate)} {figure.unit} a second"
            rows = [
                ("of", figure.work),
                ("baseline", f"{_words(figure.baseline_rate)} by {figure.baseline}: {ratio:.2f}x"),
                ("limit", f"{figure.share_of_limit:.1%} of the peak {figure.limit}"),
                *(("ok" if holds else "WRONG", claim) for claim, holds in figure.checks.items()),
            ]
            yield from (f"  {name:<16}{value}" for name, value in rows)
        yield ""
        yield from (f"Skipped the {part}: it needs {name}." for part, name in self.skipped.items())
        yield from (f"WRONG: {line}" for line in self.wrong)
        yield f"{len(self.wrong) or 'None'} of the checks failed, in {self.seconds:.0f} seconds."


def run() -> Report:
    started = time.monotonic()
    machine: dict[str, str | int] = {
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.local_device_count(),
        "cores": cores(),
        "hosts": jax.process_count(),
        "jax": jax.__version__,
    }
    report = Report(machine, measure_peaks())
    for part, path in PARTS.items():
        print(f"Timing the {part}.", file=sys.stderr)
        try:
            report.figures += resolve_name(path)(report.peaks)
        except ModuleNotFoundError as error:
            report.skipped[part] = str(error.name)
        except Exception as error:  # The other parts still say something about the machine.
            log.exception("The %s failed.", part)
            report.wrong.append(f"{part}: it raised {type(error).__name__}: {error}")
    for figure in report.figures:
        failed = (claim for claim, holds in figure.checks.items() if not holds)
        report.wrong += [f"{figure.name}: it is not so that {claim}" for claim in failed]
    with exchange.together():
        own, *others = exchange.gather("what is wrong", report.wrong)
    report.wrong = own + [f"host {k}, {w}" for k, wrong in enumerate(others, 1) for w in wrong]
    report.seconds = time.monotonic() - started
    return report


def _words(rate: Rate) -> str:
    spread = f" ({rate.least:,.0f} to {rate.most:,.0f})" if rate.least < rate.most else ""
    return f"{rate.median:,.0f}{spread}"
