"""The named arrays of a model's folder: safetensors, or for reading also PyTorch's zip files."""

import json
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from elmjax.core import Unavailable, UsageError

SAFETENSORS, PYTORCH = "model.safetensors", "pytorch_model.bin"
STORAGES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": jnp.bfloat16,
    "BoolStorage": np.bool,
    "ByteStorage": np.uint8,
    "LongStorage": np.int64,
}


@dataclass(frozen=True)
class Tensor:
    """Nothing of it is read until it is called for."""

    shape: tuple[int, ...]
    part: Callable[[tuple[slice, ...]], np.ndarray]

    def __call__(self) -> np.ndarray:
        return self.part((slice(None),) * len(self.shape))


Tensors = dict[str, Tensor]


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} does not hold a JSON object")
    return content


def open_tensors(folder: Path) -> Tensors:
    for name, opener in ((SAFETENSORS, open_safetensors), (PYTORCH, _open_pytorch)):
        if (folder / name).exists():
            return opener(folder / name)
        if (index := folder / f"{name}.index.json").exists():
            shards = set(read_json(index).get("weight_map", {}).values())
            return {key: read for shard in shards for key, read in opener(folder / shard).items()}
    raise UsageError(f"{folder} holds neither {SAFETENSORS} nor {PYTORCH}, whole or in shards")


def open_safetensors(path: Path) -> Tensors:
    try:
        file = safe_open(path, framework="numpy")
    except (OSError, SafetensorError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    names = file.keys()
    slices = {name: file.get_slice(name) for name in names}
    return {name: Tensor(tuple(s.get_shape()), s.__getitem__) for name, s in slices.items()}


def write_safetensors(path: Path, arrays: dict[str, np.ndarray], **metadata: str) -> None:
    """The library alone would ignore the umask, and let only the owner read the file."""
    path.touch()
    mode = path.stat().st_mode
    try:
        save_file(arrays, path, metadata=metadata or None)
    except SafetensorError as error:
        raise Unavailable(f"cannot write {path}: {error}") from None
    path.chmod(mode)


def _open_pytorch(path: Path) -> Tensors:
    """Models as old as CarperAI's come as a pickle. It may name nothing but a tensor's parts."""

    @lru_cache(1)  # A zip file gives no part of a tensor without the rest.
    def read(storage: tuple[Any, ...], offset: int, shape: Any, strides: Any) -> np.ndarray:
        try:
            _, dtype, key, *_ = storage
            data = archive.read(f"{root}/data/{key}")
            size = np.dtype(dtype).itemsize
            # Unlike a bare change of strides, this constructor checks them against the buffer.
            return np.ndarray(shape, dtype, data, offset * size, [s * size for s in strides]).copy()
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
            raise UsageError(f"cannot read {path}: {error}") from None

    def part(description: tuple[Any, ...], index: tuple[slice, ...]) -> np.ndarray:
        return read(*description)[index]

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("collections", "OrderedDict"):
                return OrderedDict
            if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
                return lambda *parts: parts[:4]
            if module == "torch" and name in STORAGES:
                return np.dtype(STORAGES[name])
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is no part of a tensor")

        def persistent_load(self, storage: Any) -> Any:
            return storage

    try:
        archive = zipfile.ZipFile(path)
        root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as file:
            found = Unpickler(file).load()
        hash(tuple(found.values()))  # Fails on anything but numbers, names and tuples of them.
        return {name: Tensor(tuple(d[2]), partial(part, d)) for name, d in found.items()}
    except Exception as error:  # A damaged pickle may raise anything.
        raise UsageError(f"cannot read {path}: {error}") from None
