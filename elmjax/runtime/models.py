"""Opens the model that the settings name.

Heavy modules load inside the functions, so that a mistake in the settings is reported at once.
"""

from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from elmjax.config import Layer
from elmjax.core import PathLike, UsageError
from elmjax.lm.settings import MeshSettings
from elmjax.runtime.hosts import copies, exchange
from elmjax.store import folder as files
from elmjax.train.settings import ScratchSettings, TrainSettings

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from elmjax.lm.model import Model

TOKENIZER_TEXTS = 10_000
Group = TypeVar("Group", bound="DataclassInstance")


def lasting_name(model: str) -> str:
    folder = Path(model).expanduser()
    return str(folder.absolute()) if folder.is_dir() else model


def open_model(name: PathLike, dtype: str, mesh: MeshSettings) -> "Model":
    from elmjax.lm import hub
    from elmjax.lm.mesh import make_mesh
    from elmjax.lm.model import Model
    from physics.cache import enable_compilation_cache

    enable_compilation_cache()
    devices = make_mesh(mesh)
    model = Model(hub.locate(copies.of_model(str(name))), dtype, devices)
    _ = model.tokenizer
    return model


def new_model(
    folder: Path, texts: list[str], shape: ScratchSettings, seed: int, pieces: str = ""
) -> Path:
    """Write a training's starting model, with a tokenizer for these texts, unless it has one."""
    from elmjax.train.scratch import write_new_model

    start, texts = folder / files.START, texts[:: 1 + len(texts) // TOKENIZER_TEXTS]

    def write() -> None:
        if not start.exists():
            with files.staged(start) as stage:
                write_new_model(stage, texts, shape, seed, pieces)

    exchange.from_writer(write)
    return start


def count_copies(mesh: MeshSettings) -> int:
    """Of the model, on all hosts."""
    import jax

    from elmjax.lm.mesh import make_mesh

    return make_mesh(mesh).shape["data"] * jax.process_count()


def with_batches(settings: Group, copies: int) -> Group:
    """Fixes each `batch` that would follow the mesh, so that another mesh takes the same steps."""
    if isinstance(settings, TrainSettings):
        return replace(settings, batch=settings.batch or copies)
    groups: dict[str, Any] = {
        n: group for n, group in vars(settings).items() if is_dataclass(group)
    }
    return replace(settings, **{name: with_batches(g, copies) for name, g in groups.items()})


def with_names(keywords: Layer) -> dict[str, Any]:
    """A training's keywords, with a name in the place of each loaded model, in any group."""
    named = {n: with_names(v) if isinstance(v, Mapping) else v for n, v in keywords.items()}
    if not hasattr(model := keywords.get("model", ""), "checksum"):
        return named
    from elmjax.lm.model import load_model

    stored = load_model(model.name, dtype=model.dtype, mesh=dict(model.transformer.mesh.shape))
    if model.checksum != stored.checksum:
        raise UsageError(
            f"the model's weights are no longer those of {model.name}, and a training must be "
            "able to load them again; give it model=model.save(folder)"
        )
    return {"dtype": model.dtype, **named, "model": model.name}
