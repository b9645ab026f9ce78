"""ELMER's three prompts: mutate, compile and translate."""

from dataclasses import dataclass
from typing import Protocol

from elmjax.mutate.language_model import Conversation, user_message

STRENGTHS = ("low", "medium", "high")
STRENGTH_IN_WORDS = {"low": "a little", "medium": "moderately", "high": "a great deal"}


class DescribedTask(Protocol):
    rules: str  # The language of its programs, in a few sentences.
    example: str  # One program.

    def describe(self, program: str, /) -> str:
        """The program in plain words, ending in a newline."""


class TrainedPrompts:
    """The prompts for a model that was trained on them, and so needs no instructions.

    Each begins with the text that it is about, so all the prompts for one parent share a prefix.
    """

    def mutate(self, text: str, feedback: str, strength: str) -> str:
        return f"{text}{feedback}\nMutate{f', strength {strength}' if strength else ''}:\n"

    def compile(self, description: str) -> str:
        return f"{description}Compile:\n"

    def translate(self, program: str) -> str:
        return f"{program}Translate:\n"


@dataclass(frozen=True)
class InstructionPrompts:
    """The prompts for any other model, with the task's rules and an example."""

    task: DescribedTask
    chats: bool

    def mutate(self, text: str, feedback: str, strength: str) -> str | Conversation:
        amount = f" Its behaviour should change {STRENGTH_IN_WORDS[strength]}." if strength else ""
        instruction = f"Change it so that it does better.{amount} Keep to its form and wording."
        request = f"{self.task.rules}\n\nThis is one:\n{text}{feedback}\n\n{instruction}"
        return self._prompt(request, "New version")

    def compile(self, description: str) -> str | Conversation:
        request = f"Write the code for this description:\n{description}"
        return self._prompt(self._worked_example() + request, "Code")

    def translate(self, program: str) -> str | Conversation:
        request = f"Describe this code in the same way:\n{program}"
        return self._prompt(self._worked_example() + request, "Description")

    def _worked_example(self) -> str:
        code = self.task.example
        return f"{self.task.rules}\n\nDescription:\n{self.task.describe(code)}\nCode:\n{code}\n"

    def _prompt(self, request: str, output: str) -> str | Conversation:
        if not self.chats:
            return f"{request.rstrip()}\n\n{output}:\n"
        return user_message(f"{request.rstrip()}\n\nReply with the {output.lower()} alone.")
