"""What ELMER's training needs of a task."""

from typing import Protocol

from elmjax.mutate.elmer_prompts import DescribedTask
from elmjax.train.chains import ChainTask


class TracedTask(ChainTask, DescribedTask, Protocol):
    """A task on which a model can learn how far a mutation moves behaviour."""

    token_pattern: str  # A regular expression for the texts that a new tokenizer keeps apart.
