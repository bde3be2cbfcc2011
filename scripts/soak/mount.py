"""Programs that read and write files in the mount."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from soak.client import Client
from soak.files import LARGE, SMALL, content

WRITE_BYTES = 256 << 10


class MountClient(Client):
    def read_whole(self) -> None:
        self._read(self.pick_key(), parts=0)

    def read_parts(self) -> None:
        self._read(self.pick_key(), parts=3)

    def read_slowly(self) -> None:
        """Keeps a hot file open for long enough that it may be overwritten meanwhile."""
        self._read(random.choice(LARGE[:3]), parts=4, pause_seconds=1)

    def list_folder(self) -> None:
        folder, keys = random.choice([("large", LARGE), ("small", SMALL)])
        listed = sorted(f"{folder}/{path.name}" for path in self._path(folder).iterdir())
        if listed != keys:
            raise ValueError(f"{folder} was listed with {len(listed)} names: {set(listed) ^ set(keys)}")

    def write_in_order(self) -> None:
        self._write("written", is_shuffled=False)

    def write_in_any_order(self) -> None:
        self._write("written", is_shuffled=True)

    def write_multipart(self) -> None:
        self._write("multipart", is_shuffled=random.random() < 0.5)

    def _path(self, key: str) -> Path:
        return self.context.node.mount / key

    def _read(self, key: str, parts: int, pause_seconds: float = 0) -> None:
        with self._open_to_read(key) as file:
            self.check_open_file(key, file, parts, pause_seconds)

    @contextmanager
    def _open_to_read(self, key: str) -> Iterator[IO[bytes]]:
        with self._path(key).open("rb") as file:
            # Otherwise the kernel would answer nearly every read from its own pages.
            if random.random() < 0.5:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            yield file

    def _write(self, kind: str, is_shuffled: bool) -> None:
        key, version = self.begin_write(kind)
        body = content(key, version)
        starts = list(range(0, len(body), WRITE_BYTES))
        if is_shuffled:
            random.shuffle(starts)
        with self._path(key).open("wb") as file:
            for start in starts:
                file.seek(start)
                file.write(body[start : start + WRITE_BYTES])
        self.check_acknowledged(key, version)
        with self._open_to_read(key) as written:
            self.check_bytes(f"{key} after v{version} was written", written.read(), body)
