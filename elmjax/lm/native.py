"""The C++ in kernel/: float32 projections and attention, for a model on one CPU device.

XLA's own are slow just where trees of prompts need them: for few tokens, and under sparse masks.
"""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, linear_call

from elmjax.lm import platform
from elmjax.lm.architecture import Architecture
from physics.compiler import register

KERNEL = Path(__file__).with_name("kernel")
TARGETS = {"Project": "elmjax_project", "Attend": "elmjax_attend", "AttendBack": "elmjax_back"}


def projects(dtype: str) -> bool:
    return dtype == "float32" and _is_available()


def attends(shape: Architecture) -> bool:
    return shape.head_size % 8 == 0 and projects(shape.dtype)


@functools.cache
def _is_available() -> bool:
    if not platform.is_cpu() or jax.device_count() > 1:
        return False
    cost = "models sample at about half the speed"
    return register(KERNEL, TARGETS, ["-ffp-contract=fast"], cost) is not None


@jax.custom_jvp
def project(x: jax.Array, weight: jax.Array) -> jax.Array:
    """[tokens, inputs] times [outputs, inputs]."""
    assert x.shape[1] == weight.shape[1]
    result = jax.ShapeDtypeStruct((len(x), len(weight)), jnp.float32)
    return jax.ffi.ffi_call(TARGETS["Project"], result, vmap_method="sequential")(x, weight)


@functools.partial(project.defjvp, symbolic_zeros=True)
def _project_jvp(primals: tuple[Any, Any], tangents: tuple[Any, Any]) -> tuple[Any, Any]:
    (x, weight), (dx, dweight) = primals, tangents
    terms = [] if isinstance(dx, SymbolicZero) else [jnp.einsum("ti,oi->to", dx, weight)]
    if not isinstance(dweight, SymbolicZero):
        # XLA divides a weight's gradient, which is a long sum, among its threads. Its rounding, and
        # so a trained model, would then depend on the number of cores.
        terms.append(linear_call(project, lambda x, dy: project(dy.T, x.T), x, dweight))
    return project(x, weight), sum(terms)


def attend(
    query: jax.Array,
    keys: jax.Array,
    values: jax.Array,
    mask: jax.Array,
    which: jax.Array | None = None,
) -> list[jax.Array]:
    """The undivided output, the sum of the weights, and the largest score.

    Row `b` reads its own cache, or with no gradient `which[b]`.
    """
    (rows, heads, _, time, size), slots = query.shape, keys.shape[2]
    assert keys.shape == values.shape == (len(keys), heads, slots, size)
    assert slots % 8 == size % 8 == 0 and len(keys if which is None else which) == rows
    arguments = query, keys, values, jnp.broadcast_to(mask, (rows, time, slots))
    outputs = _attend_own(*arguments) if which is None else _attend(*arguments, which)
    output, total, max_score = jnp.split(outputs, [size, size + 1], -1)
    return [output, total, jax.lax.stop_gradient(max_score)]


def _attend(
    query: jax.Array, keys: jax.Array, values: jax.Array, mask: jax.Array, which: jax.Array
) -> jax.Array:
    result = jax.ShapeDtypeStruct((*query.shape[:-1], query.shape[-1] + 2), jnp.float32)
    call = jax.ffi.ffi_call(TARGETS["Attend"], result)
    return call(query, keys, values, which.astype(jnp.int32), mask)


@jax.custom_vjp
def _attend_own(query: jax.Array, keys: jax.Array, values: jax.Array, mask: jax.Array) -> jax.Array:
    return _attend(query, keys, values, mask, jnp.arange(len(query)))


def _attend_forward(*arguments: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    outputs = _attend_own(*arguments)
    return outputs, (*arguments, outputs)


def _attend_backward(residuals: tuple[jax.Array, ...], cotangents: jax.Array) -> tuple[Any, ...]:
    results = [jax.ShapeDtypeStruct(array.shape, jnp.float32) for array in residuals[:3]]
    return *jax.ffi.ffi_call(TARGETS["AttendBack"], results)(*residuals, cotangents), None


_attend_own.defvjp(_attend_forward, _attend_backward)
