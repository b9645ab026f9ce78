"""An OpenAI-compatible server on loopback, whose answers a test scripts."""

import json
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(*texts, finish="stop", usage=(10, 5)):
    choices = [{"message": {"content": t}, "text": t, "finish_reason": finish} for t in texts]
    body = {"choices": choices}
    if usage:
        body["usage"] = {"prompt_tokens": usage[0], "completion_tokens": usage[1] * len(texts)}
    return 200, body, {}


def failure(code, message, **headers):
    return code, {"error": {"message": message}}, headers


class MockServer(ThreadingHTTPServer):
    """`answer(body)` gives the status, the JSON or bytes, and the headers.

    Or it gives an iterator of bytes, which are sent as they come, the status line included.
    """

    request_queue_size = 256

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.seen, self.url = answer, [], f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client may hang up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append(body | {"path": self.path, "key": self.headers["Authorization"]})
        if isinstance(answer := self.server.answer(body), Iterator):
            self.wfile.writelines(answer)
            return
        code, content, headers = answer
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(code)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
