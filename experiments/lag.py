"""What does it cost to choose parents ahead, so that a server's slots stay busy?

    python -m experiments.lag   # about 5 minutes

No real model is asked. A mock moves one of the 8 numbers in the last version that it is shown, at
random, and the score is minus the distance to a target. So progress needs a long chain of children,
each of which builds on the last, which is where a lag hurts most.
"""

import json
import math
import re
import shutil
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import tyro

import elmjax
from experiments.common import interval, save

LAGS, MARKS = (0, 16, 32, 64, 128), (256, 1024)


class Distance:
    program = f"{[0.0] * 8}\n"

    def build(self, programs):
        scores = (-math.dist(json.loads(text), [3] * 8) for text in programs)
        return [elmjax.Outcome(elmjax.Status.OK, score) for score in scores]


class Mock(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        shown = re.findall(r"```python\n(.*)", body["messages"][0]["content"])
        numbers, rng = json.loads(shown[-1]), Random(body["seed"])
        numbers[rng.randrange(8)] += round(rng.gauss(0, 1), 2) or 1
        choice = {"message": {"content": f"```\n{numbers}\n```"}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 20}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [choice], "usage": usage}).encode())

    def log_message(self, *_):
        pass


def gains(url, lag, seed):
    """The share of the distance that is gone, after so many children."""
    remote, out = {"concurrency": 16, "lag": lag}, tempfile.mkdtemp()
    settings = {"server": url, "model": "mock", "remote": remote, "seed": seed, "out": out}
    run = elmjax.evolve(task=Distance(), evaluations=MARKS[-1], progress=False, **settings)
    best = {row["evaluations"]: row["best_fitness"] for row in run.history}
    shutil.rmtree(out)
    return [1 - best[mark] / best[0] for mark in MARKS]


def main(seeds: int = 5):
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mock)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, results = f"http://127.0.0.1:{server.server_port}/v1", {}
    for lag in LAGS:
        columns = zip(*(gains(url, lag, seed) for seed in range(seeds)), strict=True)
        results[lag] = dict(zip(MARKS, map(interval, columns), strict=True))
    save("lag", {"seeds": seeds, "gain": results})


if __name__ == "__main__":
    tyro.cli(main)
