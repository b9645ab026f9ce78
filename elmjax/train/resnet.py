"""ResNet (He et al. 2016) with bottleneck blocks, and its Hugging Face checkpoints.

A batch here is a handful of terrains, too few for batch statistics. So each batch norm is folded
into a scale and a bias, which then learn.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from elmjax.core import UsageError
from elmjax.lm.tensors import open_tensors

NORM_EPSILON = 1e-5
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # Of ImageNet's colours.
REQUIRED = {
    "model_type": "resnet",
    "layer_type": "bottleneck",
    "hidden_act": "relu",
    "num_channels": 3,
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}


@dataclass(frozen=True)
class Shape:
    stem: int
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    pixels: int  # The side of its images.


SMALL = Shape(8, (16, 32), (1, 1), 64)


def read_shape(config: dict[str, Any]) -> Shape:
    for key, wanted in REQUIRED.items():
        if (value := config.get(key, None if key == "model_type" else wanted)) != wanted:
            raise UsageError(f"a terrain network needs a ResNet whose {key} is {wanted}: {value}")
    try:
        widths, depths = tuple(config["hidden_sizes"]), tuple(config["depths"])
        return Shape(config["embedding_size"], widths, depths, 224)
    except KeyError as error:
        raise UsageError(f"the ResNet's config.json lacks {error}") from None


class Convolution(nnx.Module):
    def __init__(self, inputs: int, outputs: int, side: int, stride: int, rngs: nnx.Rngs) -> None:
        self.stride = stride
        start = nnx.initializers.he_normal()(rngs.params(), (side, side, inputs, outputs))
        self.kernel = nnx.Param(start)
        self.scale, self.bias = nnx.Param(jnp.ones(outputs)), nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: jax.Array) -> jax.Array:
        kernel, axes = self.kernel[...], ("NHWC", "HWIO", "NHWC")
        padding = [(len(kernel) // 2,) * 2] * 2
        x = jax.lax.conv_general_dilated(
            x, kernel, [self.stride] * 2, padding, dimension_numbers=axes, precision="highest"
        )
        return x * self.scale[...] + self.bias[...]


class Bottleneck(nnx.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, rngs: nnx.Rngs) -> None:
        narrow, same = outputs // 4, inputs == outputs and stride == 1
        sizes = (inputs, narrow, 1, 1), (narrow, narrow, 3, stride), (narrow, outputs, 1, 1)
        self.layer = nnx.List([Convolution(*size, rngs) for size in sizes])
        self.shortcut = nnx.data(None if same else Convolution(inputs, outputs, 1, stride, rngs))

    def __call__(self, x: jax.Array) -> jax.Array:
        first, second, third = self.layer
        change = third(jax.nn.relu(second(jax.nn.relu(first(x)))))
        return jax.nn.relu(change + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(nnx.Module):
    def __init__(self, shape: Shape, rngs: nnx.Rngs) -> None:
        self.shape, self.stem = shape, Convolution(3, shape.stem, 7, 2, rngs)
        self.stages: nnx.List[nnx.List[Bottleneck]] = nnx.List()
        inputs = shape.stem, *shape.widths
        for width, before, depth in zip(shape.widths, inputs, shape.depths, strict=False):
            first = Bottleneck(before, width, 2 if len(self.stages) else 1, rngs)
            rest = [Bottleneck(width, width, 1, rngs) for _ in range(depth - 1)]
            self.stages.append(nnx.List([first, *rest]))

    def __call__(self, images: jax.Array) -> jax.Array:
        """[images, height, width, 3] colours from 0 to 1, to [images, features]."""
        x = jax.nn.relu(self.stem((images - jnp.array(MEAN)) / jnp.array(DEVIATION)))
        x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        for stage in self.stages:
            for block in stage:
                x = block(x)
        return x.mean(axis=(1, 2))


def read_resnet(folder: Path, shape: Shape) -> ResNet:
    network, tensors = nnx.eval_shape(lambda: ResNet(shape, nnx.Rngs(0))), open_tensors(folder)

    def read(name: str) -> np.ndarray:
        if not (tensor := tensors.get(f"resnet.{name}") or tensors.get(name)):
            raise UsageError(f"the checkpoint in {folder} lacks the tensor {name}")
        return tensor().astype(np.float32)

    for path, layer in list(nnx.iter_graph(network)):
        if isinstance(layer, Convolution):
            name = "embedder.embedder"
            if path != ("stem",):
                name = ".".join(map(str, ["encoder", *path[:2], "layers", *path[2:]]))
            gain, bias, mean, variance = (
                read(f"{name}.normalization.{part}")
                for part in ("weight", "bias", "running_mean", "running_var")
            )
            kernel = read(f"{name}.convolution.weight").transpose(2, 3, 1, 0)
            if kernel.shape != layer.kernel.shape:
                raise UsageError(f"{name} in {folder} has another shape than config.json gives")
            scale = gain / np.sqrt(variance + NORM_EPSILON)
            layer.kernel.set_value(jnp.asarray(kernel))
            layer.scale.set_value(jnp.asarray(scale))
            layer.bias.set_value(jnp.asarray(bias - mean * scale))
    return network
