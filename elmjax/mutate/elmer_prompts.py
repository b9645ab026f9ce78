"""ELMER's three prompts: mutate, compile and translate.

A model that was trained for them needs no instructions. Each such prompt begins with the text that
it is about, so all that concern one parent share a pass over it.
"""

from dataclasses import dataclass
from typing import Protocol

from elmjax.mutate.language_model import Conversation

STRENGTHS = ("low", "medium", "high")
MEANINGS = {"low": "a little", "medium": "moderately", "high": "a great deal"}


class DescribedTask(Protocol):
    """A task whose programs can be described in words."""

    rules: str  # The language of its programs, in a few sentences.
    example: str  # One program.

    def describe(self, program: str, /) -> str:
        """The program in plain words, ending in a newline."""


class TrainedPrompts:
    def mutate(self, text: str, feedback: str, strength: str) -> str:
        """`strength` may be empty."""
        return f"{text}{feedback}\nMutate{f', strength {strength}' if strength else ''}:\n"

    def compile(self, description: str) -> str:
        return f"{description}Compile:\n"

    def translate(self, program: str) -> str:
        return f"{program}Translate:\n"


@dataclass(frozen=True)
class InstructionPrompts:
    """For any other model."""

    task: DescribedTask
    chats: bool

    def mutate(self, text: str, feedback: str, strength: str) -> str | Conversation:
        amount = f" Its behaviour should change {MEANINGS[strength]}." if strength else ""
        order = f"Change it so that it does better.{amount} Keep to its form and wording."
        return self._ask(
            f"{self.task.rules}\n\nThis is one:\n{text}{feedback}\n\n{order}", "New version"
        )

    def compile(self, description: str) -> str | Conversation:
        return self._ask(
            f"{self._shown()}Write the code for this description:\n{description}", "Code"
        )

    def translate(self, program: str) -> str | Conversation:
        return self._ask(
            f"{self._shown()}Describe this code in the same way:\n{program}", "Description"
        )

    def _shown(self) -> str:
        code = self.task.example
        return f"{self.task.rules}\n\nDescription:\n{self.task.describe(code)}\nCode:\n{code}\n"

    def _ask(self, request: str, wanted: str) -> str | Conversation:
        if not self.chats:
            return f"{request.rstrip()}\n\n{wanted}:\n"
        content = f"{request.rstrip()}\n\nReply with the {wanted.lower()} alone."
        return [{"role": "user", "content": content}]
