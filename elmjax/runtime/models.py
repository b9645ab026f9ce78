"""Opens the model that the settings name.

Heavy modules load inside the functions, so that a mistake in the settings is reported at once.
"""

from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmjax.core import Unavailable, UsageError
from elmjax.lm.settings import MeshSettings
from elmjax.runs.operators import uses_model
from elmjax.runs.settings import Settings
from elmjax.runtime.hosts import copies, exchange
from elmjax.store import folder as files
from elmjax.train.settings import TrainSettings

if TYPE_CHECKING:
    from elmjax.lm.model import Model

TOKENIZER_TEXTS = 10_000


def lasting_name(model: str) -> str:
    folder = Path(model).expanduser()
    return str(folder.absolute()) if folder.is_dir() else model


def open_model(name: str, settings: Any) -> "Model":
    from elmjax.lm import hub
    from elmjax.lm.mesh import make_mesh
    from elmjax.lm.model import Model
    from physics.cache import enable_compilation_cache

    enable_compilation_cache()
    mesh = make_mesh(settings.mesh)
    model = Model(hub.locate(copies.of_model(name)), settings.dtype, mesh)
    _ = model.tokenizer
    return model


def starting_model(folder: Path, settings: Any, texts: list[str], pieces: str = "") -> "Model":
    """A training's `model`; or if it names none, a new one with a tokenizer for these texts."""
    from elmjax.train.scratch import write_new_model

    start, texts = folder / files.START, texts[:: 1 + len(texts) // TOKENIZER_TEXTS]

    def write() -> None:
        if not settings.model and not start.exists():
            with files.staged(start) as stage:
                write_new_model(stage, texts, settings.scratch, settings.seed, pieces)

    exchange.from_writer(write)
    return open_model(settings.model or str(start), settings)


def count_copies(mesh: MeshSettings) -> int:
    """Of the model, on all hosts."""
    import jax

    from elmjax.lm.mesh import make_mesh

    return make_mesh(mesh).shape["data"] * jax.process_count()


def with_batches(settings: Any, copies: int) -> Any:
    """Fixes each `batch` that would follow the mesh, so that another mesh takes the same steps."""
    if isinstance(settings, TrainSettings):
        return replace(settings, batch=settings.batch or copies)
    groups = {name: group for name, group in vars(settings).items() if is_dataclass(group)}
    return replace(settings, **{name: with_batches(g, copies) for name, g in groups.items()})


def make_model(settings: Settings) -> "Model | None":
    """None if the run uses no model, or a server's."""
    if settings.server or not uses_model(settings):
        return None
    count_copies(settings.mesh)  # A mistake in the mesh is none of the model's.
    try:
        return open_model(settings.model, settings)
    except Unavailable:
        raise
    except UsageError as error:
        flag = "--gp.variant tutorial" if settings.method == "llm-gp" else "--mutator ast"
        raise UsageError(
            f"{error}\nGive --model another name or folder, or evolve without one: {flag}"
        ) from None
