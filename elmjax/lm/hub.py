"""Finds a model's files, in a folder or on the Hugging Face Hub."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download

from elmjax.core import UsageError
from elmjax.lm.architecture import read_architecture
from elmjax.lm.tensors import PYTORCH, SAFETENSORS, read_json

CONFIG = "config.json"
# What goes with the weights and the config, if the model has it.
COMPANIONS = [
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
]


def locate(
    name: str | os.PathLike[str], check: Callable[[dict[str, Any]], Any] = read_architecture
) -> Path:
    """The folder itself, or the Hub model's folder in the cache, downloaded if need be."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if not isinstance(name, str) or name.startswith(("/", ".", "~")) or folder.exists():
        raise UsageError(f"there is no model folder {folder}")
    try:
        # The config comes first: an unsupported model is refused before its weights are fetched.
        check(read_json(Path(hf_hub_download(name, CONFIG))))
        for weights in (SAFETENSORS, PYTORCH):
            files = [weights, f"{weights}.index.json", weights.replace(".", "-*.")]
            folder = Path(snapshot_download(name, allow_patterns=[CONFIG, *COMPANIONS, *files]))
            if any(folder.glob(f"{weights}*")):
                break
    except UsageError:
        raise
    except Exception as error:  # The Hub's client raises its own errors and its transport's.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UsageError(
            f"the model {name!r} is not a folder, and could not be fetched from the Hub: {reason}"
        ) from None
    return folder
