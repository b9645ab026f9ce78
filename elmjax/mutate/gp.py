"""The `gp` operator: new expressions where there are no parents; else crossover, then mutation.

Each of the three steps may be a classic one or a model's. Two siblings are the two children of one
crossover. A child that no step changed is a copy, which lives on with its parent's outcome.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple, Protocol

from elmjax.core import Proposal, Request
from elmjax.mutate import subtrees
from elmjax.mutate.hunks import unified_diff
from elmjax.mutate.settings import GpSettings
from elmjax.mutate.subtrees import PrimitiveSet, Tree

FALLBACK = ("0",)


class TreeLanguage(Protocol):
    """A language whose programs are trees."""

    @property
    def primitives(self) -> PrimitiveSet: ...

    def parse(self, text: str, /) -> Tree:
        """Raises ValueError, with the reason, if the text is not a program."""

    def show(self, tree: Tree, /) -> str:
        """The program's text, ending in a newline."""

    def grammar(self, terms: int, /) -> str:
        """Lark rules for `expression`, which matches programs of up to about `terms` terms."""


class Job(NamedTuple):
    trees: Sequence[Tree]  # Its parents: none, one or two.
    rng: Random


class Made(NamedTuple):
    trees: Sequence[Tree]  # Empty if the model's reply was of no use.
    reply: str = ""


class Variation(NamedTuple):
    name: str
    apply: Callable[[Sequence[Job], Sequence[Tree]], list[Made]]  # Also given some examples.


def classic_variation(kind: str, language: TreeLanguage, settings: GpSettings) -> Variation:
    """`kind` is initialisation, crossover or mutation."""
    primitives, depth = language.primitives, settings.depth

    def make(trees: Sequence[Tree], rng: Random) -> list[Tree]:
        if kind == "initialisation":
            return [subtrees.ramped(primitives, depth, rng)]
        if kind == "crossover":
            return subtrees.swap_subtrees(trees[0], trees[1], primitives, depth, rng)
        if settings.mutation == "node":
            return [subtrees.replace_nodes(trees[0], primitives, settings.node_rate, rng)]
        return [subtrees.mutate_subtree(trees[0], primitives, depth, rng)]

    return Variation(kind, lambda jobs, _: [Made(make(*job)) for job in jobs])


@dataclass
class _Child:
    request: Request
    tree: Tree
    side: int  # Which of the request's parents it takes after.
    rng: Random
    steps: tuple[str, ...] = ()
    replies: tuple[str, ...] = ()
    crossed: bool = False


@dataclass(frozen=True)
class GpMutator:
    """A mutator."""

    language: TreeLanguage
    settings: GpSettings
    initialisation: Variation
    crossover: Variation
    mutation: Variation

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        children = self._conceive(requests)
        bred = [child for child in children if child.request.parents]
        examples = list(dict.fromkeys(child.tree for child in bred))
        self._take(self.initialisation, [[c] for c in children if not c.request.parents], examples)

        couples = _couples(bred)
        crossing = [c for c in couples if c[0].rng.random() < self.settings.crossover_rate]
        self._take(self.crossover, crossing, examples)
        mutating = [[c] for c in bred if c.rng.random() < self.settings.mutation_rate]
        self._take(self.mutation, mutating, examples)
        return list(map(self._propose, children))

    def _conceive(self, requests: Sequence[Request]) -> list[_Child]:
        children: list[_Child] = []
        for request in requests:
            last, parents = children[-1] if children else None, request.parents
            side = int(bool(last and not last.side and parents[1:] and last.request[0] == parents))
            tree = self.language.parse(parents[side].program) if parents else FALLBACK
            children.append(_Child(request, tree, side, Random(request.seed)))
        return children

    def _take(self, step: Variation, groups: list[list[_Child]], examples: list[Tree]) -> None:
        """One job for each group. If it fails, its children stay as they are."""

        def trees(child: _Child) -> list[Tree]:
            if step is self.crossover:
                return [self.language.parse(p.program) for p in child.request.parents[:2]]
            return [child.tree] if step is self.mutation else []

        jobs = [Job(trees(group[0]), group[0].rng) for group in groups]
        for group, made in zip(groups, step.apply(jobs, examples), strict=True):
            for child in group:
                child.replies += (made.reply,) if made.reply else ()
            for child, tree in zip(group, made.trees, strict=False):
                child.tree, child.steps = tree, (*child.steps, step.name)
                child.crossed |= step is self.crossover

    def _propose(self, child: _Child) -> Proposal:
        parents = child.request.parents
        used = (child.side, 1 - child.side)[: 1 + child.crossed] if parents else ()
        before = parents[child.side].program if parents else ""
        program = self.language.show(child.tree) if child.steps or not before else before
        name = "+".join(child.steps) or ("copy" if parents else "fallback")
        diff = "" if before in ("", program) else unified_diff(before, program)
        return Proposal(name, program, "\n".join(child.replies), diff, parents=used)


def _couples(children: list[_Child]) -> list[list[_Child]]:
    """Those with two parents, each with its second sibling if it has one."""
    couples: list[list[_Child]] = []
    for child in children:
        if child.side:
            couples[-1].append(child)
        elif child.request.parents[1:]:
            couples.append([child])
    return couples
