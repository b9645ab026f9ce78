"""Do the parsers raise only their own errors, quickly and in bounded memory?

    python -m experiments.fuzz [--seconds 180] [PARSER...]

Each case is a sound input with a few random changes. One in twenty also repeats a short stretch of
itself, up to the parser's limit of size, which is what finds work that grows too fast. A case is a
function of its number, and one that fails is written under runs/experiments/fuzz.
"""

import argparse
import json
import resource
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from elmjax.core import EditError, UsageError
from elmjax.mutate import (
    continuations,
    edits,
    functions,
    hunks,
    json_client,
    llm_gp,
    partial_programs,
)
from elmjax.tasks.heuristics.or_library import read_instances
from elmjax.tasks.regression import data, expressions
from elmjax.tasks.regression.settings import RegressionSettings
from elmjax.tasks.trading import gptl, parser, price_table

PATIENCE = 10  # Seconds of processor time for one case.
FAILED = Path(__file__).parents[1] / "runs" / "experiments" / "fuzz"
ODD = [*"\0\r\t\f\x1b\x85\u2028\ufeff\ud800\u0663\u00b2\u0130\u00e9\U0001f600", "\r\n", "1e999"]
ODD += ["9" * 30, "nan", "-", "0", "\\", '"', "'", '"""', "(", "[", "{", "#", " ", "\n", "\n\n"]

PARENT = '''import math

# EVOLVE-BLOCK-START
def speed(x):
    """In metres."""
    for i in range(3):
        x += math.sin(i)  # Wobble.
    return x
# EVOLVE-BLOCK-END

print(speed(2))
'''
CHILD = PARENT.replace("range(3)", "range(4)").replace("return x", "x *= 2\n    return x")
BLOCK = "<<<<<<< SEARCH\n{}\n=======\n{}\n>>>>>>> REPLACE\n"
EDITS = [
    hunks.unified_diff(PARENT, CHILD),
    hunks.short_diff(PARENT, CHILD) + "\\ No newline at end of file\n\n- It is faster.\n",
    "```diff\n-return x\n+return -x\n```\n",
    BLOCK.format("return x", "return -x") + BLOCK.format("math.sin", "math.cos"),
    f"<think>A draft: ```x```</think>\nHere it is: ```python\n{CHILD}```\n~~~\nspeed(1)\n~~~\n",
    "```py\nimport os\n\n@cache\ndef speed(x):\n    return 1\n\nprint(speed(3))\n```",
    CHILD,
]
CONTINUATIONS = [
    "f(x, 'a,)') * [1, 2][0], 3)\n",
    "if x:  # So.\n        y = (1,\n  2)\n    else:\n        y = 0\n    return y\n\ndef g():\n",
    '<think>{"a": 1}</think> So: ```json\n{"expression": "x0 * (x1 + 1)"}\n```',
    '{"expressions": ["x0", "sin(x1)"]} {"parents": [1, 2], "best": 3}',
]
STRATEGIES = [
    "long_entry: sma(close, 10) > ema(open, 200) & ~(rsi(close, 14) >= 70.5 | volume < 1e6)\n"
    "short_entry = -1 > .5  # Never.\nlong_exit: low <= highest(high, 3)\nshort_exit: 1 > 0\n"
]
FORMULAE = ["x0 * x0 + sin(x1) / -2.5e3", "-(X0 ^ 2) ** (1 - log(abs(x1)))"]
TABLES = [
    "Title, too\n\nx (m),Wind Speed,y\n1,2.5,3\n4,-5e3,6\n7,8,9\n",
    'sep=;\na;b;target\n1,5;"1.234,5";\u20ac3\n2;3;4\n',
    "Date,Open,High,Low,Close,Volume\n2020-01-02,2,3,1,2,10\n2020-01-03 09:30+01:00,2,3,1,2,0\n",
    "2020.01.02\t00:00\t2\t3\t1\t2\t5\n2020.01.02\t01:00\t2\t3\t1\t2\t5\n",
    'time;o;h;l;c\n"Mon, Jan 4, 1999 9:30 AM EST";2;3;1;2\n13/02/99;2;3;1;2\n1577836800;2;3;1;2\n',
    "Price,Close,High,Low,Open\nTicker,A,A,A,A\nDate,,,,\n43831,2,3,1,2\n20200102,2,3,1,2\n",
    "2\n u1\n 150 3 2\n42\n69\n67\n t2\n 100.0 2 1\n36.6\n26.8\n",
]
LANGUAGE = partial(expressions.Expressions, ["x0", "x1"], list(expressions.FUNCTIONS), None)
FORMATS = [llm_gp._expression_format(LANGUAGE(), n, 4) for n in (1, 2)]
FORMATS += [llm_gp._choice_format("parents", 5, 2), llm_gp._choice_format("best", 5, None)]


def edit(reply, parent):
    edits.apply_edit(parent, reply)


def chat(reply, parent):
    edits.propose("improve", parent, partial_programs.parse_chat_reply(parent, reply))


def continuation(reply):
    continuations.parse_expression(reply)
    continuations.parse_line_end(reply)
    continuations.parse_statements(reply, "    ", 2)
    functions.parse_body(reply)


def strategy(text):
    tree = parser.parse(text)
    assert parser.parse(gptl.show(tree)) == tree


def formula(text):
    tree = LANGUAGE().parse(text)
    shown = LANGUAGE().show(tree)
    assert len(shown) > expressions.MAX_CHARACTERS or LANGUAGE().parse(shown) == tree


def from_a_file(read, text):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        Path(file.name).write_bytes(text.encode(errors="surrogatepass"))
        read(Path(file.name))


class Parser(NamedTuple):
    readers: list[Any]  # A case goes to one of them.
    seeds: list[str]
    size: int  # Of the longest case.
    error: type[Exception]
    parents: bool = False  # A reader takes one too, which may also have been changed.


PARSERS = {
    "edits": Parser([edit, chat], EDITS, edits.MAX_CHARACTERS, EditError, parents=True),
    "replies": Parser(
        [continuation, *(partial(json_client._parse, reply_format=f) for f in FORMATS)],
        CONTINUATIONS,
        json_client.MAX_CHARACTERS,
        ValueError,
    ),
    "gptl": Parser([strategy], STRATEGIES, parser.MAX_CHARACTERS, parser.GptlError),
    "expressions": Parser([formula], FORMULAE, expressions.MAX_CHARACTERS, ValueError),
    "tables": Parser(
        [
            partial(from_a_file, lambda path: data.load(RegressionSettings(), str(path), None)),
            partial(from_a_file, partial(price_table.read_bars, dates="auto")),
            partial(from_a_file, read_instances),
        ],
        TABLES,
        1 << 20,
        UsageError,
    ),
}


def changed(text, rng, donors):
    for _ in range(rng.randrange(5)):
        start, donor = rng.randint(0, len(text)), rng.choice(donors)
        at = rng.randrange(len(donor))
        new = rng.choice(["", rng.choice(ODD), donor[at : at + rng.randint(1, 40)]])
        text = text[:start] + new + text[start + rng.choice([0, 0, 1, 3, 20]) :]
    return text


def stretched(text, rng, size):
    """Part of a line, or some whole lines, over and over; perhaps in two places."""
    for _ in range(places := rng.randint(1, 2)):
        pieces = text.splitlines(keepends=True) if rng.random() < 0.4 else text
        start = rng.randrange(len(pieces) or 1)
        end = start + rng.choice([1, 1, 2, 3, 5])
        unit = "".join(pieces[start:end]) or " "
        times = (size - len(text)) // places // len(unit)
        text = "".join(pieces[:start]) + unit * times + "".join(pieces[end:])
    return text


def case(name, number):
    """A reader, and its arguments."""
    kind, rng = PARSERS[name], Random(f"{name} {number}")
    texts = [changed(rng.choice(kind.seeds), rng, kind.seeds)]
    if kind.parents:
        texts.append(changed(PARENT, rng, kind.seeds) if rng.random() < 0.3 else PARENT)
    if rng.random() < 0.05:
        size = kind.size // rng.choice([1, 10, 100, 100, 1000, 1000])
        texts = [stretched(t, rng, size) if rng.random() < 0.8 else t for t in texts]
    return rng.choice(kind.readers), texts


def attempt(name, number):
    """`accepted` or `refused`. Any other error comes out."""
    read, texts = case(name, number)
    try:
        read(*texts)
    except PARSERS[name].error as error:
        if not Path(deepest(error)).is_relative_to(Path(edits.__file__).parents[1]):
            raise  # Of the right class, but not one that was meant.
        assert len(str(error)) < 1000, "the message is too long"
        return "refused"
    return "accepted"


def deepest(error):
    frame = error.__traceback__
    while frame.tb_next:
        frame = frame.tb_next
    return frame.tb_frame.f_code.co_filename


def fuzz(name, seconds):
    def out_of_patience(*_):
        raise SystemExit("too slow")  # No parser catches it.

    signal.signal(signal.SIGPROF, out_of_patience)
    tally, slowest, numbers = Counter(failed=0), 0.0, count()
    while (started := time.process_time()) < seconds:
        number = next(numbers)
        signal.setitimer(signal.ITIMER_PROF, PATIENCE)
        try:
            tally[attempt(name, number)] += 1
        except (Exception, SystemExit) as error:
            tally["failed"] += 1
            print(f"{name} {number}: {error!r:.200}, in {deepest(error)}", flush=True)
            FAILED.mkdir(parents=True, exist_ok=True)
            (FAILED / f"{name}-{number}.json").write_text(json.dumps(case(name, number)[1]))
        signal.setitimer(signal.ITIMER_PROF, 0)
        slowest = max(slowest, time.process_time() - started)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"cases": tally.total(), **tally, "slowest_seconds": slowest, "peak_memory_mb": peak}


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("parsers", nargs="*", default=list(PARSERS))
    flags.add_argument("--seconds", type=float, default=180)
    given = flags.parse_args()
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        found = pool.map(partial(fuzz, seconds=given.seconds), given.parsers)
        results = dict(zip(given.parsers, found, strict=True))

    from experiments.common import save  # It loads jax, whose memory is not the parsers'.

    if results.keys() == PARSERS.keys():
        save("fuzz", {"seconds_each": given.seconds, **results})
    else:
        print(json.dumps(results, indent=1))
    raise SystemExit(any(result["failed"] for result in results.values()))


if __name__ == "__main__":
    main()
