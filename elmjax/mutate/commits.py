"""The text of a commit, in the format of CarperAI's diff models, for prompts and for training."""

import re
from dataclasses import dataclass
from random import Random

from elmjax.core import Brief, Candidate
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
        """Without the space after the last tag, which tokenizers join to what follows."""
        return f"<NME> {self.file}\n<BEF> {self.before}\n<MSG> {self.message}\n{DIFF_TAG}"

    @property
    def text(self) -> str:
        return f"{self.prompt} {self.diff}"


def sample_message(brief: Brief, rng: Random) -> str:
    return rng.choices(list(brief.messages), list(brief.messages.values()))[0]


def make_commit(parent: Candidate, child: Candidate, brief: Brief) -> Commit:
    """A child as an example to learn from.

    A child of the `diff` operator keeps its message. Any other is given one that is true of it.
    """
    diff = short_diff(parent.program, child.program)
    if (message := child.reply.partition("\n")[0]) not in brief.messages:
        untrue = {
            "parameters": NUMBER.sub("0", parent.program) != NUMBER.sub("0", child.program),
            "Small": max(diff.count("\n+"), diff.count("\n-")) > 2,
        }
        true = {
            text: weight
            for text, weight in brief.messages.items()
            if not any(untrue.get(word) for word in text.split())
        }
        message = sample_message(brief._replace(messages=true or brief.messages), Random(child.id))
    return Commit(brief.file, parent.program, message, diff)
