"""Experiments and notebooks show what a researcher can do, so they use public names alone.

import-linter holds the modules that they import. This holds the names and the attributes.
"""

import ast
import inspect
import json
import pkgutil
from collections import Counter
from functools import cache
from importlib import import_module
from pathlib import Path
from random import Random

import numpy as np
import pytest
import surface

ROOT = Path(__file__).parents[2]
MODULES = ("elmjax", "elmjax.train", "physics")
PACKAGES = ("elmjax", "physics")
FILES = sorted([*ROOT.glob("experiments/*.py"), *ROOT.glob("notebooks/*.ipynb")])
# A type cannot be told from the source, so an attribute is judged by its name. These names belong
# to other libraries' objects, even where one of our classes has them in private.
FOREIGN = {
    *(n for kind in (str, list, dict, set, Counter, Path, Random, np.ndarray) for n in dir(kind)),
    "_replace",
}


def parsed(path):
    if path.suffix == ".py":
        return ast.parse(path.read_text())
    cells = json.loads(path.read_text())["cells"]
    return ast.parse("\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code"))


def members_in(tree):
    """The names that the file's own classes define, in their bodies or on `self`."""
    for kind in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for node in kind.body:
            if isinstance(node, ast.FunctionDef):
                yield node.name
            elif isinstance(node, ast.Assign | ast.AnnAssign):
                targets = getattr(node, "targets", None) or [node.target]
                yield from (n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name))
        for node in ast.walk(kind):
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                yield node.attr


@cache
def private_members():
    """What the public classes have, and no API page shows."""
    reference = surface.documented()
    kinds = filter(inspect.isclass, map(pkgutil.resolve_name, reference))
    defined = {name for kind in kinds for name in surface.attributes(kind)}
    return defined - {name for members in reference.values() for name in members}


def is_public(dotted):
    """Whether a name under one of our packages is exported, or a documented member of one."""
    module = max((m for m in MODULES if f"{dotted}.".startswith(f"{m}.")), key=len)
    name, *members = dotted.removeprefix(module).split(".")[1:] or [None]
    if name is None:
        return True
    shown = surface.documented().get(f"{module}.{name}", [])
    is_member = not members or members[0] in shown or members[0].isupper()  # As in Status.OK.
    return name in [*import_module(module).__all__, "__file__", "__version__"] and is_member


def private_names(tree):
    """Each use of a private name, with its line."""
    imported, found = {}, set()
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            is_from = isinstance(node, ast.ImportFrom)
            dotted = f"{node.module}.{alias.name}" if is_from else alias.name
            bound = alias.asname or alias.name.partition(".")[0]
            imported[bound] = dotted if is_from or alias.asname else bound
            if dotted.partition(".")[0] in PACKAGES and not is_public(dotted):
                found.add((node.lineno, dotted))
    hidden = private_members() - FOREIGN - set(members_in(tree))
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Attribute)):
        first, *rest = ast.unparse(node).split(".")
        if first in imported and all(map(str.isidentifier, rest)):
            dotted = ".".join([imported[first], *rest])
            if dotted.partition(".")[0] in PACKAGES and not is_public(dotted):
                found.add((node.lineno, dotted))
        elif node.attr in hidden:
            found.add((node.lineno, f".{node.attr}"))
    return sorted(found)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_only_public_names_are_used(path):
    found = private_names(parsed(path))
    assert not found, "use a public name; or if this is another library's, add it to FOREIGN"


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import elmjax.runs.settings", "elmjax.runs.settings"),
        ("from elmjax.core import Outcome", "elmjax.core.Outcome"),
        ("from elmjax import config", "elmjax.config"),
        ("from physics import *", "physics.*"),
        ("def f():\n    from elmjax.train import learner", "elmjax.train.learner"),
        ("import physics as p\np.machine", "physics.machine"),
        ("from elmjax import train\ntrain.sft", "elmjax.train.sft"),
        ("import elmjax\nelmjax.train.SftTrainer.run", "elmjax.train.SftTrainer.run"),
        ("import elmjax\nelmjax.load_model('m').transformer", ".transformer"),
        ("batch.buckets", ".buckets"),
        ("run.best.sort_key", ".sort_key"),
        ("task._task", "._task"),
    ],
)
def test_a_private_name_is_found(source, name, tmp_path):
    (path := tmp_path / "a.ipynb").write_text(
        json.dumps({"cells": [{"cell_type": "code", "source": source.splitlines(True)}]})
    )
    assert [found for _, found in private_names(parsed(path))] == [name]
