"""An S3 origin on loopback that is slow or unreliable in just the way it is told to be."""

import random
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CHUNK_BYTES = 128 << 10
SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


@dataclass(frozen=True)
class Script:
    """Every key names a file of `file_bytes`."""

    file_bytes: int
    latency_seconds: float = 0.002
    bytes_per_second: float = float("inf")  # Of all connections together.
    throttled_share: float = 0.0
    has_validators: bool = True


class Origin(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.version = 0
        self.random = random.Random(0)
        self._link = threading.Lock()
        self._link_free_at = 0.0

    def overwrite_all(self) -> None:
        self.version += 1

    def wait_for_link(self, size: int) -> None:
        with self._link:
            start = max(self._link_free_at, time.monotonic())
            self._link_free_at = done = start + size / self.script.bytes_per_second
        if (remaining := done - time.monotonic()) > 0:
            time.sleep(remaining)


@contextmanager
def run_origin(script: Script) -> Iterator[Origin]:
    with Origin(script) as origin:
        threading.Thread(target=origin.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield origin
        finally:
            origin.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Origin

    def handle(self) -> None:
        # weir hangs up on read-ahead that it no longer wants.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        script, version = self.server.script, self.server.version
        time.sleep(script.latency_seconds)
        if self.server.random.random() < script.throttled_share:
            return self._reply(503, {}, SLOW_DOWN)
        etag, size = f'"v{version}"', script.file_bytes
        validators = {"ETag": etag, "Last-Modified": self.date_time_string(1_700_000_000 + version)}
        headers = validators if script.has_validators else {}
        if self.headers.get("If-Match", etag) != etag:
            return self._reply(412, {}, b"")
        if self.headers.get("If-None-Match") == etag:
            return self._reply(304, headers, b"")
        content = bytes([version % 256])
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if not wanted:
            return self._reply(200, headers, content * size)
        first, last = int(wanted[1]), min(int(wanted[2] or size), size - 1)
        if first > last:
            return self._reply(416, {"Content-Range": f"bytes */{size}"}, b"")
        headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        return self._reply(206, headers, content * (last + 1 - first))

    do_HEAD = do_GET

    def _reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            for start in range(0, len(body), CHUNK_BYTES):
                chunk = body[start : start + CHUNK_BYTES]
                self.server.wait_for_link(len(chunk))
                self.wfile.write(chunk)

    def log_message(self, format: str, *args: object) -> None:
        pass
