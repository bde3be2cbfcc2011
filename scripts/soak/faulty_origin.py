"""An S3 origin on loopback whose files change, and which fails a share of its requests."""

import random
import re
import socket
import struct
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from soak.ledger import BUCKET, KEYS, Ledger, content, etag_of

FAULTS = ["500", "503 SlowDown", "reset", "truncated body", "stall"]
FAULTY_SHARE = 0.03
# The longest outlasts weir's patience with a silent origin.
STALL_SECONDS = [0.2] * 30 + [2.0] * 9 + [40.0]


class FaultyOrigin(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, ledger: Ledger, corrupted_share: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger = ledger
        self.corrupted_share = corrupted_share
        self.versions = dict.fromkeys(KEYS, 0)

    def overwrite(self, key: str) -> None:
        self.versions[key] += 1
        self.ledger.count("overwrites")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FaultyOrigin

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    @property
    def key(self) -> str:
        return unquote(urlsplit(self.path).path).removeprefix(f"/{BUCKET}").removeprefix("/")

    def do_GET(self) -> None:
        if not self.key:
            return self._list(dict(parse_qsl(urlsplit(self.path).query)))
        if (version := self.server.versions.get(self.key)) is None:
            return self._reply(404, {}, b"<Error><Code>NoSuchKey</Code></Error>")
        etag, body = etag_of(version), content(self.key, version)
        headers = {"ETag": etag, "Last-Modified": self.date_time_string(1_700_000_000 + version)}
        if self.headers.get("If-Match", etag) != etag:
            return self._reply(412, {}, b"")
        if self.headers.get("If-None-Match") == etag:
            return self._reply(304, headers, b"")
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            first, last = int(wanted[1]), min(int(wanted[2] or len(body)), len(body) - 1)
            if first > last:
                return self._reply(416, {"Content-Range": f"bytes */{len(body)}"}, b"")
            headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
            body = body[first : last + 1]
        if random.random() < self.server.corrupted_share:
            body = memoryview(bytearray(body))
            body[random.randrange(len(body))] ^= 1
        return self._reply(206 if wanted else 200, headers, body)

    do_HEAD = do_GET

    def do_PUT(self) -> None:
        size = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionResetError
        version = int(self.headers["x-amz-meta-version"])
        self.server.ledger.check_bytes(f"PUT {self.key} at the origin", body, content(self.key, version))
        # A put that stalled and was given up must not undo a later one.
        self.server.versions[self.key] = max(version, self.server.versions.get(self.key, 0))
        self._reply(200, {"ETag": etag_of(version)}, b"")

    def _list(self, query: dict[str, str]) -> None:
        prefix, limit = query.get("prefix", ""), int(query.get("max-keys", 1000))
        after = query.get("continuation-token") or query.get("start-after", "")
        versions = self.server.versions.copy()
        keys = sorted(key for key in versions if key.startswith(prefix) and key > after)
        page = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(content(key, versions[key]))}</Size>"
            f"<ETag>{etag_of(versions[key])}</ETag>"
            "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            for key in keys[:limit]
        )
        if len(keys) > limit:
            page += "<IsTruncated>true</IsTruncated>"
            page += f"<NextContinuationToken>{keys[limit - 1]}</NextContinuationToken>"
        self._reply(200, {}, f"<ListBucketResult>{page}</ListBucketResult>".encode())

    def _reply(self, status: int, headers: dict[str, str], body: bytes | memoryview) -> None:
        fault = random.choice(FAULTS) if random.random() < FAULTY_SHARE else None
        self.server.ledger.count(f"origin: {fault or 'no fault'}")
        if fault == "500":
            status, headers, body = 500, {}, b"<Error><Code>InternalError</Code></Error>"
        elif fault == "503 SlowDown":
            status, headers, body = 503, {}, b"<Error><Code>SlowDown</Code></Error>"
        elif fault == "reset" and random.random() < 0.5:
            self._reset()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            body = b""
        cut = random.randrange(len(body)) if fault and body else 0
        self.wfile.write(body[:cut])
        if fault == "reset":
            self._reset()
        elif fault == "truncated body":
            raise ConnectionAbortedError
        elif fault == "stall":
            time.sleep(random.choice(STALL_SECONDS))
        self.wfile.write(body[cut:])

    def _reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        # The socket closes with its last reader, before the server can shut it down in good order.
        self.rfile.close()
        self.connection.close()
        raise ConnectionAbortedError

    def log_message(self, format: str, *args: object) -> None:
        pass
