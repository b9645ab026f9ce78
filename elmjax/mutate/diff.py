"""The `diff` operator (Lehman et al. 2022, section 3.1): a file and a commit message, to a diff.

Free, the model writes the whole diff. Anchored, it does too, but the lines that it quotes can only
be the parent's. Guided, it is given a hunk up to some place in the added line and writes on from
there, which a model that never saw a diff can do.
"""

import re
from functools import partial
from random import Random

from elmjax.core import Brief, EditError, Mutator, Request
from elmjax.mutate.commits import Commit, sample_message
from elmjax.mutate.continuations import Reading, read_line_end
from elmjax.mutate.hunks import HEADER, apply_hunks, write_hunk
from elmjax.mutate.language_model import LanguageModel, Prompt
from elmjax.mutate.llm_mutator import LlmMutator
from elmjax.mutate.plans import plan_edit
from elmjax.mutate.settings import DiffSettings

PAST_THE_DIFF = re.compile(r"\n(?=[^-+@ \\\n])")
REMOVED, GONE = re.compile(r"\n-(.*)"), "\0"
PAST_THE_ADDITIONS = re.compile(r"\n(?=[^+])")


def diff_mutator(model: LanguageModel, settings: DiffSettings, brief: Brief) -> Mutator:
    usual = "anchored" if model.writes_diffs else "guided"
    mode = usual if settings.mode == "auto" else settings.mode

    def ask(request: Request, rng: Random) -> Prompt | str:
        commit = Commit(brief.file, request.parents[0].program, sample_message(brief, rng))
        if mode == "guided":
            return _guided(commit, rng)
        endings = partial(quotable, commit.before) if mode == "anchored" else None
        return _free(commit)._replace(endings=endings)

    return LlmMutator("diff", model, settings, ask)


def _free(commit: Commit) -> Prompt:
    def read(reply: str) -> str:
        lines = PAST_THE_DIFF.split(reply.lstrip())[0].split("\n")
        if not any(map(HEADER.match, lines)):
            raise EditError("the reply holds no hunk")
        return apply_hunks(commit.before, lines)

    def is_complete(reply: str) -> bool:
        return bool(PAST_THE_DIFF.search(reply))

    return Prompt(commit.prompt, is_complete, read, f"{commit.message}\n")


def quotable(parent: str, reply: str) -> set[str]:
    """Inside a removed line or one of context: the ways in which the parent's lines go on."""
    if not reply.rpartition("\n")[2].startswith(("-", " ")) or (header := reply.rfind("@@ -")) < 0:
        return set()
    _, *body = reply[header:].split("\n")
    quoted = "".join(f"\n{line[1:]}" for line in body if not line.startswith(("+", "\\")))
    text, endings, at = f"\n{parent}", set(), -1
    for removed in REMOVED.findall(reply, 0, header):  # No line can be changed twice.
        text = text.replace(f"\n{removed}\n", f"\n{GONE}\n", 1)
    while body and 0 <= (at := text.find(quoted, at + 1)) < len(text) - len(quoted):
        end = at + len(quoted)
        endings.add(text[end : text.index("\n", end) + 1])
    return endings - {f"{GONE}\n"}


def _guided(commit: Commit, rng: Random) -> Prompt | str:
    parent, plan = commit.before, plan_edit(commit.before, rng)
    if (read := plan.read) is None:
        return parent[: plan.start] + parent[plan.end :]
    start, end = parent.rfind("\n", 0, plan.cut) + 1, plan.end
    begun = parent[start : plan.cut]
    if end > start and parent[end - 1] != "\n":  # Inside a line, the model writes all of the rest.
        end, read = parent.index("\n", end) + 1, partial(_read_line, begun)
    first, last = parent.count("\n", 0, start), parent.count("\n", 0, end)
    hunk = write_hunk(parent.split("\n"), first, last, first, 1) + f"+{begun}"

    def added(reply: str) -> Reading:
        lines, *after = PAST_THE_ADDITIONS.split(reply, 1)
        # A line that is less indented than any tells the reader that the statements have ended.
        return read(lines.replace("\n+", "\n") + ("\n." if after else ""))

    return Prompt(
        f"{commit.prompt} {hunk}",
        lambda reply: added(reply).complete or bool(PAST_THE_ADDITIONS.search(reply)),
        lambda reply: parent[:start] + added(reply).usable().rstrip("\n") + "\n" + parent[end:],
        prefill=f"{commit.message}\n{hunk}",
        follows=parent[plan.cut : parent.index("\n", plan.cut) + 1],
        unlike=plan.unlike,
        reads_part=True,
    )


def _read_line(begun: str, reply: str) -> Reading:
    return read_line_end(begun + reply)
