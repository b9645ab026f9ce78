"""The public interface as it is today.

The pages in docs/reference/api say which names, and which members of a class, are public. After
adding one there, or adding a flag, list it for good with:

python -m tests.surface > tests/data/interface.txt
"""

import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path
from typing import get_args, get_type_hints

import elmjax
import physics
from elmjax import train
from elmjax.cli import flags, job
from elmjax.mutate import own
from elmjax.mutate.registry import OPERATORS
from elmjax.runs.method import METHODS
from elmjax.runs.populations import POPULATIONS
from elmjax.runtime import commands
from elmjax.sweeps.settings import SweepSettings
from elmjax.tasks.own.folder import EXAMPLES
from elmjax.tasks.registry import TASKS
from physics.engines import ENGINES
from physics.terrains import BUILDERS

API_PAGES = Path(__file__).parents[1] / "docs/reference/api"
PRESETS = {"elmer": "methods/elmer_training", "invention": "methods/invention", "methods": "runs"}
TRAINERS = (train.SftTrainer, train.DpoTrainer, train.PpoTrainer)
MADE_BY_USERS = (
    elmjax.Artifact,
    elmjax.MapElites,
    elmjax.Outcome,
    elmjax.Proposal,
    elmjax.Request,
    elmjax.Search,
    elmjax.Sodarace,
    elmjax.Problem,
    physics.Constants,
    *TRAINERS,
)


def parameters(function):
    """Each with its place, if it can be given by place, and its default."""
    words = []
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(given):
        word = str(parameter.replace(annotation=parameter.empty))
        if isinstance(parameter.default, physics.Constants):
            word = f"{parameter.name}={type(parameter.default).__name__}()"
        by_place = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        words.append((f"{place}." if by_place else "") + word.replace(" ", ""))
    return words


def documented():
    """Each name in the API reference, with the members that it shows."""
    text = "".join(page.read_text() for page in API_PAGES.glob("*.md"))
    entries = re.findall(r"^::: (\S+)\n(?: +options:\n +members: \[(.*)\])?", text, re.MULTILINE)
    return {name: sorted(re.findall(r"\b[a-z]\w*", members)) for name, members in entries}


def attributes(kind):
    """All that a class has: in its body, as fields, or set on `self`."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith(("elmjax", "physics"))]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    source = "".join(map(inspect.getsource, ours))
    return names | set(re.findall(r"\bself\.(\w+)", source))


def settings(kind, group=""):
    """A flag is a setting's name, with hyphens. Each fixed choice follows its setting."""
    hints = get_type_hints(kind)
    for field in dataclasses.fields(kind):
        if dataclasses.is_dataclass(hint := hints[field.name]):
            yield from settings(hint, f"{group}{field.name}.")
        else:
            choices = (c for part in get_args(hint) for c in get_args(part) or [part])
            yield group + field.name
            yield from [group + field.metadata["alias"]] if "alias" in field.metadata else []
            yield from (f"{group}{field.name}={c}" for c in choices if isinstance(c, str))


def flags_of(name, main):
    """A command's flags, as the fields of a dataclass."""
    if main is job.main:
        return flags.flags_of(commands.load(name, commands.JobCommand))
    if not hasattr(main, "__wrapped__"):
        return inspect.getmodule(main).Arguments
    hints = get_type_hints(main.__wrapped__)
    return dataclasses.make_dataclass("Flags", [h for h in hints.items() if h[0] != "return"])


def today():
    packages = elmjax, train, physics
    exported = {f"{p.__name__}.{name}" for p in packages for name in p.__all__} - {"elmjax.train"}
    reference = documented()
    assert exported <= set(reference), f"add to {API_PAGES}: {exported - set(reference)}"
    for name, members in sorted(reference.items()):
        thing = pkgutil.resolve_name(name)
        name = {"elmjax.Model": "Model"}.get(name, name)  # It was released under this heading.
        if inspect.isclass(thing):
            yield name, sorted(attributes(thing) & set(members))
            methods = ((m, getattr(thing, m, None)) for m in members)
            yield from (
                (f"{name}.{m}()", parameters(f)) for m, f in methods if inspect.isfunction(f)
            )
        if not inspect.isclass(thing) or thing in MADE_BY_USERS:
            yield f"{name}()", parameters(thing)
    for name, entry in commands.COMMANDS.items():
        yield f"elmjax {name}", settings(flags_of(name, pkgutil.resolve_name(entry.cli)))
    yield "a sweep's file", settings(SweepSettings)
    yield "statuses", map(str, elmjax.Status)
    for name, package in PRESETS.items():
        folder = Path(elmjax.__file__).parent / package / "presets"
        yield f"presets of {name}", sorted(path.stem for path in folder.iterdir())
    yield "engines", ENGINES
    yield from ((f"terrain {name}", parameters(make)) for name, make in BUILDERS.items())
    yield "methods", list(METHODS)
    yield "populations", list(POPULATIONS)
    yield "operators", [*OPERATORS, own.PYTHON, own.CROSSOVER]
    yield "tasks", [*TASKS, *EXAMPLES]
    yield from ((f"seeds of {name}", list(kind.seeds)) for name, kind in TASKS.items())


def lines():
    return [" ".join([f"{name}:", *words]) for name, words in today()]


if __name__ == "__main__":
    print("\n".join(lines()))
