"""HTTP requests that end at a deadline, or as soon as their connection is closed."""

import asyncio
import json
import os
import threading
from concurrent.futures import CancelledError
from typing import Any, NamedTuple
from urllib.request import proxy_bypass

import anyio
import httpx2

from elmjax.core import Unavailable, UsageError

MAX_BYTES = 2**26  # Of an answer.
ACCOUNT = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class NoAnswer(Exception):
    """The request ended without a whole answer."""


class Answer(NamedTuple):
    status: int
    headers: httpx2.Headers
    content: bytes


class Connection:
    """Posts JSON to one URL, for any number of threads at once.

    The timeouts of httpx apply to each read, and a thread that reads cannot be interrupted. So the
    requests run as tasks on an event loop, where they can be cancelled.
    """

    def __init__(self, url: str, key: str, seconds: float) -> None:
        try:
            self._url = httpx2.URL(url)
        except (httpx2.InvalidURL, ValueError) as error:
            raise UsageError(f"{url!r} is not a server's URL: {error}") from None
        self._client, self._seconds = _client(self._url, key), seconds
        self.closed, self._lock, self._stop = threading.Event(), threading.Lock(), asyncio.Event()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run_loop, name="elmjax-http", daemon=True).start()

    def post(self, body: dict[str, Any]) -> Answer:
        """Raises NoAnswer for every failure that has no HTTP status."""
        content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
        with self._lock:
            if self.closed.is_set():
                raise NoAnswer("the connection is closed")
            future = asyncio.run_coroutine_threadsafe(self._post(content), self._loop)
        try:
            return future.result()
        except CancelledError:
            raise NoAnswer("the connection is closed") from None
        except TimeoutError:
            raise NoAnswer(f"no whole answer in {self._seconds:g} s (remote.seconds)") from None
        except Exception as error:  # Those of TLS, SOCKS and IDNA have no common base.
            raise NoAnswer(f"{type(error).__name__}: {error}") from None

    def close(self) -> None:
        """Hangs up on the requests in flight. It does not wait."""
        with self._lock:
            if not self.closed.is_set():
                self.closed.set()
                self._loop.call_soon_threadsafe(self._stop.set)

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._stop.wait())
            runner.run(self._client.aclose())  # On exit, the runner cancels what is left.

    async def _post(self, content: bytes) -> Answer:
        with anyio.fail_after(self._seconds):
            async with self._client.stream("POST", self._url, content=content) as response:
                received = bytearray()
                async for chunk in response.aiter_bytes():
                    received += chunk
                    if len(received) > MAX_BYTES:
                        raise ValueError(f"the answer is longer than {MAX_BYTES} bytes")
        return Answer(response.status_code, response.headers, bytes(received))


def _client(url: httpx2.URL, key: str) -> httpx2.AsyncClient:
    headers = httpx2.Headers(
        {header: os.environ[name] for header, name in ACCOUNT.items() if os.environ.get(name)}
        | {"Authorization": f"Bearer {key or 'none'}", "Content-Type": "application/json"},
        encoding="utf-8",
    )
    try:
        verify = httpx2.create_ssl_context()
    except OSError as error:
        raise Unavailable(f"SSL_CERT_FILE or SSL_CERT_DIR cannot be used: {error}") from None
    try:
        return httpx2.AsyncClient(
            headers=headers,
            verify=verify,
            timeout=None,
            follow_redirects=True,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
            # Otherwise httpx sets up every proxy of the environment, even one that is not needed.
            trust_env=not proxy_bypass(url.netloc.decode()),
        )
    except (httpx2.InvalidURL, ValueError, ImportError):  # Its message may hold a password.
        raise Unavailable(
            "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not an http, https or socks5 URL; "
            f"correct it, or add {url.host} to NO_PROXY"
        ) from None
