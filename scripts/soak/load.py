"""Clients of the endpoint and the dashboard. Each checks all that it is sent."""

import json
import random
import threading
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from urllib.parse import urlencode
from xml.etree import ElementTree

from soak.ledger import BUCKET, KEYS, Ledger, content, version_of

LARGE = [key for key in KEYS if key.startswith("large/")]
PAGES = ["/metrics", "/api/v1/diagnosis", "/api/v1/snapshots", "/api/v1/history", "/api/v1/metrics"]
# The longest outlasts the endpoint's patience with a client that takes nothing.
STALL_SECONDS = [0.5] * 6 + [5.0] * 3 + [70.0]


class Unavailable(Exception):
    """The endpoint gave up on the origin, and said so."""


def pick_key() -> str:
    """A few files are hot, so that readers meet each other and the overwrites."""
    keys = LARGE if random.random() < 0.3 else KEYS
    return keys[int(len(keys) * random.random() ** 3)]


class Client:
    def __init__(self, name: str, address: str, ledger: Ledger, stop: threading.Event) -> None:
        self._name, self._ledger, self._stop = name, ledger, stop
        self._connection = HTTPConnection(address, timeout=300)
        self._writes = 0

    def run(self, mix: "Mix", may_go: threading.Event, pause_seconds: float) -> None:
        with closing(self._connection):
            while may_go.wait() and not self._stop.wait(pause_seconds):
                [action] = random.choices(list(mix), list(mix.values()))
                try:
                    action(self)
                    self._ledger.count(f"client: {action.__name__}")
                except (Unavailable, IncompleteRead, ConnectionError):
                    self._ledger.count("refused or broken off")
                    self._connection.close()
                except (HTTPException, OSError, ValueError, SyntaxError) as error:
                    self._ledger.failures.append(f"{action.__name__}: {error!r}")
                    return

    def read_whole(self) -> None:
        key = pick_key()
        self._check_body(key, self._ask("GET", key))

    def read_range(self) -> None:
        key = pick_key()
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
            self._ledger.count("told to open again")
            self._ask("HEAD", key).read()
        elif reply.status == 416:  # Versions differ in size.
            reply.read()
        else:
            self._check_body(key, reply, part)

    def head(self) -> None:
        key = pick_key()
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
        self._writes += 1
        key, version = f"written/{self._name}-{self._writes % 2}", self._writes
        self._ask("PUT", key, {"x-amz-meta-version": str(version)}, content(key, version)).read()
        reply = self._ask("GET", key)
        if version_of(reply.headers["ETag"]) != version:
            raise ValueError(f"{key} was {reply.headers['ETag']} after version {version} was written")
        self._check_body(key, reply)

    def abandon_write(self) -> None:
        """The origin checks every body that reaches it, so it would notice this half."""
        key = f"written/{self._name}-abandoned"
        body = content(key, 1)
        headers = {"x-amz-meta-version": "1", "Content-Length": str(len(body))}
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
        self._stop.wait(random.choice(STALL_SECONDS))
        self._check_body(key, reply)

    def poll(self) -> None:
        self._connection.request("GET", page := random.choice(PAGES))
        reply = self._connection.getresponse()
        body = reply.read()
        if reply.status != 200 or not (body if page == "/metrics" else json.loads(body)):
            raise ValueError(f"{page} gave {reply.status}: {body[:200]!r}")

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
            raise Unavailable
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
        self._ledger.check_bytes(f"GET {key} {etag} {part}", got, expected[: len(got)])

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


Mix = dict[Callable[[Client], None], float]
BUSY: Mix = {
    Client.read_whole: 30,
    Client.read_range: 45,
    Client.head: 12,
    Client.list_pages: 3,
    Client.write: 4,
    Client.abandon_write: 1,
    Client.hang_up: 5,
}
STALLING: Mix = {Client.stall: 1}
WATCHING: Mix = {Client.poll: 1}
