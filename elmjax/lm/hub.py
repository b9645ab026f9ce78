"""Finds a model's files, in a folder or on the Hugging Face Hub."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download

from elmjax.core import PathLike, UsageError
from elmjax.lm.architecture import read_architecture
from elmjax.lm.tensors import PYTORCH, SAFETENSORS, read_json

CONFIG, GENERATION = "config.json", "generation_config.json"
# What goes with the weights and the config, if the model has it.
EXTRA_FILES = [
    GENERATION,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
]


def locate(name: PathLike, check: Callable[[dict[str, Any]], Any] = read_architecture) -> Path:
    """The folder itself, or the Hub model's folder in the cache, downloaded if need be."""
    if folder := local_folder(name):
        return folder
    # The config comes first: an unsupported model is refused before its weights are fetched.
    check(read_config(name))
    with _hub_errors(name):
        for weights in (SAFETENSORS, PYTORCH):
            files = [weights, f"{weights}.index.json", weights.replace(".", "-*.")]
            folder = Path(
                snapshot_download(str(name), allow_patterns=[CONFIG, *EXTRA_FILES, *files])
            )
            if any(folder.glob(f"{weights}*")):
                break
    assert folder
    return folder


def read_config(name: PathLike) -> dict[str, Any]:
    """It fetches no other file."""
    if folder := local_folder(name):
        return read_json(folder / CONFIG)
    with _hub_errors(name):
        path = Path(hf_hub_download(str(name), CONFIG))
    return read_json(path)


def local_folder(name: PathLike) -> Path | None:
    """None for a name on the Hub."""
    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if not isinstance(name, str) or name.startswith(("/", ".", "~")) or folder.exists():
        raise UsageError(f"there is no model folder {folder}")
    return None


@contextmanager
def empty_folder(name: PathLike) -> Iterator[Path]:
    """Makes the folder that a model is written to. Nothing is ever overwritten."""
    folder = Path(name).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty; write the model to a new folder")
        yield folder
    except OSError as error:
        raise UsageError(f"cannot write a model to {folder}: {error.strerror}") from None


@contextmanager
def _hub_errors(name: PathLike) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The Hub's client raises its own errors and its transport's.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UsageError(
            f"the model {name!r} is not a folder, and could not be fetched from the Hub: {reason}"
        ) from None
