"""The most arithmetic and memory traffic that this host's devices can do, as measured."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from elmjax.runtime.benchmark.figures import timed

# For each device: the side of the matrices, and the numbers that are copied, which no cache holds.
CPU_SIZES, ACCELERATOR_SIZES = (2048, 1 << 26), (8192, 1 << 28)


@dataclass(frozen=True)
class Peaks:
    flops: dict[str, float]  # A second, in large products of matrices of each type.
    bandwidth: float  # Bytes read and written in a second.

    def nearest(self, dtype: str, flops: float, traffic: float = 0) -> tuple[str, float]:
        """The limit that so many operations and bytes a second come nearest to, and their share."""
        shares = {
            f"{dtype} arithmetic": flops / self.flops[dtype],
            "memory bandwidth": traffic / self.bandwidth,
        }
        return max(shares.items(), key=lambda item: item[1])


def measure_peaks() -> Peaks:
    devices, on_cpu = jax.local_devices(), jax.default_backend() == "cpu"
    side, numbers = CPU_SIZES if on_cpu else ACCELERATOR_SIZES
    each = NamedSharding(Mesh(np.array(devices), ("devices",)), PartitionSpec("devices"))

    def flops(dtype: str) -> float:
        # A chip runs faster on zeros than it can on real numbers.
        draw = partial(jax.random.normal, shape=(len(devices), side, side), dtype=dtype)
        matrices = jax.jit(draw, out_shardings=each)(jax.random.key(0))
        precision = "highest" if dtype == "float32" else "default"
        multiply = jax.jit(partial(jnp.matmul, precision=precision))
        return timed(2 * side * matrices.size, partial(multiply, matrices, matrices)).rate.most

    array = jnp.ones(len(devices) * numbers, "float32", device=each)
    add_one = jax.jit(lambda a: a + 1, donate_argnums=0)

    def rewrite() -> None:
        nonlocal array
        array = add_one(array).block_until_ready()

    bandwidth = timed(2 * array.nbytes, rewrite).rate.most
    dtypes = ["float32"] if on_cpu else ["float32", "bfloat16"]
    return Peaks({dtype: flops(dtype) for dtype in dtypes}, bandwidth)
