"""How many candidates a second does the machinery allow, beside OpenEvolve's?

    pip install openevolve
    python -m experiments.server_speed rival   # about 3 minutes, on an idle machine
    python -m experiments.server_speed long    # 100,000 candidates, about 9 minutes

The server is a mock that answers at once, in a process of its own, with one edit for each request.
The evaluator loads the program and calls it. Each system is timed as a whole command, and by the
requests that reach the server, which leaves its start and its end out.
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
from importlib import metadata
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
MOST = 200_000


def serve(port, times, count):
    """Notes when each request came."""

    async def answer(reader, writer):
        while not reader.at_eof():
            try:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
            except (asyncio.IncompleteReadError, ConnectionError):
                break
            times[count.value], count.value = time.time(), count.value + 1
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
    def __init__(self, folder):
        self.task, self.out, context = (
            folder / "task",
            folder / "out",
            multiprocessing.get_context("spawn"),
        )
        self.task.mkdir()
        (self.task / "initial_program.py").write_text(PROGRAM.format(0))
        (self.task / "evaluator.py").write_text(EVALUATOR)
        self._times, self._count = context.RawArray("d", MOST), context.RawValue("i")
        port = context.Queue()
        context.Process(target=serve, args=(port, self._times, self._count), daemon=True).start()
        self.url = f"http://127.0.0.1:{port.get()}/v1"

    def rates(self, run, candidates):
        self._count.value, started = 0, time.perf_counter()
        more = run(candidates)
        seconds, times = time.perf_counter() - started, self._times[: self._count.value]
        assert len(times) == candidates, f"{len(times)} requests for {candidates} candidates"
        tenths = [(len(part) - 1) / np.ptp(part) for part in np.array_split(times, 10)]
        steady = (candidates - 1) / np.ptp(times)
        return {"whole": candidates / seconds, "steady": steady, "tenths": tenths, **more}

    def ours(self, candidates):
        flags = [f"--task={self.task}", f"--server={self.url}", "--model=mock"]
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
            command = [sys.executable, "-m", "openevolve.cli", *files, *flags]
            subprocess.run(command, check=True, capture_output=True, cwd=out)
            best = json.loads(Path(out, "best", "best_program_info.json").read_text())
        assert best["metrics"]["combined_score"] > 0.9
        return {}


def main(part: Literal["rival", "long"], /, candidates: int = 1000, rounds: int = 3):
    os.environ.pop("OPENAI_API_KEY", None)
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        if part == "long":
            return save("server_long", bench.rates(bench.ours, 100_000))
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
    version = metadata.version("openevolve")
    return save(
        f"server_rival_{candidates}", {"candidates": candidates, "openevolve": version, **results}
    )


if __name__ == "__main__":
    tyro.cli(main)
