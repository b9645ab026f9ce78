"""The transformer's CPU kernel, against numpy in float64 and against XLA's own gradients."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from elmjax.lm import native


@pytest.fixture(autouse=True)
def _built():
    if not native.projects("float32"):
        pytest.skip("the kernel needs a C++ compiler and one CPU device")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 33, 13), (9, 7, 97), (131, 40, 200)])
def test_projections_of_ragged_sizes(shape):
    x, weight = normal(*shape[:2]), normal(shape[2], shape[1])
    np.testing.assert_allclose(native.project(x, weight), np.float64(x) @ weight.T, atol=2e-5)


def test_a_projections_gradient():
    x, weight, pull = normal(3, 5), normal(4, 5), normal(3, 4)
    of_x, of_weight = jax.vjp(native.project, x, weight)[1](jnp.asarray(pull))
    np.testing.assert_allclose(of_x, pull @ weight, atol=1e-5)
    np.testing.assert_allclose(of_weight, pull.T @ x, atol=1e-5)


@pytest.mark.parametrize(("size", "sharpness"), [(8, 1), (32, 0.1), (104, 5)])
def test_attention_under_any_mask(size, sharpness):
    query, (keys, values) = sharpness * normal(5, 2, 3, 7, size), normal(2, 3, 2, 40, size)
    which, visible = np.array([2, 0, 0, 1, 2]), normal(5, 7, 40) > np.linspace(-3, 2, 7)[:, None]
    visible[..., 17] = True
    mixed, total, peak = native.attend(query, keys, values, visible, which)

    scores = np.einsum("bkgtd,bksd->bkgts", np.float64(query), keys[which])
    weights = np.exp(scores) * visible[:, None, None]
    mass = weights.sum(axis=-1, keepdims=True)
    expected = np.einsum("bkgts,bksd->bkgtd", weights / mass, values[which])
    np.testing.assert_allclose(mixed / total, expected, atol=1e-4)
    np.testing.assert_allclose(np.log(total) + peak, np.log(mass), atol=1e-4)


@pytest.mark.parametrize("size", [8, 40])
def test_attentions_gradient(size):
    inputs = normal(2, 3, 2, 24, size) / 3, *normal(2, 2, 3, 24, size)
    visible, pull = (normal(2, 24, 24) > 0) | np.eye(24, dtype=bool), normal(2, 3, 2, 24, size)

    def by_kernel(*inputs):
        mixed, total, _ = native.attend(*inputs, visible)
        return jnp.sum(pull * mixed / total)

    def by_xla(query, keys, values):
        scores = jnp.einsum("bkgtd,bksd->bkgts", query, keys)
        weights = jax.nn.softmax(scores, where=visible[:, None, None])
        return jnp.sum(pull * jnp.einsum("bkgts,bksd->bkgtd", weights, values))

    ours, theirs = (jax.jit(jax.grad(f, (0, 1, 2)))(*inputs) for f in (by_kernel, by_xla))
    np.testing.assert_allclose(np.concatenate(ours, None), np.concatenate(theirs, None), atol=1e-4)
