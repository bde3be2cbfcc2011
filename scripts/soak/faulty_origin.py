"""An S3 origin on loopback whose files change, and which fails a share of its requests."""

import random
import re
import socket
import struct
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from soak.bucket import Bucket
from soak.files import BUCKET, content, etag_of
from soak.ledger import ABSENT, Ledger

FAULTS = ["500", "503 SlowDown", "reset", "truncated body", "stall"]
FAULTY_SHARE = 0.03
WRITE_REFUSED = "500 or 503 before a write"
UPLOAD_COMPLETED = "multipart uploads completed"
# The longest outlasts weir's patience with a silent origin.
STALL_SECONDS = [0.2] * 30 + [2.0] * 9 + [40.0]
# With `--corrupt`.
FLIPPED_SHARE = 0.05
DROPPED_SHARE = 0.2


class FaultyOrigin(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, ledger: Ledger, is_corrupt: bool) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger = ledger
        self.flipped_share = FLIPPED_SHARE if is_corrupt else 0
        self.bucket = Bucket(ledger, DROPPED_SHARE if is_corrupt else 0)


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

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.path).query, keep_blank_values=True))

    def do_GET(self) -> None:
        if not self.key:
            return self._reply(200, {}, self.server.bucket.listing(self.query).encode())
        if (version := self.server.ledger.at_origin[self.key]) == ABSENT:
            return self._reply(404, {}, _error("NoSuchKey"))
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
        if random.random() < self.server.flipped_share:
            body = memoryview(bytearray(body))
            body[random.randrange(len(body))] ^= 1
        return self._reply(206 if wanted else 200, headers, body)

    do_HEAD = do_GET

    def do_PUT(self) -> None:
        size = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            raise ConnectionResetError
        # The faults of `_reply` come after the change. These come before it, so that a node which took a
        # failure for a success would lose the write.
        if random.random() < FAULTY_SHARE:
            self.server.ledger.count("origin", WRITE_REFUSED)
            status, code = random.choice([(500, "InternalError"), (503, "SlowDown")])
            return self._reply(status, {}, _error(code))
        if "uploads" in self.query:
            upload_id = self.server.bucket.begin_upload()
            return self._reply(200, {}, _result("InitiateMultipartUploadResult", "UploadId", upload_id))
        if "uploadId" in self.query:
            return self._continue_upload(self.query["uploadId"], body)
        if (version := self._put(body)) is None:
            return self._reply(412, {}, _error("PreconditionFailed"))
        return self._reply(200, {"ETag": etag_of(version)}, b"")

    do_POST = do_PUT

    def do_DELETE(self) -> None:
        """Only uploads are ever deleted."""
        self.server.bucket.uploads.pop(self.query["uploadId"], None)
        self._reply(204, {}, b"")

    def _continue_upload(self, upload_id: str, body: bytes) -> None:
        if (parts := self.server.bucket.uploads.get(upload_id)) is None:
            return self._reply(404, {}, _error("NoSuchUpload"))
        if self.command == "PUT":
            parts[int(self.query["partNumber"])] = body
            return self._reply(200, {"ETag": '"part"'}, b"")
        numbers = re.findall(rb"<PartNumber>(\d+)<", body)
        if (version := self._put(b"".join(parts[int(number)] for number in numbers))) is None:
            return self._reply(412, {}, _error("PreconditionFailed"))
        self.server.bucket.uploads.pop(upload_id, None)
        self.server.ledger.count("origin", UPLOAD_COMPLETED)
        return self._reply(200, {}, _result("CompleteMultipartUploadResult", "ETag", etag_of(version)))

    def _put(self, body: bytes) -> int | None:
        if_absent = self.headers.get("If-None-Match") == "*"
        return self.server.bucket.put(self.key, body, self.headers.get("If-Match"), if_absent)

    def _reply(self, status: int, headers: dict[str, str], body: bytes | memoryview) -> None:
        fault = random.choice(FAULTS) if random.random() < FAULTY_SHARE else None
        # S3 does not act on a request that it throttles, and the node relies on that.
        if fault == "503 SlowDown" and self.command in ("PUT", "POST"):
            fault = "500"
        self.server.ledger.count("origin", fault or "no fault")
        if fault == "500":
            status, headers, body = 500, {}, _error("InternalError")
        elif fault == "503 SlowDown":
            status, headers, body = 503, {}, _error("SlowDown")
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


def _result(root: str, field: str, text: str) -> bytes:
    return f"<{root}><{field}>{text}</{field}></{root}>".encode()


def _error(code: str) -> bytes:
    return _result("Error", "Code", code)
