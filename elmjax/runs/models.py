"""The model that a run asks, whether it is loaded here or runs on a server."""

import copy
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from elmjax.core import Unavailable, UsageError
from elmjax.lm.calls import ReplyLog
from elmjax.mutate.language_model import LanguageModel
from elmjax.runs import servers
from elmjax.runs.method import method_of
from elmjax.runs.operators import uses_model
from elmjax.runs.settings import Settings
from elmjax.runtime.hosts.sharing import SharedModel, WriterModel
from elmjax.runtime.models import count_copies, open_model

if TYPE_CHECKING:
    from elmjax.lm.model import Model


def local_model(settings: Settings, loaded: "Model | None") -> "Model | None":
    """None if the run uses no model, or a server's. The user's own is never trained in place."""
    if settings.server or not uses_model(settings):
        return None
    if loaded:
        return copy.copy(loaded)
    count_copies(settings.mesh)  # A mistake in the mesh is none of the model's.
    try:
        return open_model(settings.model, settings.dtype, settings.mesh)
    except Unavailable:
        raise
    except UsageError as error:
        flags = method_of(settings).without_model
        raise UsageError(
            f"{error}\nGive --model another name or folder, or evolve without one: {flags}"
        ) from None


def language_model(
    settings: Settings, local: "Model | None", stack: ExitStack, log: ReplyLog | None = None
) -> LanguageModel | None:
    """What the operators ask. The stack closes a server's connections."""
    if settings.server:
        return WriterModel(stack.enter_context(closing(servers.connect(settings, log))))
    if not local:
        return None
    from elmjax.mutate.local import LocalModel

    return SharedModel(LocalModel(local))
