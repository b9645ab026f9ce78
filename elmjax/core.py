"""The records that pass between the parts, and the roles that the parts play."""

import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from random import Random
from typing import Any, NamedTuple, Protocol

PathLike = str | os.PathLike[str]


class UsageError(ValueError):
    """A caller's mistake. The message names the cause and, where there is one, the remedy."""


class Unavailable(UsageError):
    """Something outside failed, such as a model server. The run can be resumed."""


class Status(StrEnum):
    """`ok`, or why not."""

    OK = "ok"
    BAD_EDIT = "bad_edit"  # The operator's reply could not be made into a program.
    UNCHANGED = "unchanged"  # The child is its parent.
    SYNTAX_ERROR = "syntax_error"
    ERROR = "error"  # The program raised, exited or crashed.
    TIMEOUT = "timeout"
    MEMORY = "memory"
    INVALID = "invalid"  # The program ran, but what it made is not legal.
    OUT_OF_RANGE = "out_of_range"  # Legal, but its descriptors lie outside the run's map.


RUNNABLE = (Status.OK, Status.OUT_OF_RANGE)  # The program ran, and made something legal.


class EditError(ValueError):
    """A reply that makes no new program. `status` is `bad_edit` or `unchanged`."""

    def __init__(self, reason: str, status: Status = Status.BAD_EDIT) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Outcome:
    """How a program did. Higher fitness is better; a failure has fitness None."""

    status: Status
    fitness: float | None = None
    descriptors: dict[str, float] = field(default_factory=dict)
    detail: str = ""


@dataclass(frozen=True)
class Candidate:
    """One program of a run. The seed has id 0; children are numbered as they are proposed."""

    id: int
    parents: tuple[int, ...]
    operator: str
    program: str
    outcome: Outcome
    reply: str = ""  # What the model wrote, if a model was asked.
    diff: str = ""  # A unified diff from the first parent.

    @property
    def merit(self) -> tuple[float, int]:
        """Orders candidates: by fitness, and in a tie the shorter program is the better."""
        fitness = self.outcome.fitness
        return -math.inf if fitness is None else fitness, -len(self.program)


class Brief(NamedTuple):
    """What a model is told about a task."""

    file: str  # The program's name.
    function: str  # The one that the task calls.
    goal: str  # An instruction, in a sentence or two.
    messages: Mapping[str, float]  # Commit messages, and their weights.


class Request(NamedTuple):
    """Asks for one child. All of the child's randomness must come from `seed`."""

    parents: tuple[Candidate, ...]
    seed: int
    recent_failure: Candidate | None = None  # A recent failure, for a prompt to warn of.


class TokenUsage(NamedTuple):
    """Tokens that a model read and wrote."""

    prompt: int = 0
    completion: int = 0


TOKENS = ("prompt_tokens", "completion_tokens")  # Their names among the metrics.


class Proposal(NamedTuple):
    """A child before evaluation. One with a `failure` is recorded but never run."""

    operator: str
    program: str
    reply: str = ""
    diff: str = ""
    failure: Outcome | None = None
    parents: tuple[int, ...] = (0,)  # Which of the request's it came from.
    usage: TokenUsage = TokenUsage()


class Artifact(NamedTuple):
    """What a program made, as checked plain data. Artifacts with one key have one score."""

    key: bytes
    data: Any


class Verdict(NamedTuple):
    outcome: Outcome
    keys: tuple[bytes, ...] = ()  # The program's and the artifact's, where they are new.
    duplicate: bool = False  # The outcome is an earlier candidate's.


class Entry(NamedTuple):
    """A candidate as the journal keeps it."""

    candidate: Candidate
    admitted: bool
    duplicate: bool
    keys: tuple[bytes, ...]


class Step(NamedTuple):
    """One batch, and the metrics after it: the population's, and the tokens spent so far."""

    entries: list[Entry]
    metrics: dict[str, float]
    seconds: dict[str, float]  # By phase.


class Mutator(Protocol):
    def __call__(self, requests: Sequence[Request], /) -> list[Proposal]:
        """One proposal for each request, in order."""


class Task(Protocol):
    """Evaluation has two stages, so that programs which make the same thing are scored once."""

    def build(self, programs: Sequence[str], /) -> list[Artifact | Outcome]:
        """Run each untrusted program: its artifact, or its failure."""

    def score(self, artifacts: Sequence[Artifact], /) -> list[Outcome]:
        """Score artifacts, each independently of the others."""


class Population(Protocol):
    """Its state must follow from the candidates it admitted: a resumed run replays just those."""

    def sample(self, rng: Random, child: int, /) -> tuple[Candidate, ...]:
        """The parents of the child that will have this id."""

    def screen(self, outcome: Outcome, /) -> Outcome:
        """The outcome itself, or a failure if the population has no place for it."""

    def add(self, candidate: Candidate, /) -> bool:
        """Offer a candidate; True if it was admitted."""

    @property
    def members(self) -> Sequence[Candidate]:
        """Those that it holds now."""

    def metrics(self) -> Mapping[str, float]:
        """`best_fitness`, and whatever else describes the population."""


class Journal(Protocol):
    """The durable record of a run."""

    def __len__(self) -> int:
        """The number of candidates, the seed included."""

    def commit(self, step: Step, /) -> None:
        """Keep all of the step, or none of it."""

    def admitted(self, start: int, stop: int, /) -> Iterator[Candidate]:
        """The admitted candidates in this range of ids, in order."""

    def failed(self, start: int, stop: int, /) -> Iterator[Candidate]:
        """Likewise those that failed."""

    def metrics(self) -> Mapping[str, float]:
        """Those of the last step."""

    def unbilled(self) -> TokenUsage:
        """The tokens of the calls that were recorded since the last step."""

    def recall(self, keys: Collection[bytes], /) -> dict[bytes, Outcome]:
        """The outcomes of those keys that earlier entries had."""


def printable(text: str) -> str:
    """Untrusted text with its control characters spelt out, safe for a terminal or a database."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
