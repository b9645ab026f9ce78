"""From `--server` and the `remote` settings to the models that answer."""

import math
import os
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from elmjax.core import UsageError
from elmjax.runs.operators import specs_of, uses_model
from elmjax.runs.settings import Settings

if TYPE_CHECKING:
    from elmjax.mutate.remote import RemoteModel

ENDPOINTS = {"/chat/completions": "chat", "/completions": "completions"}
NO_TRAINING = "a model on a server cannot be trained"


class Member(NamedTuple):
    weight: float
    model: str
    url: str


def check(settings: Settings) -> None:
    if not settings.server:
        if settings.remote.ensemble:
            raise UsageError("remote.ensemble names the models of a server; give --server too")
        return
    _members(settings)
    if not uses_model(settings):
        raise UsageError("these operators ask no model; leave out --server, or choose others")
    if settings.retrain_every:
        raise UsageError(
            f"{NO_TRAINING}. Search with it frozen (--method funsearch, and no --retrain-every), "
            "or leave out --server to load --model here"
        )
    if not _chats(settings):
        if settings.prompt.style == "chat":
            raise UsageError("prompt.style chat needs the chat endpoint: --remote.api chat")
    elif settings.prompt.style == "base" or any(
        s.continues_text for s in specs_of(settings).values()
    ):
        raise UsageError(
            "lm, diff and prompt.style base continue a text, so they need --remote.api completions"
        )


def connect(settings: Settings) -> "RemoteModel":
    from elmjax.lm.server import Server
    from elmjax.mutate.remote import RemoteModel

    remote, chats = settings.remote, _chats(settings)
    key = os.environ.get(remote.key_variable, "").strip()
    if not key and remote.key_variable != Settings().remote.key_variable:
        raise UsageError("remote.key_variable names an environment variable that is not set")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"the key in {remote.key_variable} holds characters that no key has")
    ensemble = [
        (
            weight,
            Server(
                url, model, chats=chats, key=key, retries=remote.retries, seconds=remote.seconds
            ),
        )
        for weight, model, url in _members(settings)
    ]
    return RemoteModel(ensemble, remote.concurrency, settings.siblings or 1)


def model_and_url(entry: str) -> tuple[str, str]:
    """From NAME@URL, or from NAME alone."""
    model, at, rest = entry.partition("@http")
    return model, at and f"http{rest}"


def _members(settings: Settings) -> list[Member]:
    members = []
    for entry, weight in (settings.remote.ensemble or {settings.model: 1.0}).items():
        model, own = model_and_url(entry)
        url = _read_url(own or settings.server or "")[0]
        if not 0 <= weight < math.inf:
            raise UsageError(f"in remote.ensemble, the weight of {model} must be 0 or more")
        members.append(Member(weight, model, url))
    if not any(member.weight for member in members):
        raise UsageError("remote.ensemble gives no model any weight")
    return members


def _chats(settings: Settings) -> bool:
    api = settings.remote.api
    return (_read_url(settings.server or "")[1] if api == "auto" else api) == "chat"


def _read_url(url: str) -> tuple[str, str]:
    """The address under which the endpoints lie, and the endpoint that the URL names."""
    if "@" in url or "?" in url:  # It is stored with the run, and shown.
        raise UsageError(
            "a server's URL may hold no password or query; put the key in OPENAI_API_KEY"
        )
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not sound or not url.isprintable() or " " in url:
        raise UsageError(f"{url!r} is not a server's URL, such as http://localhost:8000/v1")
    url = url.rstrip("/")
    for ending, api in ENDPOINTS.items():
        if url.endswith(ending):
            return url.removesuffix(ending), api
    return url if parts.path.strip("/") else f"{url}/v1", "chat"
