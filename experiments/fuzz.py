"""Do the parsers raise only their own errors, quickly and in bounded memory?

    python -m experiments.fuzz [--seconds 60] [--jobs 2] [PARSER...]

Each case is a sound input with a few random changes. One in twenty also repeats a short stretch of
itself, up to the parser's limit of size, which is what finds work that grows too fast. A case is a
function of its number, and one that fails is written under runs/experiments/fuzz.

A case reaches its parser as a user's input would: as an argument, as a file, or as the reply of a
mock server on this machine.
"""

import argparse
import difflib
import json
import logging
import resource
import signal
import sqlite3
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice, product
from pathlib import Path
from random import Random
from typing import NamedTuple

import elmjax
from experiments.common import RUNS, save

PATIENCE = 10  # Seconds of processor time for one case.
BLOCK_OF_CASES = 2000  # Then the readers are made anew, since LLM_GP keeps every reply.
FAILED = RUNS / "fuzz"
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
DIFF = partial(difflib.unified_diff, PARENT.splitlines(True), CHILD.splitlines(True))
EDITS = [
    "".join(DIFF("a/speed.py", "b/speed.py")),
    "".join([*DIFF(n=0)][2:]) + "\\ No newline at end of file\n\n- It is faster.\n",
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
    # A task needs more rows than those have.
    "date,open,high,low,close\n" + "".join(f"2020-{n}-13,2,{n + 2},1,2\n" for n in range(1, 13)),
    "a\tb\ty\n" + "".join(f"{n}\t0.{n}\t-{n}e2\n" for n in range(8)),
]


class Server(ThreadingHTTPServer):
    """It answers every request with its `reply`."""

    reply = ""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        body = json.dumps({"choices": [{"text": self.server.reply}], "usage": usage}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))


@contextmanager
def mock_server():
    """The server, and the settings that name it."""
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server, {"server": f"http://127.0.0.1:{server.server_port}/v1", "model": "mock"}
        finally:
            server.shutdown()


def refusal(kind, call, *arguments, **keywords):
    """The message of the call's error, if elmjax itself raised it; empty if there is none."""
    try:
        call(*arguments, **keywords)
    except kind as error:
        if not Path(deepest(error)).is_relative_to(Path(elmjax.__file__).parent):
            raise  # Of the right class, but not one that was meant.
        return str(error)
    return ""


def operator(stack, name, **settings):
    """A reader that has the operator edit a parent, with the case as the model's reply."""
    server, named = stack.enter_context(mock_server())
    mutate = stack.enter_context(elmjax.make_mutator(name, **named, **settings))

    def read(seed, reply, program=PARENT):
        server.reply = reply
        # No run holds a program with half of a character, and no request could carry one.
        program = program.encode(errors="replace").decode()
        parent = elmjax.Candidate(1, (), "seed", program, elmjax.Outcome("ok", 0.0))
        (proposal,) = mutate([elmjax.Request((parent,), seed)])
        return proposal.failure.detail if proposal.failure else ""

    return read


def llm_gp(stack, step):
    """A reader that takes one generation of two, in which the model makes only this step."""
    server, named = stack.enter_context(mock_server())
    gp = {"variant": "tutorial", step: "model", "crossover_rate": 1, "mutation_rate": 1}
    out = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    settings = {"method": "llm-gp", "gp": gp, "regression": EVERYTHING, "batch": 2, **named}
    search = stack.enter_context(elmjax.Search(**settings, out=out, progress=False))
    database = stack.enter_context(closing(sqlite3.connect(out / "run.sqlite")))

    def generation():
        children = search.ask()
        search.tell(children, search.evaluate(children))

    def read(seed, reply):
        server.reply = reply
        generation()
        ((recorded, error),) = database.execute(
            "SELECT candidates, error FROM calls ORDER BY rowid DESC LIMIT 1"
        )
        assert recorded == search.evaluations - 1, "the model was not asked"
        return error

    generation()  # The first has no parents.
    return read


def edits(stack):
    def apply(seed, reply, parent):
        return refusal(elmjax.EditError, elmjax.apply_edit, parent, reply)

    return [apply, operator(stack, "improve")]


def replies(stack):
    base = {"task": elmjax.Problem(PARENT, print), "remote": {"api": "completions"}}
    continuing = [operator(stack, name, **base) for name in ("lm", "rewrite")]
    return continuing + [llm_gp(stack, step) for step in ("mutation", "crossover", "selection")]


def programs(name, stack, **settings):
    task = stack.enter_context(elmjax.make_task(name, **settings))

    def read(seed, text):
        (made,) = task.build([text])
        return made.detail if isinstance(made, elmjax.Outcome) and made.status != "ok" else ""

    return [read]


def tables(stack):
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "table.csv")

    def read(name, seed, text):
        path.write_bytes(text.encode(errors="surrogatepass"))
        short = {"train": 0.4, "validation": 0.3, "embargo": 0}
        make = partial(elmjax.make_task, name, data=path, trading=short, workers=1)
        return refusal(elmjax.UsageError, lambda: make().close())

    return [partial(read, name) for name in ("regression", "trading", "bin-packing")]


class Parser(NamedTuple):
    # Makes the readers, on an ExitStack. A case goes to one of them, which takes the case's number
    # and texts, and returns why it refuses them, or "".
    readers: Callable
    seeds: list[str]
    size: int  # Of the longest case.
    parents: bool = False  # A reader takes one too, which may also have been changed.


FUNCTIONS = ["+", "-", "*", "/", "**", "sin", "cos", "exp", "log", "sqrt", "abs", "tanh"]
EVERYTHING = {"problem": "nguyen-10", "functions": FUNCTIONS, "constants": "any"}
PARSERS = {
    "edits": Parser(edits, EDITS, 200_000, parents=True),
    "replies": Parser(replies, CONTINUATIONS, 200_000),
    "gptl": Parser(partial(programs, "trading"), STRATEGIES, 20_000),
    "expressions": Parser(partial(programs, "regression", regression=EVERYTHING), FORMULAE, 20_000),
    "tables": Parser(tables, TABLES, 1 << 20),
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


def case(name, number, readers):
    """A reader, and its arguments."""
    kind, rng = PARSERS[name], Random(f"{name} {number}")
    texts = [changed(rng.choice(kind.seeds), rng, kind.seeds)]
    if kind.parents:
        texts.append(changed(PARENT, rng, kind.seeds) if rng.random() < 0.3 else PARENT)
    if rng.random() < 0.05:
        size = kind.size // rng.choice([1, 10, 100, 100, 1000, 1000])
        texts = [stretched(t, rng, size) if rng.random() < 0.8 else t for t in texts]
    return rng.choice(readers), texts


def attempt(name, number, readers):
    """`accepted` or `refused`. Any other error comes out."""
    read, texts = case(name, number, readers)
    reason = read(number, *texts)
    assert len(reason) < 1000, "the message is too long"
    return "refused" if reason else "accepted"


def deepest(error):
    frame = error.__traceback__
    while frame.tb_next:
        frame = frame.tb_next
    return frame.tb_frame.f_code.co_filename


def keep_failure(name, number, error, texts):
    print(f"{name} {number}: {error!r:.200}, in {deepest(error)}", flush=True)
    FAILED.mkdir(parents=True, exist_ok=True)
    (FAILED / f"{name}-{number}.json").write_text(json.dumps(texts))


def fuzz(name, seconds):
    def out_of_patience(*_):
        raise SystemExit("too slow")  # No parser catches it.

    signal.signal(signal.SIGPROF, out_of_patience)
    logging.disable(logging.WARNING)
    tally, slowest, spent, numbers = Counter(failed=0), 0.0, 0.0, count()
    while spent < seconds:
        with ExitStack() as stack:
            readers = PARSERS[name].readers(stack)
            for read, seed in product(readers, PARSERS[name].seeds):  # Imports are no case's time.
                read(0, seed, *[PARENT] * PARSERS[name].parents)
            for number in islice(numbers, BLOCK_OF_CASES):
                started = time.process_time()
                signal.setitimer(signal.ITIMER_PROF, PATIENCE)
                try:
                    tally[attempt(name, number, readers)] += 1
                except (Exception, SystemExit) as error:
                    tally["failed"] += 1
                    keep_failure(name, number, error, case(name, number, readers)[1])
                signal.setitimer(signal.ITIMER_PROF, 0)
                slowest = max(slowest, took := time.process_time() - started)
                if (spent := spent + took) >= seconds:
                    break
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"cases": tally.total(), **tally, "slowest_seconds": slowest, "peak_memory_mb": peak}


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("parsers", nargs="*", default=list(PARSERS))
    flags.add_argument("--seconds", type=float, default=60)
    flags.add_argument("--jobs", type=int, default=2)
    given = flags.parse_args()
    with ProcessPoolExecutor(given.jobs, max_tasks_per_child=1) as pool:
        found = pool.map(partial(fuzz, seconds=given.seconds), given.parsers)
        results = dict(zip(given.parsers, found, strict=True))
    if results.keys() == PARSERS.keys():
        save("fuzz", {"seconds_each": given.seconds, **results})
    else:
        print(json.dumps(results, indent=1))
    raise SystemExit(any(result["failed"] for result in results.values()))


if __name__ == "__main__":
    main()
