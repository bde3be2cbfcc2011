"""A loopback HTTP server whose replies a test decides."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Reply = tuple[int, dict[str, str], bytes]


@dataclass(frozen=True)
class Asked:
    method: str
    path: str
    headers: Message


def ranged(asked: Asked, data: bytes, headers: dict[str, str]) -> Reply:
    if "Range" not in asked.headers:
        return 200, headers, data
    first, last = map(int, asked.headers["Range"].removeprefix("bytes=").split("-"))
    part = data[first : last + 1]
    return 206, headers | {"Content-Range": f"bytes {first}-{first + len(part) - 1}/{len(data)}"}, part


@contextmanager
def run_mock(answer: Callable[[Asked], Reply]) -> Iterator[tuple[str, list[Asked]]]:
    """Yields its URL and the requests so far."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            requests.append(asked := Asked(self.command, self.path, self.headers))
            status, headers, body = answer(asked)
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_GET

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()
