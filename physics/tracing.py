"""Chooses numpy or jax.numpy, so that code outside any jit dispatches and compiles nothing."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np


def is_traced(*trees: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def array_module(*trees: object) -> ModuleType:
    return jnp if is_traced(*trees) else np
