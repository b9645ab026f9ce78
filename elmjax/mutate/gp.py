"""The `gp` operator: tree-based genetic programming.

A request without parents gets a new random tree. Any other gets crossover and then mutation, each
with some probability. Each of the three steps may be the classic one or a language model's. Two
siblings are the two children of one crossover. A child that no step changed is a copy of its
parent, and keeps the parent's outcome.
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


class VariationInput(NamedTuple):
    trees: Sequence[Tree]  # No tree for initialisation, one for mutation, and two for crossover.
    rng: Random


class Offspring(NamedTuple):
    trees: Sequence[Tree]  # Empty if the model's reply could not be parsed.
    reply: str = ""


class Variation(NamedTuple):
    """One step of breeding. `apply` takes a batch of inputs, and example trees for a prompt."""

    name: str
    apply: Callable[[Sequence[VariationInput], Sequence[Tree]], list[Offspring]]


def classic_variation(kind: str, language: TreeLanguage, settings: GpSettings) -> Variation:
    """The step without a model. `kind` is initialisation, crossover or mutation."""
    primitives, depth = language.primitives, settings.depth

    def vary(trees: Sequence[Tree], rng: Random) -> list[Tree]:
        if kind == "initialisation":
            return [subtrees.ramped_half_and_half(primitives, depth, rng)]
        if kind == "crossover":
            return subtrees.swap_subtrees(trees[0], trees[1], primitives, depth, rng)
        if settings.mutation == "node":
            return [subtrees.replace_nodes(trees[0], primitives, settings.node_rate, rng)]
        return [subtrees.mutate_subtree(trees[0], primitives, depth, rng)]

    return Variation(kind, lambda inputs, _: [Offspring(vary(*each)) for each in inputs])


@dataclass
class _Child:
    request: Request
    tree: Tree
    parent_index: int  # Which of the request's parents it starts as a copy of.
    rng: Random
    steps: tuple[str, ...] = ()
    replies: tuple[str, ...] = ()
    crossed: bool = False


@dataclass(frozen=True)
class GpMutator:
    """A mutator that applies the three steps to a whole batch, one step after another."""

    language: TreeLanguage
    settings: GpSettings
    initialisation: Variation
    crossover: Variation
    mutation: Variation

    def __call__(self, requests: Sequence[Request]) -> list[Proposal]:
        children = self._start_children(requests)
        with_parents = [child for child in children if child.request.parents]
        examples = list(dict.fromkeys(child.tree for child in with_parents))
        self._apply(self.initialisation, [[c] for c in children if not c.request.parents], examples)

        pairs = _crossover_pairs(with_parents)
        crossing = [c for c in pairs if c[0].rng.random() < self.settings.crossover_rate]
        self._apply(self.crossover, crossing, examples)
        mutating = [[c] for c in with_parents if c.rng.random() < self.settings.mutation_rate]
        self._apply(self.mutation, mutating, examples)
        return list(map(self._propose, children))

    def _start_children(self, requests: Sequence[Request]) -> list[_Child]:
        children: list[_Child] = []
        for request in requests:
            parents, last = request.parents, children[-1] if children else None
            # The second of two siblings starts from the second parent.
            is_first = not last or last.parent_index or last.request.parents != parents
            parent_index = int(len(parents) > 1 and not is_first)
            tree = self.language.parse(parents[parent_index].program) if parents else FALLBACK
            children.append(_Child(request, tree, parent_index, Random(request.seed)))
        return children

    def _apply(self, step: Variation, groups: list[list[_Child]], examples: list[Tree]) -> None:
        """Apply the step once to each group. Where it fails, the group's children are unchanged."""

        def trees(child: _Child) -> list[Tree]:
            if step is self.crossover:
                return [self.language.parse(p.program) for p in child.request.parents[:2]]
            return [child.tree] if step is self.mutation else []

        inputs = [VariationInput(trees(group[0]), group[0].rng) for group in groups]
        for group, offspring in zip(groups, step.apply(inputs, examples), strict=True):
            for child in group:
                child.replies += (offspring.reply,) if offspring.reply else ()
            for child, tree in zip(group, offspring.trees, strict=False):
                child.tree, child.steps = tree, (*child.steps, step.name)
                child.crossed |= step is self.crossover

    def _propose(self, child: _Child) -> Proposal:
        parents = child.request.parents
        used = (child.parent_index, 1 - child.parent_index)[: 1 + child.crossed] if parents else ()
        before = parents[child.parent_index].program if parents else ""
        program = self.language.show(child.tree) if child.steps or not before else before
        name = "+".join(child.steps) or ("copy" if parents else "fallback")
        diff = "" if before in ("", program) else unified_diff(before, program)
        return Proposal(name, program, "\n".join(child.replies), diff, parents=used)


def _crossover_pairs(children: list[_Child]) -> list[list[_Child]]:
    """Group the children that have two parents into pairs of siblings. One may be alone."""
    pairs: list[list[_Child]] = []
    for child in children:
        if child.parent_index:
            pairs[-1].append(child)
        elif child.request.parents[1:]:
            pairs.append([child])
    return pairs
