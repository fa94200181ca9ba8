"""An HTTP server on loopback whose replies a test scripts. By default it echoes."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


def completion(content, finish="stop", model="m-2026", usage=(10, 5), **message):
    choice = {"message": {"role": "assistant", "content": content, **message}}
    return {
        "model": model,
        "choices": [{**choice, "finish_reason": finish}],
        "usage": usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]},
    }


def failure(status, code="error", message="It failed.", **headers):
    body = {"error": {"message": message, "type": code, "code": code}}
    return status, body, {name.replace("_", "-"): value for name, value in headers.items()}


def echo(seen, **options):
    return completion(seen.prompt.rpartition("ANSWER:")[2].strip(), **options)


def fence(seen, name):
    first = next(turn["content"] for turn in seen.body["messages"] if turn["role"] == "user")
    return re.search(rf"<({name}-\w+)>\n(.*)\n</\1>", first, re.DOTALL)[2]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.command, self.path, headers, raw)
        self.server.requests.append(seen)
        reply = self.server.reply(seen)
        if reply is None:
            self.close_connection = True
            return
        status, body, headers = reply if isinstance(reply, tuple) else (200, reply, {})
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST

    def log_message(self, *_):
        pass


class FakeService(ThreadingHTTPServer):
    """`reply` maps a request to a body, to (status, body, headers), or to None to hang up."""

    request_queue_size = 512

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.requests, self.reply = [], echo
        self.origin = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        pass  # clients are killed on purpose

    def model(self, **settings):
        return {"provider": "openai", "model": "m", "base_url": f"{self.origin}/v1", **settings}

    def take(self):
        """The requests since the last look."""
        taken, self.requests = self.requests, []
        return taken
