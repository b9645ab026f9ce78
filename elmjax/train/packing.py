"""Packs examples into rows of a fixed length. Examples that begin alike share those tokens.

A row is a `tree.Tree`, so no example sees another, and the loss is just what it would be with a
row for each. Diffs of one parent then cost one pass over that parent between them.
"""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from elmjax.lm.prefill import round_up
from elmjax.lm.tree import Tokens, Tree, build_tree, group_by_prefix, padded


class Example(NamedTuple):
    tokens: Tokens
    prompt_length: int  # This many tokens, at least 1, carry no loss.


class Pack(NamedTuple):
    tree: Tree
    scored: np.ndarray  # [3, predictions]: the node that predicts, the next token, and how often


class Batch(NamedTuple):
    tree: Tree  # [rows, slots]
    sources: np.ndarray  # [rows, predictions], the slots whose next token is scored
    targets: np.ndarray
    weights: np.ndarray  # 0 on padding


def pack(examples: Sequence[Example], slots: int) -> list[Pack]:
    prompts: dict[Tokens, list[int]] = defaultdict(list)
    for tokens, prompt in examples:
        prompts[tokens].append(prompt)
    return [_make_pack(row, prompts) for row in fill_rows(prompts, slots)]


def fill_rows(sequences: Iterable[Tokens], slots: int, stretch: bool = True) -> list[list[Tokens]]:
    """The distinct sequences: largest group first, each into the fullest row with room for it."""
    rows: list[list[Tokens]] = []
    spaces: list[tuple[int, int]] = []  # (free slots, row), in order

    def should_merge(a: int, b: int, together: int) -> bool:
        # Under a long prompt, a row of the usual length would leave siblings nothing to share.
        longer = round_up(a + b - together + slots // 4, slots // 2)
        return together <= slots or (stretch and together <= longer)

    for group in sorted(group_by_prefix(sequences, should_merge), key=lambda group: -group.nodes):
        if (fit := bisect_left(spaces, (group.nodes, 0))) < len(spaces):
            free, row = spaces.pop(fit)
        else:
            free, row = slots, len(rows)
            rows.append([])
        rows[row] += group.sequences
        insort(spaces, (free - group.nodes, row))
    return rows


def _make_pack(sequences: list[Tokens], prompts: dict[Tokens, list[int]]) -> Pack:
    tree, paths = build_tree(sequences)
    counts: Counter[tuple[int, int]] = Counter()
    for tokens, path in paths.items():
        for prompt in prompts[tokens]:
            counts.update(zip(path[prompt - 1 : -1].tolist(), tokens[prompt:], strict=True))
    scored = [(*edge, n) for edge, n in counts.items()]
    return Pack(tree, np.array(scored, np.int32).reshape(-1, 3).T)


def stack(packs: Sequence[Pack], rows: int, slots: int, predictions: int) -> Batch:
    trees = stack_trees([tree for tree, _ in packs], rows, slots)
    scored = np.zeros((3, rows, min(predictions, trees.tokens.shape[1])), np.int32)
    for row, (_, own) in enumerate(packs):
        scored[:, row, : own.shape[1]] = own
    return Batch(trees, *scored)


def stack_trees(trees: list[Tree], rows: int, slots: int) -> Tree:
    """Padded to `rows` rows, of `slots` slots or as many more as the longest needs."""
    longest = max(len(tree.tokens) for tree in trees)
    slots = slots if longest <= slots else round_up(longest, slots // 2)
    return padded(trees + trees[-1:] * (rows - len(trees)), slots)
