"""The client of a model server, on a mock that misbehaves as real servers do."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain, repeat

import pytest
from mock_server import MockServer, completion, failure

from elmjax.core import Unavailable, UsageError
from elmjax.lm import server as client
from elmjax.lm import server_connection
from elmjax.lm.server import CompletionRequest, ContextLengthExceeded, PromptRefused, Server

HEAD = b"HTTP/1.1 200 OK\r\n"


def sound(body):
    return completion(*["reply"] * body.get("n", 1))


def request(prompt="word " * 80, replies=1, max_tokens=4096):
    messages = [{"role": "user", "content": prompt}]
    return CompletionRequest(messages, replies, 0, max_tokens, 1.0, 1.0, ())


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setattr(client, "FIRST_WAIT", 0.001)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with closing(MockServer(sound)) as server:
        yield server


@pytest.fixture
def connect(mock):
    def call(answer=sound, url=mock.url, retries=1, seconds=20):
        mock.answer = answer
        server = Server(url, "m", chats=True, key="", retries=retries, seconds=seconds)
        return stack.enter_context(closing(server))

    with ExitStack() as stack:
        yield call


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr(client.log, "warning", lambda form, *parts: lines.append(form % parts))
    return lines


@pytest.mark.parametrize("start", [HEAD + b"X-Slow: ", HEAD + b"\r\n"], ids=["headers", "body"])
def test_a_trickle_ends_at_the_deadline_and_is_retried(mock, connect, said, start):
    def trickle():
        yield start
        for _ in range(1000):
            time.sleep(0.01)
            yield b" "

    server = connect(
        lambda body: sound(body) if mock.seen[1:] else trickle(), seconds=0.3, retries=3
    )
    began = time.monotonic()
    assert server.complete(request())[0].text == "reply"
    assert time.monotonic() - began < 5 and "in 0.3 s (remote.seconds)" in said[0]


@pytest.mark.parametrize(
    "refusal",
    [
        failure(400, "n_cmpl cannot be greater than the number of slots, please increase -np"),
        failure(500, "Only one completion choice is allowed"),
        (400, [failure(400, "Multiple candidates is not enabled for this model")[1]], {}),
        failure(400, "'n' : number must be at most 1"),
        (422, b"nein", {}),
    ],
    ids=["llama.cpp", "older llama.cpp", "Gemini", "by name", "in any words"],
)
def test_a_server_that_refuses_n_is_asked_for_one_reply_at_a_time(mock, connect, said, refusal):
    server = connect(lambda body: refusal if "n" in body else sound(body))
    assert [len(server.complete(request(replies=4))) for _ in range(2)] == [1, 1]
    assert [seen.get("n") for seen in mock.seen] == [4, None, None] and server.max_choices == 1
    assert len(said) == 1 and "refuses the parameter n" in said[0]
    server.check_refusals()


def test_a_refused_prompt_is_not_put_down_to_n(connect, said):
    server = connect(lambda _: failure(400, "content filter"))
    with pytest.raises(PromptRefused, match="content filter"):
        server.complete(request(replies=4))
    assert server.max_choices > 1 and not said


@pytest.mark.parametrize(
    ("counts", "billed", "estimated"),
    [
        ((20, 424, 1016), (20, 996), False),
        ((20, 424, 0), (20, 424), False),
        ((20, None, 50), (20, 30), False),
        ((None, 30, 50), (20, 30), False),
        ((None, None, 500), (100, 400), True),
        ((20, 0, 20), (20, 30), True),
        ((0, 0, 0), (100, 30), True),
        ((-1, -1, -1), (100, 30), True),
        (("many", [], 1e300), (100, 30), True),
    ],
)
def test_every_token_is_billed(connect, said, counts, billed, estimated):
    usage = dict(zip(("prompt_tokens", "completion_tokens", "total_tokens"), counts, strict=True))
    message = {"content": "x" * 40, "reasoning_content": "y" * 80}
    body = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
    assert connect(lambda _: (200, body, {})).complete(request())[0].usage == billed
    assert ["estimated" in line for line in said] == [True] * estimated


def test_a_count_of_only_the_first_choice_is_scaled_up_and_then_avoided(connect, said):
    _, body, _ = completion("x" * 30, "y" * 90)
    server = connect(lambda _: (200, body | {"timings": {"predicted_n": 10}}, {}))
    assert sum(reply.usage.completion for reply in server.complete(request(replies=2))) == 40
    assert server.max_choices == 1 and "only the first" in said[0]


@pytest.mark.parametrize("end", ["stop", "STOP", "eos", "length", "content_filter", "abort", None])
def test_only_a_known_normal_end_makes_a_whole_reply(connect, said, end):
    (reply,) = connect(lambda _: completion("half", finish=end)).complete(request())
    assert reply.finished == (end in ("stop", "STOP", "eos"))
    assert len(said) == (end in ("content_filter", "abort", None))


@pytest.mark.parametrize("fault", [{"finish_reason": "error"}, {"error": {"code": 429}}])
def test_an_error_inside_a_choice_is_retried_and_billed(mock, connect, fault):
    def answer(body):
        code, content, headers = sound(body)
        if len(mock.seen) != 2:
            content["choices"][0] |= fault
        return code, content, headers

    server = connect(answer)
    assert server.complete(request()) == [("reply", True, (20, 10))]
    assert server.complete(request(replies=2)) == [("reply", True, (10, 10))]
    assert server.max_choices > 1


@pytest.mark.parametrize(
    ("prompts", "cut"),
    [
        (["word " * 2000, "word " * 2040, "-" * 20_000 + " word" * 100], False),
        (["word " * 5000] * 2, True),
        (["word " * 2100, "word " * 2400], True),
    ],
    ids=["whole", "far too few tokens", "a count that stops growing"],
)
def test_a_prompt_that_the_server_cuts_is_warned_of(connect, said, prompts, cut):
    def answer(body):
        return completion("reply", usage=(min(words(body) + 200, 2048 if cut else 4096), 5))

    server = connect(answer)
    for prompt in prompts:
        server.complete(request(prompt))
    assert ["OLLAMA_CONTEXT_LENGTH" in line for line in said] == [True] * cut


def words(body):
    return len(body["messages"][0]["content"].split())


MAXIMUM = "This model's maximum context length is 4096 tokens"
OVERFLOWS = {
    "OpenAI": MAXIMUM + ". However, you requested {total} tokens ({prompt} in the messages, "
    "{new} in the completion).",
    "vLLM": "'max_tokens' or 'max_completion_tokens' is too large: {new}. " + MAXIMUM + " and your "
    "request has {prompt} input tokens ({new} > 4096 - {prompt}).",
    "newer vLLM": MAXIMUM + ". However, you requested {new} output tokens and your prompt contains "
    "at least {least} input tokens, for a total of at least 4097 tokens.",
    "TGI": "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: {prompt} `inputs` tokens "
    "and {new} `max_new_tokens`",
    "no numbers": "Your input exceeds the context window of this model.",
}


@pytest.mark.parametrize("dialect", OVERFLOWS)
def test_a_short_context_is_asked_for_what_fits(mock, connect, said, dialect):
    def answer(body):
        prompt, new = words(body), body["max_tokens"]
        if prompt + new <= 4096:
            return completion("reply", usage=(prompt, 5))
        numbers = {"prompt": prompt, "new": new, "total": prompt + new, "least": 4097 - new}
        return failure(400, OVERFLOWS[dialect].format(**numbers))

    server = connect(answer)
    for length in (500, 3000, 100):
        server.complete(request("word " * length))
        assert mock.seen[-1]["max_tokens"] >= 0.5 * (4096 - length)
    assert dialect == "no numbers" or len(mock.seen) == 1 + 3
    assert len(said) == 1 and "prompt.max_new_tokens" in said[0]
    with pytest.raises(ContextLengthExceeded):
        server.complete(request("word " * 4090))


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 4096. This model supports at most 3000 completion tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 3000]",
        "`max_new_tokens` must be <= 3000. Given: 4096",
    ],
)
def test_a_limit_on_the_reply_alone_is_learned(mock, connect, message):
    server = connect(lambda b: failure(400, message) if b["max_tokens"] > 3000 else sound(b))
    for _ in range(2):
        server.complete(request())
    assert [seen["max_tokens"] for seen in mock.seen] == [4096, 3000, 3000]


@pytest.mark.parametrize("scheme", ["socks5", "socks4"])
def test_a_server_in_no_proxy_is_reached_whatever_the_proxy(mock, connect, monkeypatch, scheme):
    monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{mock.server_port}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert connect().complete(request())[0].text == "reply"


def test_a_proxy_is_used(mock, connect, monkeypatch):
    with closing(MockServer(sound)) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
        connect().complete(request())
    assert proxy.seen[0]["path"] == f"{mock.url}/chat/completions" and not mock.seen


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ALL_PROXY", "socks4://me:secret@127.0.0.1:{port}"),
        ("HTTP_PROXY", "http://127.0.0.1:secret"),
        ("SSL_CERT_FILE", "{folder}/missing.pem"),
    ],
)
def test_a_variable_that_cannot_be_used_is_named(mock, connect, monkeypatch, tmp_path, name, value):
    monkeypatch.setenv(name, value.format(port=mock.server_port, folder=tmp_path))
    with pytest.raises(UsageError, match=name) as caught:
        connect(url=mock.url.replace("http", "https"))
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((200, b"plain", {"Content_Encoding": "gzip"}), "DecodingError"),
        ((307, b"", {"Location": "/v1/chat/completions"}), "TooManyRedirects"),
        (iter([b"no HTTP\r\n\r\n"]), "ProtocolError"),
        (chain([HEAD + b"\r\n"], repeat(b" " * 4096)), "longer than"),
    ],
    ids=["encoding", "redirects", "protocol", "no end"],
)
def test_a_broken_answer_gives_one_message(connect, monkeypatch, answer, cause):
    monkeypatch.setattr(server_connection, "MAX_BYTES", 100_000)
    with pytest.raises(Unavailable, match=cause):
        connect(lambda _: answer, retries=0).complete(request())


def test_a_prompt_with_half_an_emoji_is_sent(connect):
    assert connect().complete(request("\ud83d"))[0].text == "reply"


def test_many_requests_are_in_flight_at_once_and_close_ends_them_all(connect):
    arrived, over = threading.Barrier(128 + 1, timeout=20), threading.Event()
    server = connect(lambda body: (arrived.wait(), over.wait(20), sound(body))[2])
    with ThreadPoolExecutor(128) as pool:
        calls = [pool.submit(server.complete, request()) for _ in range(128)]
        arrived.wait()
        server.close()
        errors = [call.exception(timeout=5) for call in calls]
    over.set()
    assert all(isinstance(e, Unavailable) and "no longer in use" in str(e) for e in errors)
    with pytest.raises(Unavailable, match="no longer in use"):
        server.complete(request())
