"""The files of the bucket, and what each version of each holds."""

import random
import zlib

BUCKET = "data"
# The origin overwrites these by itself.
LARGE = [f"large/{index:04}" for index in range(40)]
SMALL = [f"small/{index:04}" for index in range(1000)]
KEYS = LARGE + SMALL

WRITING_DOORS = ["endpoint", "mount", "python"]
MAX_CLIENTS_OF_A_DOOR = 16
# The node uploads a file of over 8 MiB in parts.
_SIZES = {
    "large": range(1, 6 << 20),
    "small": range(1, 64 << 10),
    "written": range(2, 2 << 20),
    "multipart": range(9 << 20, 12 << 20),
}
_NOISE = random.Random(0).randbytes(32 << 20)


def written_key(kind: str, door: str, client: int) -> str:
    """Each has one writer, so that this knows which version the origin must have."""
    return f"{kind}/{door}-{client}"


WRITTEN = [
    written_key(kind, door, client)
    for kind in ["written", "multipart"]
    for door in WRITING_DOORS
    for client in range(MAX_CLIENTS_OF_A_DOOR)
]


def content(key: str, version: int) -> memoryview:
    """A stretch of noise, so that bytes of another file, version or offset do not pass for these."""
    sizes = _SIZES[key.partition("/")[0]]
    size = sizes[zlib.crc32(f"{version} {key}".encode()) % len(sizes)]
    start = zlib.crc32(f"{key} {version}".encode()) % (len(_NOISE) - size)
    return memoryview(_NOISE)[start : start + size]


def is_same(got: bytes, expected: memoryview) -> bool:
    """`==` would compare a memoryview item by item, which is many times slower."""
    return len(got) == len(expected) and got.startswith(expected)


def find_version(key: str, newest: int, got: bytes, part: slice = slice(None)) -> int | None:
    """The latest version up to `newest` of which `got` is that part."""
    return next((v for v in range(newest, -1, -1) if is_same(got, content(key, v)[part])), None)


def pick_hot_key() -> str:
    """A few files are hot, so that readers meet each other and the overwrites."""
    keys = LARGE if random.random() < 0.3 else KEYS
    return keys[int(len(keys) * random.random() ** 3)]


def url_of(key: str) -> str:
    return f"s3://{BUCKET}/{key}"


def etag_of(version: int) -> str:
    return f'"v{version}"'


def version_of(etag: str) -> int:
    return int(etag.strip('"').removeprefix("v"))
