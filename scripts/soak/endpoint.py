"""Clients of the S3 endpoint. Each byte is compared with the version that its reply's ETag names."""

import random
from http.client import HTTPConnection, HTTPResponse, IncompleteRead
from urllib.parse import urlencode
from xml.etree import ElementTree

from soak.client import Client, Context, Refused
from soak.files import BUCKET, KEYS, LARGE, content, version_of

# The longest outlasts the endpoint's patience with a client that takes nothing.
STALL_SECONDS = [0.5] * 6 + [5.0] * 3 + [70.0]


class EndpointClient(Client):
    def __init__(self, context: Context, door: str, index: int) -> None:
        super().__init__(context, door, index)
        self._connection = HTTPConnection(context.node.s3_address, timeout=300)

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, Refused | IncompleteRead | ConnectionError)

    def close(self) -> None:
        self._connection.close()

    def read_whole(self) -> None:
        key = self.pick_key()
        self._check_body(key, self._ask("GET", key))

    def read_range(self) -> None:
        key = self.pick_key()
        first = random.randrange(len(content(key, 0)))
        length = random.choice([1, 4 << 10, 100_000, 1 << 20])
        wanted, part = random.choice(
            [
                (f"{first}-{first + length - 1}", slice(first, first + length)),
                (f"{first}-", slice(first, None)),
                (f"-{length}", slice(-length, None)),
            ]
        )
        reply = self._ask("GET", key, {"Range": f"bytes={wanted}"}, expected=(206, 412, 416))
        if reply.status == 412:  # It has had parts of an older version, and must open the file again.
            reply.read()
            self.count("told to open again")
            self._ask("HEAD", key).read()
        elif reply.status == 416:  # Versions differ in size.
            reply.read()
        else:
            self._check_body(key, reply, part)

    def head(self) -> None:
        key = self.pick_key()
        reply = self._ask("HEAD", key)
        reply.read()
        self._check_size(key, reply.headers["ETag"], reply.headers["Content-Length"])

    def list_pages(self) -> None:
        prefix = random.choice(["large/", f"small/0{random.randrange(10)}"])
        query, listed = {"list-type": "2", "prefix": prefix, "max-keys": "30"}, []
        while True:
            page = ElementTree.fromstring(self._ask("GET", f"?{urlencode(query)}").read())
            for entry in page.iterfind("{*}Contents"):
                key, etag, size = (entry.findtext("{*}" + field, "") for field in ["Key", "ETag", "Size"])
                self._check_size(key, etag, size)
                listed.append(key)
            if not (token := page.findtext("{*}NextContinuationToken")):
                break
            query["continuation-token"] = token
        if listed != [key for key in KEYS if key.startswith(prefix)]:
            raise ValueError(f"{prefix} was listed as {listed}")

    def write(self) -> None:
        key, version = self.begin_write()
        self._ask("PUT", key, body=content(key, version)).read()
        self.check_acknowledged(key, version)
        reply = self._ask("GET", key)
        if version_of(reply.headers["ETag"]) != version:
            raise ValueError(f"{key} was {reply.headers['ETag']} after version {version} was written")
        self._check_body(key, reply)

    def abandon_write(self) -> None:
        """The origin checks every body that reaches it, so it would notice this half."""
        key, version = self.begin_write()
        body = content(key, version)
        headers = {"Content-Length": str(len(body))}
        self._connection.request("PUT", f"/{BUCKET}/{key}", body[: len(body) // 2], headers)
        self._connection.close()

    def hang_up(self) -> None:
        key = random.choice(LARGE)
        with self._ask("GET", key) as reply:
            self._check_start(key, reply, reply.read(random.randrange(200_000)))
        self._connection.close()

    def stall(self) -> None:
        key = random.choice(LARGE)
        reply = self._ask("GET", key)
        self.sleep(random.choice(STALL_SECONDS))
        self._check_body(key, reply)

    def _ask(
        self,
        method: str,
        key: str,
        headers: dict[str, str] | None = None,
        body: memoryview | None = None,
        expected: tuple[int, ...] = (200,),
    ) -> HTTPResponse:
        self._connection.request(method, f"/{BUCKET}/{key}", body, headers or {})
        reply = self._connection.getresponse()
        if reply.status == 503:
            raise Refused
        if reply.status not in expected:
            raise ValueError(f"{method} {key} gave {reply.status}: {reply.read()[:300]!r}")
        return reply

    def _check_size(self, key: str, etag: str, size: str) -> None:
        if int(size) != len(content(key, version_of(etag))):
            raise ValueError(f"{key} {etag} was said to have {size} bytes")

    def _check_start(self, key: str, reply: HTTPResponse, got: bytes, part: slice = slice(None)) -> None:
        etag = reply.headers["ETag"]
        expected = content(key, version_of(etag))[part]
        if int(reply.headers["Content-Length"]) != len(expected):
            raise ValueError(f"{key} {etag} {part} came as {reply.headers['Content-Length']} bytes")
        self.check_bytes(f"GET {key} {etag} {part}", got, expected[: len(got)])

    def _check_body(self, key: str, reply: HTTPResponse, part: slice = slice(None)) -> None:
        """A reply that is broken off must be right as far as it came."""
        got = bytearray()
        try:
            while piece := reply.read1(1 << 20):
                got += piece
        finally:
            self._check_start(key, reply, bytes(got), part)
        reply.close()
        if len(got) < int(reply.headers["Content-Length"]):
            raise IncompleteRead(b"")
