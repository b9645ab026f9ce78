"""The `diff` operator (Lehman et al. 2022, section 3.1): a file and a commit message, to a diff.

It has three modes. In `free`, the model writes the whole diff. In `anchored` it does too, but
decoding is constrained so that the lines which it quotes are the parent's. In `guided`, the prompt
holds a hunk up to some point in the added line, and the model continues from there. Even a model
that has never seen a diff can do that.
"""

import re
from functools import partial
from random import Random

from elmjax.core import EditError, Mutator, Request, TaskPrompt
from elmjax.mutate.commits import Commit, sample_message
from elmjax.mutate.continuations import Continuation, parse_line_end
from elmjax.mutate.hunks import HEADER, apply_hunks, write_hunk
from elmjax.mutate.language_model import LanguageModel, Prompt
from elmjax.mutate.llm_mutator import LlmMutator
from elmjax.mutate.plans import plan_edit
from elmjax.mutate.settings import DiffSettings

END_OF_DIFF = re.compile(r"\n(?=[^-+@ \\\n])")
REMOVED, MASK = re.compile(r"\n-(.*)"), "\0"
END_OF_ADDITIONS = re.compile(r"\n(?=[^+])")


def diff_mutator(model: LanguageModel, settings: DiffSettings, task_prompt: TaskPrompt) -> Mutator:
    default = "anchored" if model.writes_diffs else "guided"
    mode = default if settings.mode == "auto" else settings.mode

    def make_prompt(request: Request, rng: Random) -> Prompt | str:
        commit = Commit(
            task_prompt.file, request.parents[0].program, sample_message(task_prompt.messages, rng)
        )
        if mode == "guided":
            return _guided_prompt(commit, rng)
        allowed = partial(quotable_continuations, commit.before) if mode == "anchored" else None
        prompt = diff_prompt(commit.prompt, commit.before)
        return prompt._replace(prefill=f"{commit.message}\n", allowed_next=allowed)

    return LlmMutator("diff", model, settings, make_prompt)


def diff_prompt(text: str, parent: str) -> Prompt:
    """A prompt whose reply is a diff of the parent."""

    def parse(reply: str) -> str:
        lines = END_OF_DIFF.split(reply.lstrip())[0].split("\n")
        if not any(map(HEADER.match, lines)):
            raise EditError("the reply holds no hunk")
        return apply_hunks(parent, lines)

    def is_complete(reply: str) -> bool:
        return bool(END_OF_DIFF.search(reply))

    return Prompt(text, is_complete, parse)


def quotable_continuations(parent: str, reply: str) -> set[str]:
    """The ways to finish the reply's last line so that it quotes the parent.

    The set is empty, which allows anything, unless that line is a removed line or a context line.
    """
    if not reply.rpartition("\n")[2].startswith(("-", " ")) or (header := reply.rfind("@@ -")) < 0:
        return set()
    _, *body = reply[header:].split("\n")
    quoted = "".join(f"\n{line[1:]}" for line in body if not line.startswith(("+", "\\")))
    text, continuations, at = f"\n{parent}", set(), -1
    for removed in REMOVED.findall(reply, 0, header):  # No line can be changed twice.
        text = text.replace(f"\n{removed}\n", f"\n{MASK}\n", 1)
    while body and 0 <= (at := text.find(quoted, at + 1)) < len(text) - len(quoted):
        end = at + len(quoted)
        continuations.add(text[end : text.index("\n", end) + 1])
    return continuations - {f"{MASK}\n"}


def _guided_prompt(commit: Commit, rng: Random) -> Prompt | str:
    parent, plan = commit.before, plan_edit(commit.before, rng)
    if (parse := plan.parse) is None:
        return plan.apply(parent)
    start, end = parent.rfind("\n", 0, plan.cut) + 1, plan.end
    line_start = parent[start : plan.cut]
    if end > start and parent[end - 1] != "\n":  # Inside a line, the model writes all of the rest.
        end, parse = parent.index("\n", end) + 1, lambda reply: parse_line_end(line_start + reply)
    first, last = parent.count("\n", 0, start), parent.count("\n", 0, end)
    hunk = write_hunk(parent.split("\n"), first, last, first, 1) + f"+{line_start}"

    def added(reply: str) -> Continuation:
        lines, *after = END_OF_ADDITIONS.split(reply, 1)
        # A line that is less indented than any tells the parser that the statements have ended.
        return parse(lines.replace("\n+", "\n") + ("\n." if after else ""))

    return Prompt(
        f"{commit.prompt} {hunk}",
        lambda reply: added(reply).complete or bool(END_OF_ADDITIONS.search(reply)),
        lambda reply: parent[:start] + added(reply).usable().rstrip("\n") + "\n" + parent[end:],
        prefill=f"{commit.message}\n{hunk}",
        suffix=plan.suffix(parent),
        banned_prefix=plan.banned_prefix,
        accepts_truncated=True,
    )
