"""PPO's episodes, and the rows of trees into which they are packed.

A token that many episodes sampled is one node. It carries the sum of their advantages, and the
losses are just what they would be with a row for each episode. The more a policy has settled, the
less an iteration costs.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from elmjax.lm.model import ModelInput
from elmjax.lm.prefill import round_up
from elmjax.lm.tree import Tokens, Tree, build_tree
from elmjax.train.packing import fill_rows, stack_trees

Rows = TypeVar("Rows", "Nodes", "PpoBatch")


@dataclass(frozen=True)
class Episode:
    """A prompt and the completion that the policy sampled. `PpoTrainer.sample` makes them.

    Attributes:
        tokens: The prompt's tokens, and then the sampled ones, which are the actions.
        prompt_length: How many of the tokens are the prompt's.
        prompt: The prompt as it was given.
        completion: The text of the completion.
    """

    tokens: Tokens = field(repr=False)
    _: KW_ONLY
    prompt_length: int = field(default=1, repr=False)
    prompt: ModelInput = ""
    completion: str = ""


class Nodes(NamedTuple):
    """Rows of trees. A node is the action that sampled its token. Each array is [rows, slots]."""

    tree: Tree
    parents: np.ndarray  # The slot of the state in which it was sampled.


class PpoBatch(NamedTuple):
    """The nodes, and the targets that their episodes give them. Each array is [rows, slots]."""

    nodes: Nodes
    old_log_probs: np.ndarray  # When it was sampled.
    # The policy's loss is linear in advantages of one sign, so those can be summed beforehand.
    positive_advantages: np.ndarray
    negative_advantages: np.ndarray
    returns: np.ndarray  # Their mean.
    visits: np.ndarray  # The number of episodes in which the node is an action.


def pack_episodes(episodes: Sequence[Episode], slots: int) -> tuple[Nodes, np.ndarray, np.ndarray]:
    """The rows; the [episodes, time] nodes of the actions, counted through all rows; a mask."""
    rows = fill_rows((e.tokens for e in episodes), slots, stretch=False)
    built = list(map(build_tree, rows))
    trees = stack_trees([tree for tree, _ in built], len(built), slots)
    parents, found = np.zeros_like(trees.tokens), {}
    for row, (_, own) in enumerate(built):
        for tokens, path in own.items():
            parents[row, path[1:]], found[tokens] = path[:-1], path + row * len(parents[0])
    actions = [found[e.tokens][e.prompt_length :] for e in episodes]
    lengths = np.array(list(map(len, actions)))
    mask = np.arange(round_up(int(lengths.max()), 128)) < lengths[:, None]
    paths = np.zeros(mask.shape, int)
    paths[mask] = np.concatenate(actions)
    return Nodes(trees, parents), paths, mask


def take_rows(arrays: Rows, size: int, rows: list[int]) -> Rows:
    """These rows, padded to `size` with rows of zeros, which carry no loss."""
    return jax.tree.map(lambda array: np.pad(array[rows], [(0, size - len(rows)), (0, 0)]), arrays)
