"""The text of a commit, in the format of CarperAI's diff models, for prompts and for training."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from random import Random

from elmjax.core import Candidate, TaskPrompt
from elmjax.mutate.hunks import short_diff

DIFF_TAG = "<DFF>"
NUMBER = re.compile(r"-?(?<![\w.])\d+\.?\d*")


@dataclass(frozen=True)
class Commit:
    file: str
    before: str
    message: str
    diff: str = ""

    @property
    def prompt(self) -> str:
        """The text before the diff.

        The space after the last tag is left out, because tokenizers join it to what follows.
        """
        return f"<NME> {self.file}\n<BEF> {self.before}\n<MSG> {self.message}\n{DIFF_TAG}"

    @property
    def text(self) -> str:
        return f"{self.prompt} {self.diff}"


def sample_message(messages: Mapping[str, float], rng: Random) -> str:
    return rng.choices(list(messages), list(messages.values()))[0]


def make_commit(parent: Candidate, child: Candidate, task_prompt: TaskPrompt) -> Commit:
    """Turn a child into a training example for a diff model.

    A child of the `diff` operator keeps its message. Any other gets a message that fits its diff.
    """
    diff = short_diff(parent.program, child.program)
    if (message := child.reply.partition("\n")[0]) not in task_prompt.messages:
        is_false = {
            "parameters": NUMBER.sub("0", parent.program) != NUMBER.sub("0", child.program),
            "Small": max(diff.count("\n+"), diff.count("\n-")) > 2,
        }
        fitting = {
            text: weight
            for text, weight in task_prompt.messages.items()
            if not any(is_false.get(word) for word in text.split())
        }
        message = sample_message(fitting or task_prompt.messages, Random(child.id))
    return Commit(task_prompt.file, parent.program, message, diff)
