"""Evolve programs with language models.

What `__all__` lists is the public interface. Names load on first use, so importing this package
starts neither jax nor flax.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elmjax.core import Candidate, EditError, Outcome, Status, Unavailable, UsageError
    from elmjax.lm.model import load_model
    from elmjax.methods.diff_training import train_diff
    from elmjax.methods.elmer.teaching import train_elmer
    from elmjax.methods.evaluation import evaluate
    from elmjax.methods.hosts.joining import join_hosts
    from elmjax.methods.invention.inventor import Invention, invent
    from elmjax.methods.invention.pipeline import pipeline
    from elmjax.methods.invention.stage2 import train_stage2
    from elmjax.methods.invention.stage3 import train_stage3
    from elmjax.methods.reports import compare, write_report
    from elmjax.methods.runs import evolve, resume
    from elmjax.methods.sweeps.results import Sweep, Trial, open_sweep
    from elmjax.methods.sweeps.running import sweep
    from elmjax.methods.training import resume_training
    from elmjax.methods.viewing import Map, Run, make_walker, open_run
    from elmjax.mutate.edits import apply_edit
    from elmjax.tasks.own.settings import Problem

__version__ = "0.1.0"

__all__ = [
    "Candidate",
    "EditError",
    "Invention",
    "Map",
    "Outcome",
    "Problem",
    "Run",
    "Status",
    "Sweep",
    "Trial",
    "Unavailable",
    "UsageError",
    "apply_edit",
    "compare",
    "evaluate",
    "evolve",
    "invent",
    "join_hosts",
    "load_model",
    "make_walker",
    "open_run",
    "open_sweep",
    "pipeline",
    "resume",
    "resume_training",
    "sweep",
    "train_diff",
    "train_elmer",
    "train_stage2",
    "train_stage3",
    "write_report",
]

_HOMES = {
    "Candidate": "core",
    "EditError": "core",
    "Invention": "methods.invention.inventor",
    "Map": "methods.viewing",
    "Outcome": "core",
    "Problem": "tasks.own.settings",
    "Run": "methods.viewing",
    "Status": "core",
    "Sweep": "methods.sweeps.results",
    "Trial": "methods.sweeps.results",
    "Unavailable": "core",
    "UsageError": "core",
    "apply_edit": "mutate.edits",
    "compare": "methods.reports",
    "evaluate": "methods.evaluation",
    "evolve": "methods.runs",
    "invent": "methods.invention.inventor",
    "join_hosts": "methods.hosts.joining",
    "load_model": "lm.model",
    "make_walker": "methods.viewing",
    "open_run": "methods.viewing",
    "open_sweep": "methods.sweeps.results",
    "pipeline": "methods.invention.pipeline",
    "resume": "methods.runs",
    "resume_training": "methods.training",
    "sweep": "methods.sweeps.running",
    "train_diff": "methods.diff_training",
    "train_elmer": "methods.elmer.teaching",
    "train_stage2": "methods.invention.stage2",
    "train_stage3": "methods.invention.stage3",
    "write_report": "methods.reports",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'elmjax' has no attribute {name!r}")
    return getattr(import_module(f"elmjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
