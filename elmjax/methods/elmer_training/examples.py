"""From chains to what the model learns: examples of its three tasks, and preferred children."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from elmjax.mutate.elmer_prompts import STRENGTHS, TrainedPrompts
from elmjax.train.chains import Chain, Link
from elmjax.train.displacement import Bins, margins, preferred

PROMPTS = TrainedPrompts()


class SiblingGroup(NamedTuple):
    parent: Link
    children: dict[str, float]  # The displacement of each, by its text.


class PreferencePair(NamedTuple):
    winner: str
    loser: str
    margin: float


def hold_out(chains: Sequence[Chain], share: float) -> tuple[Sequence[Chain], list[Link]]:
    """The chains to learn from; and from the others, the links whose programs those lack."""
    cut = max(round(share * len(chains)), 1)
    seen = {link.program for chain in chains[cut:] for link in chain}
    return chains[cut:], [link for c in chains[:cut] for link in c[1:] if link.program not in seen]


def sibling_groups(
    chains: Sequence[Chain], text: Mapping[str, str], least: float
) -> list[SiblingGroup]:
    """Each link as a parent, with the fitter ones before it as its children."""
    found = (
        SiblingGroup(
            link, {text[chain[at - n].program]: d for n, d in link.back.items() if d >= least}
        )
        for chain in chains
        for at, link in enumerate(chain)
    )
    return [group for group in found if group.children]


def mutations(
    found: Sequence[SiblingGroup],
    text: Mapping[str, str],
    bins: Bins | None,
    count: int,
    rng: Random,
) -> list[tuple[str, str]]:
    """Prompts and replies. With no bins, a strength says nothing of the child."""
    steps = [(parent, *child) for parent, children in found for child in children.items()]
    examples = []
    for parent, child, moved in rng.sample(steps, min(count, len(steps))):
        strength = STRENGTHS[bins.find(moved)] if bins else rng.choice((*STRENGTHS, "", "", ""))
        examples.append((PROMPTS.mutate(text[parent.program], parent.feedback, strength), child))
    return examples


def conversions(
    descriptions: Mapping[str, str], compiling: float, translating: float, rng: Random
) -> Iterator[tuple[str, str]]:
    """For these shares of the programs."""
    for program, description in descriptions.items():
        if rng.random() < compiling:
            yield PROMPTS.compile(description), program
        if rng.random() < translating:
            yield PROMPTS.translate(program), description


def strength_reward(strength: str, moved: float | None, bins: Bins, least: float) -> float:
    """Minus the miss, in quantiles. Low aims at the least, medium at the median, high at the most.

    To fail, or to change nothing, is to miss by a half.
    """
    if moved is None or moved < least:
        return -0.5
    quantile = np.interp(moved, bins.edges, np.linspace(0, 1, len(bins.edges)))
    return -abs(float(quantile) - STRENGTHS.index(strength) / (len(STRENGTHS) - 1))


def preference_pairs(
    found: Sequence[SiblingGroup], text: Mapping[str, str], bins: Bins
) -> dict[str, list[PreferencePair]]:
    """By prompt: one for each parent and strength. A winner also beats a copy of the parent."""
    pairs, gaps = [], []
    for parent, children in found:
        texts, moved = list(children), list(children.values())
        ranked = list(preferred(moved, bins))
        ranked += sorted({(bin, winner, len(texts)) for bin, winner, _ in ranked})
        texts, moved = [*texts, text[parent.program]], [*moved, 0]
        for bin, winner, loser in ranked:
            prompt = PROMPTS.mutate(text[parent.program], parent.feedback, STRENGTHS[bin])
            pairs.append((prompt, texts[winner], texts[loser]))
            gaps.append(abs(moved[winner] - moved[loser]))
    by_prompt = defaultdict(list)
    for (prompt, *pair), margin in zip(pairs, margins(gaps) if gaps else [], strict=True):
        by_prompt[prompt].append(PreferencePair(pair[0], pair[1], float(margin)))
    return by_prompt
