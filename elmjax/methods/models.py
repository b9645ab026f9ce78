"""Opens the model that the settings name.

Heavy modules load inside the functions, so that a mistake in the settings is reported at once.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from elmjax.core import UsageError
from elmjax.methods.operators import uses_model
from elmjax.methods.settings import Settings
from elmjax.store import folder as files

if TYPE_CHECKING:
    from elmjax.lm.model import Model

TOKENIZER_TEXTS = 10_000


def lasting_name(model: str) -> str:
    folder = Path(model).expanduser()
    return str(folder.absolute()) if folder.is_dir() else model


def open_model(name: str, settings: Any) -> "Model":
    from elmjax.lm.model import load_model
    from physics.cache import keep_compiled_programs

    keep_compiled_programs()
    model = load_model(name, dtype=settings.dtype, model_parallel=settings.model_parallel)
    _ = model.codec
    return model


def starting_model(folder: Path, settings: Any, texts: list[str], pieces: str = "") -> "Model":
    """A training's `model`; or if it names none, a new one with a tokenizer for these texts."""
    from elmjax.train.scratch import write_new_model

    start, texts = folder / files.START, texts[:: 1 + len(texts) // TOKENIZER_TEXTS]
    if not settings.model and not start.exists():
        with files.staged(start) as stage:
            write_new_model(stage, texts, settings.scratch, settings.seed, pieces)
    return open_model(settings.model or str(start), settings)


def make_model(settings: Settings) -> "Model | None":
    """None if the run uses no model, or a server's."""
    if settings.server or not uses_model(settings):
        return None
    try:
        return open_model(settings.model, settings)
    except UsageError as error:
        flag = "--gp.variant tutorial" if settings.method == "llm-gp" else "--mutator ast"
        raise UsageError(
            f"{error}\nGive --model another name or folder, or evolve without one: {flag}"
        ) from None
