"""The model operators. A scripted sampler stands in for the model, and keeps what it is shown."""

from collections import Counter

import pytest
from helpers import SQUARE, TINY, requests

import elmjax
from elmjax.core import Candidate, Outcome, Status
from elmjax.mutate import diff, llm_mutator, lm, local
from elmjax.mutate.commits import make_commit
from elmjax.mutate.continuations import parse_expression, parse_statements
from elmjax.mutate.language_model import Prompt
from elmjax.mutate.local import LocalModel
from elmjax.mutate.plans import EditPlan
from elmjax.mutate.settings import DiffSettings
from elmjax.tasks.sodarace.settings import TASK_PROMPT

HELPER = "def g(a, b):\n    return a\n\n\n"
PARENT = HELPER + "def make_walker():\n    return g(10, 20)\n"
END = "<end>"


@pytest.fixture
def reply_with(tiny, monkeypatch):
    """Runs an operator whose model goes on with `reply`; gives the child and the model's prompt."""

    def run(operator, reply, model=tiny, asked=None, after="", **settings):
        shown = []

        def scripted(_, rows, sampling, in_a_loop):
            outputs = []
            for row in rows:
                shown.append(model.tokenizer.continuation([], row.prompt))
                # The model must first finish a token that the prompt's end has cut in two.
                lead = next(
                    after[n:] for n in range(len(after), -1, -1) if shown[-1].endswith(after[:n])
                )
                tokens, new = iter(model.tokenizer.encode(lead + reply)), []
                while len(new) < row.max_new_tokens and not (new and row.is_done(new)):
                    new.append(next(tokens))
                outputs.append(new)
            return outputs

        monkeypatch.setattr(local, "sample", scripted)
        mutate = elmjax.make_mutator(operator, model=model, **settings)
        children = mutate(asked or requests(PARENT, 1))
        return (children, shown) if len(children) > 1 else (children[0], shown[0])

    return run


def plan(monkeypatch, start, end, cut, read):
    for module in (lm, diff):
        monkeypatch.setattr(module, "plan_edit", lambda *_: EditPlan(start, end, cut, read, "20"))


def test_lm_splices_the_reply_at_the_cut(reply_with, monkeypatch):
    at = PARENT.index("20")
    plan(monkeypatch, at, at + 2, at, parse_expression)
    child, prompt = reply_with("lm", "7 * 3) + 1", after="g(10, ")
    assert prompt.rstrip().endswith("return g(10,") and "20" not in prompt
    assert (child.program, child.reply) == (PARENT.replace("20", "7 * 3"), "7 * 3)")


@pytest.mark.parametrize("ending", [END, "<NME> next.py", "\nprose"])
def test_a_free_diff_has_carperais_prompt(reply_with, ending):
    reply = f" @@ -1 +1 @@\n-    return g(10, 20)\n+    return g(1, 2)\n{ending}"
    child, prompt = reply_with("diff", reply, diff={"mode": "free"})
    message = child.reply.partition("\n")[0]
    assert prompt == f"<NME> walker.py\n<BEF> {PARENT}\n<MSG> {message}\n<DFF>"
    assert child.program == PARENT.replace("10, 20", "1, 2") and child.failure is None


def test_commit_messages_have_the_papers_weights(reply_with):
    children, _ = reply_with("diff", END, asked=requests(PARENT, 1000), diff={"mode": "free"})
    assert Counter(child.reply.strip() for child in children) == pytest.approx(
        {
            "Changed make_walker function.": 400,
            "Changed parameters in make_walker function.": 300,
            "Small change to make_walker function.": 300,
        },
        abs=45,
    )


@pytest.mark.parametrize(
    ("reply", "status", "cause"),
    [
        (f"Looks fine.{END}", "bad_edit", "no hunk"),
        (f" @@ -1 +1 @@\n-gone\n+x\n{END}", "bad_edit", "no line is 'gone'"),
        (" @@ -1 +1 @@\n-    return a\n+    return" + " 1 +" * 99, "bad_edit", "cut short"),
        (f" @@ -2 +2 @@\n-    return a\n+    return a\n{END}", "unchanged", "nothing"),
    ],
    ids=["prose", "misplaced", "endless", "same"],
)
def test_a_failed_diff_is_counted_with_its_reason(reply_with, reply, status, cause):
    child, _ = reply_with("diff", reply, diff={"mode": "free", "max_new_tokens": 64})
    assert child.failure.status == status and cause in child.failure.detail


def test_what_an_anchored_diff_may_quote():
    def continuations(reply):
        return diff.quotable_continuations("a = 1\nb = 2\na = 3\nc\n", f" @@ -1 +1 @@{reply}")

    assert continuations("\n-") == {"a = 1\n", "b = 2\n", "a = 3\n", "c\n"}
    assert continuations("\n-a =") == {" 1\n", " 3\n"}
    assert continuations("\n b = 2\n+x\n-a =") == {" 3\n"}
    assert continuations("\n-c\n@@ -2 +2 @@\n-b = 2") == {"\n"}
    assert continuations("\n-a = 1\n@@ -2 +2 @@\n-a =") == {" 3\n"}
    assert continuations("") == continuations("\n-c\n+") == continuations("\n-c\n-") == set()


def test_an_anchored_row_can_only_quote_the_parent(tiny):
    """The random model would never write these lines by itself."""
    opening = " @@ -1 +1 @@\n-"
    prompt = Prompt(
        "x",
        lambda reply: "\n" in reply,
        lambda reply: reply.partition("\n")[0] or "blank",
        allowed_next=lambda reply: diff.quotable_continuations(SQUARE, opening + reply),
    )
    mutate = llm_mutator.LlmMutator("any", LocalModel(tiny), DiffSettings(), lambda *_: prompt)
    lines = {child.program for child in mutate(requests(SQUARE, 16))}
    assert len(lines) > 2 and lines <= {"blank\n", *SQUARE.splitlines(keepends=True)}


def test_a_guided_diff_finishes_a_supplied_hunk(reply_with, monkeypatch):
    at = PARENT.index("20")
    plan(monkeypatch, at, at + 2, at, parse_expression)
    child, prompt = reply_with("diff", "7) + 1\n+    more", after="g(10, ")
    assert prompt.rstrip().endswith("<DFF> @@ -6 +6 @@\n-    return g(10, 20)\n+    return g(10,")
    assert (
        child.program == PARENT.replace("20)", "7) + 1") == elmjax.apply_edit(PARENT, child.reply)
    )


def test_a_guided_diff_inserts_lines(reply_with, monkeypatch):
    at = PARENT.index("    return g")
    plan(monkeypatch, at, at, at + 4, lambda reply: parse_statements(reply, "    ", 2))
    child, prompt = reply_with("diff", "if g:\n+        x = 1\n     return", after="\n+    ")
    assert "<DFF> @@ -5 +5,2 @@\n def make_walker():\n+" in prompt
    assert child.program == PARENT[:at] + "    if g:\n        x = 1\n" + PARENT[at:]


def test_a_base_model_rewrites_the_function_and_keeps_the_rest(reply_with):
    child, prompt = reply_with("rewrite", "\n    x = 1\n\n    return x\n\nprint('no')")
    assert PARENT in prompt and prompt.endswith("\ndef make_walker():")
    assert child.program == HELPER + "def make_walker():\n    x = 1\n\n    return x\n"


def test_a_rewrite_keeps_the_docstring(reply_with):
    head = 'def make_walker(\n    a: int,\n):  # x\n    """Two\n    lines."""'
    child, prompt = reply_with(
        "rewrite", f"\n    return 2{END}", asked=requests(f"{head}\n    pass\n", 1)
    )
    assert prompt.endswith(head) and child.program == f"{head}\n    return 2\n"


def test_crossover_shows_both_parents(reply_with):
    child, prompt = reply_with(
        "crossover", f"\n    return 3{END}", asked=requests(PARENT, 1, SQUARE)
    )
    assert SQUARE in prompt and PARENT in prompt and child.parents == (0, 1)
    assert child.program == HELPER + "def make_walker():\n    return 3\n"


def test_a_base_model_finishes_a_search_block(reply_with):
    reply = "    return a\n=======\n    return b\n>>>>>>> REPLACE\nmore"
    child, _ = reply_with("search-replace", reply, after="SEARCH\n")
    assert child.program == PARENT.replace("return a", "return b")


@pytest.mark.parametrize(
    ("operator", "reply"),
    [
        ("rewrite", f"Sure!\n```python\n{PARENT.replace('20', '5')}```\nAnd so on"),
        ("rewrite", "```\ndef make_walker():\n    return g(10, 5)\n```"),
        (
            "crossover",
            "<think>```\nx\n```</think>```py\ndef make_walker():\n    return g(10, 5)\n```",
        ),
        ("search-replace", f"<<<<<<< SEARCH\n20\n=======\n5\n>>>>>>> REPLACE{END}"),
    ],
    ids=["whole", "function", "reasoning", "block"],
)
def test_a_chat_model_gets_an_instruction(reply_with, chat_folder, operator, reply):
    model = elmjax.load_model(chat_folder)
    child, prompt = reply_with(operator, reply, model, requests(PARENT, 1, HELPER))
    assert f"```python\n{PARENT}```" in prompt and TASK_PROMPT.goal in prompt
    assert prompt.endswith("assistant: ") and (f"{HELPER}```" in prompt) == (
        operator == "crossover"
    )
    assert child.program == PARENT.replace("20", "5")


def test_a_start_past_the_context_is_an_error_and_a_later_parent_a_failure(tiny):
    mutate = elmjax.make_mutator("rewrite", model=tiny)
    (request,) = requests(PARENT, 1, "#" + "é" * 900 + "\n" + PARENT)
    long = request.parents[1]
    assert "context of 1024" in mutate([request._replace(parents=(long,))])[0].failure.detail
    cross = elmjax.make_mutator("crossover", model=tiny)
    assert cross([request])[0].parents == (0,)  # It is asked again, without the long one.
    for name in ("rewrite", "diff", "search-replace"):
        with pytest.raises(elmjax.UsageError, match="context of 1024"):
            elmjax.make_mutator(name, model=tiny)(requests(long.program, 4))


def test_every_operator_runs_on_a_real_model_and_records_its_parents(tmp_path):
    short = {"max_new_tokens": 4}
    run = elmjax.evolve(
        task="quadratic",
        mutator="ast:3,diff,rewrite,crossover,search-replace",
        model=TINY,
        **{"evaluations": 48, "batch": 16, "siblings": 4, "diff": short, "prompt": short},
        out=tmp_path,
    )
    assert {(c.operator, len(c.parents)) for c in run[1:]} == {
        *((name, 1) for name in ("ast", "diff", "rewrite", "search-replace")),
        ("crossover", 2),
    }


def test_a_diff_of_another_operator_gets_a_message_that_is_true_of_it():
    def messages(program, reply=""):
        parent, ok = requests(PARENT, 1)[0].parents[0], Outcome(Status.OK, 1.0)
        children = [Candidate(id, (0,), "any", program, ok, reply) for id in range(1, 40)]
        return {make_commit(parent, child, TASK_PROMPT).message.split()[1] for child in children}

    assert messages(PARENT.replace("20", "-2.5")) == {"make_walker", "parameters", "change"}
    assert messages(PARENT.replace("20", "x")) == {"make_walker", "change"}
    assert messages(PARENT + "a\nb\nc\n") == {"make_walker"}
    assert messages(PARENT + "a\nb\nc\n", "Small change to make_walker function.\n@@") == {"change"}
