"""What each version of each file holds, and the count of what happened to them."""

import random
import threading
import zlib
from collections import Counter

BUCKET = "data"
# The origin overwrites these by itself. Clients write under `written/`.
KEYS = [f"{kind}/{index:04}" for kind, count in [("large", 40), ("small", 1000)] for index in range(count)]
_LARGEST = {"large": 6 << 20, "small": 64 << 10, "written": 2 << 20}
_NOISE = memoryview(random.Random(0).randbytes(32 << 20))


def content(key: str, version: int) -> memoryview:
    """A stretch of noise, so that bytes of another file, version or offset do not pass for these."""
    size = 1 + zlib.crc32(f"{version} {key}".encode()) % _LARGEST[key.partition("/")[0]]
    start = zlib.crc32(f"{key} {version}".encode()) % (len(_NOISE) - size)
    return _NOISE[start : start + size]


def etag_of(version: int) -> str:
    return f'"v{version}"'


def version_of(etag: str) -> int:
    return int(etag.strip('"').removeprefix("v"))


class Ledger:
    def __init__(self) -> None:
        self.failures: list[str] = []
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def count(self, event: str, amount: int = 1) -> None:
        with self._lock:
            self._counts[event] += amount

    def counts(self) -> Counter[str]:
        with self._lock:
            return self._counts.copy()

    def check_bytes(self, what: str, got: bytes, expected: memoryview) -> None:
        self.count("bytes checked", len(got))
        if got != bytes(expected):
            at = next((i for i, (a, b) in enumerate(zip(got, expected, strict=False)) if a != b), None)
            fault = f"{len(got)} bytes, not {len(expected)}" if at is None else f"a wrong byte at {at}"
            self.failures.append(f"{what}: {fault}")
