"""Reads through one of fsspec's caches: fsspec_reader.py PROTOCOL ENDPOINT KEY SECRET FOLDER READERS.

Each line of input is an order in JSON, and is answered with a line.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

import fsspec

PIECE = 1 << 20
SAMPLE = 16


def main() -> None:
    protocol, endpoint, key, secret, folder, readers = sys.argv[1:]
    origin = {"endpoint_url": endpoint, "key": key, "secret": secret}
    # A cache's records are not safe among threads, so each reader has a cache, and always the same files.
    caches = [
        fsspec.filesystem(
            protocol, target_protocol="s3", target_options=origin, cache_storage=f"{folder}/{index}"
        )
        for index in range(int(readers))
    ]

    def read_share(index: int, files: list[tuple[str, list[int], list[int], int]]) -> None:
        share = sorted(files)[index :: len(caches)]
        for file in files:
            if file in share:
                read(caches[index], *file)

    def read(fs: fsspec.AbstractFileSystem, path: str, head: list[int], tail: list[int], size: int) -> None:
        with fs.open(path) as file:
            piece = file.read(PIECE)
            first, length = piece[:SAMPLE], len(piece)
            while more := file.read(PIECE):
                piece, length = more, length + len(more)
        if (first, piece[-SAMPLE:], length) != (bytes(head), bytes(tail), size):
            raise ValueError(f"wrong bytes in {path}")

    print("ready", flush=True)
    for line in sys.stdin:
        match json.loads(line):
            case ["epoch", files]:
                with ThreadPoolExecutor(int(readers)) as pool:
                    list(pool.map(read_share, range(len(caches)), repeat(files)))
            case ["copy", path, length, destination]:
                with caches[0].open(path) as file:
                    Path(destination).write_bytes(file.read(length))
            case order:
                raise ValueError(f"unknown order {order}")
        print(0, flush=True)


if __name__ == "__main__":
    main()
