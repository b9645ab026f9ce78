"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import os
from pathlib import Path

from huggingface_hub import hf_hub_download, snapshot_download

from elmjax.core import UsageError
from elmjax.lm.checkpoint import read_architecture, read_json

FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
]


def locate(name: str | os.PathLike[str]) -> Path:
    """The folder itself, or the Hub model's folder in the cache, downloaded if need be."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if not isinstance(name, str) or name.startswith(("/", ".", "~")) or folder.exists():
        raise UsageError(f"there is no model folder {folder}")
    try:
        # The config comes first: an unsupported model is refused before its weights are fetched.
        read_architecture(read_json(Path(hf_hub_download(name, "config.json"))))
        return Path(snapshot_download(name, allow_patterns=FILES))
    except UsageError:
        raise
    except Exception as error:  # The Hub's client raises its own errors and its transport's.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UsageError(
            f"the model {name!r} is not a folder, and could not be fetched from the Hub: {reason}"
        ) from None
