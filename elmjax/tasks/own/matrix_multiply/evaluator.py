"""Compiles a product of matrices, checks it against numpy's, and scores its speed in GFLOP/s."""

import ctypes
import subprocess
import time

import numpy as np

SIZE, TIMINGS, TOLERANCE = 384, 7, 1e-3
COMPILE = ["g++", "-O3", "-march=native", "-std=c++17", "-shared", "-fPIC", "-o", "product.so"]


def evaluate(program_path):
    built = subprocess.run([*COMPILE, program_path], capture_output=True, text=True)
    if built.returncode:
        return {"compiler": built.stderr}
    run, seconds = ctypes.CDLL("./product.so").run, []
    for _ in range(TIMINGS):  # The matrices are new each time, so no answer can be kept.
        a, b = np.random.uniform(-1, 1, (2, SIZE, SIZE)).astype(np.float32)
        product, expected = np.zeros_like(a), a @ b
        started = time.perf_counter()
        run(a.ctypes, b.ctypes, product.ctypes, SIZE)
        seconds.append(time.perf_counter() - started)
        if not (error := np.abs(product - expected).max()) < TOLERANCE:
            return {"wrong": f"an entry of the product is off by {error:.3g}"}
    return {"combined_score": 2 * SIZE**3 / np.median(seconds) / 1e9}
