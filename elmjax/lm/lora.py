"""Gives a transformer low-rank adapters, and folds them back into its weights."""

import jax
import jax.numpy as jnp
from flax import nnx

from elmjax.lm.layers import Adapter, Linear, product
from elmjax.lm.mesh import replicated
from elmjax.lm.transformer import Transformer


def with_adapters(model: Transformer, rank: int, alpha: float, seed: int) -> Transformer:
    """A copy that shares the weights, with an adapter on every projection of every block."""
    model, rngs = nnx.clone(model), nnx.Rngs(seed)
    for linear in _linears(model):
        outputs, inputs = linear.weight.shape
        adapter = Adapter(inputs, outputs, rank, alpha, rngs)
        linear.adapter = nnx.data(jax.device_put(adapter, replicated(model.mesh)))
    return model


def merged(model: Transformer) -> Transformer:
    """A copy that computes the same with no adapters, its weights in the model's dtype."""
    model = nnx.clone(model)
    for linear in _linears(model):
        if (adapter := linear.adapter) is not None:
            weight = linear.weight[...]
            change = product("or,ri->oi", adapter.up[...], adapter.down[...], jnp.float32)
            whole = (weight + adapter.scale * change).astype(model.shape.dtype)
            linear.weight.set_value(jax.device_put(whole, weight.sharding))
            linear.adapter = nnx.data(None)
    return jax.tree.map(lambda array: array.astype(model.shape.dtype), model)


def _linears(model: Transformer) -> list[Linear]:
    return [node for _, node in nnx.iter_graph(model) if isinstance(node, Linear)]
