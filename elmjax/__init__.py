"""Evolve programs with language models.

What `__all__` lists is the public interface. Names load on first use, so importing this package
starts neither jax nor flax.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elmjax.core import Candidate, EditError, Outcome, Status, UsageError
    from elmjax.lm.model import load_model
    from elmjax.methods.diff_training import train_diff
    from elmjax.methods.elmer.teaching import train_elmer
    from elmjax.methods.evaluation import evaluate
    from elmjax.methods.invention.inventor import Invention, invent
    from elmjax.methods.invention.pipeline import pipeline
    from elmjax.methods.invention.stage2 import train_stage2
    from elmjax.methods.invention.stage3 import train_stage3
    from elmjax.methods.runs import evolve, resume, write_report
    from elmjax.methods.training import resume_training
    from elmjax.mutate.edits import apply_edit
    from elmjax.store.run import Run, open_run
    from elmjax.tasks.own.settings import Problem

__version__ = "0.1.0"

__all__ = [
    "Candidate",
    "EditError",
    "Invention",
    "Outcome",
    "Problem",
    "Run",
    "Status",
    "UsageError",
    "apply_edit",
    "evaluate",
    "evolve",
    "invent",
    "load_model",
    "open_run",
    "pipeline",
    "resume",
    "resume_training",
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
    "Outcome": "core",
    "Problem": "tasks.own.settings",
    "Run": "store.run",
    "Status": "core",
    "UsageError": "core",
    "apply_edit": "mutate.edits",
    "evaluate": "methods.evaluation",
    "evolve": "methods.runs",
    "invent": "methods.invention.inventor",
    "load_model": "lm.model",
    "open_run": "store.run",
    "pipeline": "methods.invention.pipeline",
    "resume": "methods.runs",
    "resume_training": "methods.training",
    "train_diff": "methods.diff_training",
    "train_elmer": "methods.elmer.teaching",
    "train_stage2": "methods.invention.stage2",
    "train_stage3": "methods.invention.stage3",
    "write_report": "methods.runs",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'elmjax' has no attribute {name!r}")
    return getattr(import_module(f"elmjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
