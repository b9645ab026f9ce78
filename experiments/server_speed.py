"""How many candidates a second does the machinery allow, beside OpenEvolve's?

    pip install openevolve   # here, or for the Python that --rival names
    python -m experiments.server_speed rival   # about 3 minutes, on an idle machine
    python -m experiments.server_speed long    # 30,000 candidates, about 4 minutes
    python -m experiments.server_speed slots   # about 25 minutes, nearly all of it waiting

The server is a mock in a process of its own, with one edit for each request. It answers at once,
but for `slots`, where a reply takes 1 s and one in twenty 10 s. The evaluator loads the program and
calls it. Each system is timed as a whole command, and by the requests that reach the server, which
leaves its start and its end out.
"""

import asyncio
import json
import multiprocessing
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Literal

import numpy as np
import tyro

import elmjax
from experiments.common import cores, save, spread, timed_command

PROGRAM = "# EVOLVE-BLOCK-START\ndef guess():\n    return {}\n# EVOLVE-BLOCK-END\n"
EVALUATOR = """
import runpy

def evaluate(program_path):
    return {"combined_score": float(runpy.run_path(program_path)["guess"]())}
"""
MOST, SLOTS = 200_000, 16


def serve(port, times, waits, count):
    """Notes when each request came. Its reply takes as long as `waits` says."""

    async def answer(reader, writer):
        while not reader.at_eof():
            try:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
            except (asyncio.IncompleteReadError, ConnectionError):
                break
            times[count.value], count.value = time.time(), count.value + 1
            await asyncio.sleep(waits[count.value - 1])
            message = {
                "role": "assistant",
                "content": f"```python\n{PROGRAM.format(random.random())}```",
            }
            choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
            usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
            body = json.dumps({"choices": choices, "usage": usage}).encode()
            head = (
                b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
            )
            writer.write(head % len(body) + body)
        writer.close()

    async def run():
        server = await asyncio.start_server(answer, "127.0.0.1", 0)
        port.put(server.sockets[0].getsockname()[1])
        await server.serve_forever()

    random.seed(0)
    asyncio.run(run())


class Bench:
    def __init__(self, folder, rival):
        self.task, self.out, context = (
            folder / "task",
            folder / "out",
            multiprocessing.get_context("spawn"),
        )
        self.task.mkdir()
        (self.task / "initial_program.py").write_text(PROGRAM.format(0))
        (self.task / "evaluator.py").write_text(EVALUATOR)
        self._times, self._count = context.RawArray("d", MOST), context.RawValue("i")
        self.waits, port, self.rival = context.RawArray("d", MOST), context.Queue(), rival
        shared = port, self._times, self.waits, self._count
        context.Process(target=serve, args=shared, daemon=True).start()
        self.url = f"http://127.0.0.1:{port.get()}/v1"

    def rates(self, run, candidates):
        self._count.value, started = 0, time.perf_counter()
        more = run(candidates)
        seconds, times = time.perf_counter() - started, self._times[: self._count.value]
        assert len(times) == candidates, f"{len(times)} requests for {candidates} candidates"
        tenths = [(len(part) - 1) / np.ptp(part) for part in np.array_split(times, 10)]
        steady = (candidates - 1) / np.ptp(times)
        return {"whole": candidates / seconds, "steady": steady, "tenths": tenths, **more}

    def slots(self, run, candidates, seed):
        """The share of the slots' time that is spent on requests, from the first to the last."""
        self.waits[:candidates] = np.where(
            np.random.default_rng(seed).random(candidates) < 0.05, 10, 1
        )
        rates, waits = self.rates(run, candidates), np.array(self.waits[:candidates])
        span = np.max(self._times[:candidates] + waits) - self._times[0]
        return {"busy": waits.sum() / span / SLOTS, "seconds": candidates / rates["whole"]}

    def ours(self, candidates, *more):
        flags = [f"--task={self.task}", f"--server={self.url}", "--model=mock", *more]
        cost = timed_command(self.out, "evolve", *flags, f"--evaluations={candidates}")
        assert elmjax.open_run(self.out).summary["statuses"] == {"ok": candidates}
        return cost

    def theirs(self, candidates, workers):
        """Its defaults, but for whole rewrites, as ours are here, and less logging."""
        settings = {
            "log_level": "ERROR",
            "diff_based_evolution": False,
            "llm": {"api_base": self.url, "api_key": "none", "models": [{"name": "mock"}]},
            "evaluator": {"parallel_evaluations": workers, "cascade_evaluation": False},
        }
        with tempfile.TemporaryDirectory() as out:
            (path := Path(out, "config.yaml")).write_text(json.dumps(settings))
            files = [self.task / "initial_program.py", self.task / "evaluator.py"]
            flags = ["--config", path, "--output", out, "--iterations", str(candidates)]
            command = [self.rival, "-m", "openevolve.cli", *files, *flags]
            subprocess.run(command, check=True, capture_output=True, cwd=out)
            best = json.loads(Path(out, "best", "best_program_info.json").read_text())
        assert best["metrics"]["combined_score"] > 0.9
        return {}


def slots(bench, candidates, rounds):
    """In a round, the systems take turns and get the same waits. Other lags get one round."""
    wide = f"--remote.concurrency={SLOTS}"
    systems = {
        "elmjax": lambda count: bench.ours(count, wide),
        "openevolve": lambda count: bench.theirs(count, SLOTS),
    }
    rows = [
        {name: bench.slots(run, candidates, seed) for name, run in systems.items()}
        for seed in range(rounds)
    ]
    lags = {
        lag: bench.slots(
            lambda n, lag=lag: bench.ours(n, wide, f"--remote.lag={lag}"), candidates, 0
        )
        for lag in (0, 32, 64)
    }
    return {"candidates": candidates, "rounds": rows, "lags": lags}


def main(
    part: Literal["rival", "long", "slots"],
    /,
    candidates: int = 1000,
    rounds: int = 3,
    rival: str = sys.executable,
):
    os.environ.pop("OPENAI_API_KEY", None)
    asks = "from importlib.metadata import version; print(version('openevolve'), end='')"
    version = part != "long" and subprocess.check_output([rival, "-c", asks], text=True)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), rival)
        if part == "slots":
            return save("server_slots", {"openevolve": version, **slots(bench, candidates, rounds)})
        if part == "long":
            return save("server_long", bench.rates(bench.ours, 30_000))
        systems = {"elmjax": bench.ours} | {
            f"openevolve, {n} workers": lambda count, n=n: bench.theirs(count, n)
            for n in (cores(), 4 * cores())
        }
        rows = [
            {n: bench.rates(run, candidates) for n, run in systems.items()} for _ in range(rounds)
        ]
    results = {
        name: {kind: spread(row[name][kind] for row in rows) for kind in ("whole", "steady")}
        | {"tenths": rows[0][name]["tenths"]}
        for name in systems
    }
    return save(
        f"server_rival_{candidates}", {"candidates": candidates, "openevolve": version, **results}
    )


if __name__ == "__main__":
    tyro.cli(main)
