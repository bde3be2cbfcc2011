"""The fsspec filesystem behind `weir::s3://bucket/key`. An entry point registers it."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timezone
from typing import IO, Any, cast

from fsspec.implementations.chained import ChainedFileSystem
from fsspec.utils import stringify_path

from . import _client
from ._connection import Message
from ._files import CREATE_MODES, Writer, open_reader
from ._read import raised, read, read_each, to_range

Info = dict[str, Any]

# fsspec's other names for the stores.
_SCHEMES = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az", "local": "file"}


class WeirFileSystem(ChainedFileSystem):  # type: ignore[misc]
    """Reads through the node's cache, and writes past it.

    With a `target_protocol`, as `weir::s3://...` gives it, paths are `bucket/key`. Without one they are whole
    URLs.
    """

    protocol = "weir"

    def __init__(
        self,
        target_protocol: str | None = None,
        target_options: dict[str, object] | None = None,
        fo: str | None = None,
        **options: object,
    ) -> None:
        options.pop("asynchronous", None)
        inner = dict(target_options or {})
        # `datasets` names each match of a glob as `weir::MATCH::GLOB`, which makes a second link to the same
        # store.
        if inner.get("target_protocol") == target_protocol:
            inner = cast("dict[str, object]", inner.get("target_options", inner))
        if given := sorted({*options, *inner}):
            # Ignoring a key or an endpoint would read another bucket, or with another's rights.
            raise ValueError(
                f"weir:: takes no storage options, but was given {', '.join(given)}. "
                "It uses the environment's credentials and endpoint, and `tensorweir.configure`"
            )
        super().__init__()
        self.target_protocol = target_protocol
        self._scheme = _SCHEMES.get(target_protocol or "", target_protocol)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:  # noqa: ANN401
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        text: str = stringify_path(path)
        if text.startswith("weir::"):
            text = text.removeprefix("weir::")
            scheme, _, rest = text.partition("://")
            text = rest if rest and not scheme.startswith("http") else text
        text = text.removeprefix("weir://")
        return text.rstrip("/") or text[:1]

    def unstrip_protocol(self, name: str) -> str:
        if name.startswith(("weir::", "weir://")):
            return name
        if self._scheme is None:
            return f"weir://{name}"
        return f"weir::{name}" if "://" in name else f"weir::{self.target_protocol}://{name}"

    def info(self, path: str, **_: object) -> Info:
        return _info(self._strip_protocol(path), _client.stat(self._url(path)))

    def exists(self, path: str, **_: object) -> bool:
        """Not being able to tell is an error. Taken for "no", it would let a job overwrite its checkpoint."""
        try:
            self.info(path)
        except FileNotFoundError:
            return False
        return True

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def modified(self, path: str) -> datetime:
        seconds = self.info(path)["mtime"]
        if seconds is None:
            raise NotImplementedError(f"{path} has no time of modification")
        return datetime.fromtimestamp(seconds, timezone.utc)

    def ls(self, path: str, detail: bool = True, **_: object) -> list[Info] | list[str]:
        found = self._list(path, recursive=False)
        return found if detail else [info["name"] for info in found]

    def walk(self, path: str, *args: object, **options: object) -> Iterator[tuple[str, Any, Any]]:
        """fsspec's default leaves out a folder that cannot be listed, which would shrink a dataset
        silently."""
        options.setdefault("on_error", _raise_unless_missing)
        yield from super().walk(path, *args, **options)

    def find(
        self,
        path: str,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        **options: object,
    ) -> dict[str, Info] | list[str]:
        """Without a depth, a store is asked for a thousand files at once, and not for each folder."""
        if maxdepth is not None or self._is_local(path):
            return cast("list[str]", super().find(path, maxdepth, withdirs, detail, **options))
        root, found = self._strip_protocol(path), {}
        with suppress(FileNotFoundError):
            found = {info["name"]: info for info in self._list(path, recursive=True)}
        for name in list(found) if withdirs else ():
            while len(name := name.rpartition("/")[0]) >= len(root) and name not in found:
                found[name] = {"name": name, "size": 0, "type": "directory"}
        return dict(sorted(found.items())) if detail else sorted(found)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: object) -> bytes:
        return read(self._url(path), start, end)

    def cat_ranges(
        self,
        paths: list[str],
        starts: int | list[int | None] | None,
        ends: int | list[int | None] | None,
        max_gap: int | None = None,
        on_error: str = "return",
        **_: object,
    ) -> list[bytes | OSError]:
        """In one round trip. The cache joins neighbouring ranges by itself, so `max_gap` has no effect."""
        starts, ends = (each if isinstance(each, list) else [each] * len(paths) for each in (starts, ends))
        if not len(paths) == len(starts) == len(ends):
            raise ValueError("paths, starts and ends differ in length")
        outcomes = read_each([to_range(item) for item in zip(map(self._url, paths), starts, ends)])
        return list(outcomes if on_error == "return" else map(raised, outcomes))

    def cat(
        self,
        path: str | list[str],
        recursive: bool = False,
        on_error: str = "raise",
        start: int | None = None,
        end: int | None = None,
        **_: object,
    ) -> bytes | dict[str, bytes | OSError]:
        paths = self.expand_path(path, recursive=recursive)
        if not isinstance(path, list) and paths == [self._strip_protocol(path)]:
            return self.cat_file(paths[0], start, end)
        if recursive:
            paths = [each for each in paths if not self.isdir(each)]
        outcomes = zip(
            paths, self.cat_ranges(paths, start, end, on_error="raise" if on_error == "raise" else "return")
        )
        return {name: data for name, data in outcomes if on_error == "return" or isinstance(data, bytes)}

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **_: object) -> IO[bytes]:
        if mode == "rb":
            return cast("IO[bytes]", open_reader(self._url(path)))
        if mode.removesuffix("b") not in CREATE_MODES:
            raise ValueError(f"invalid mode {mode!r}: expected rb, wb, xb or ab")
        self._make_parent(path)
        return cast("IO[bytes]", (Writer if autocommit else _DeferredWriter)(self._url(path), mode[0]))

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **_: object) -> None:
        with self.open(path, "xb" if mode == "create" else "wb") as file:
            file.write(value)

    def cp_file(self, path1: str, path2: str, **_: object) -> None:
        # A move is a copy and then a deletion, which would leave nothing.
        if self._identity(path1) == self._identity(path2):
            raise shutil.SameFileError(f"{path1} and {path2} are the same file")
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
            return
        self._make_parent(path2)
        _client.change("copy", {"from": self._url(path1), "to": self._url(path2)})

    def rm_file(self, path: str) -> None:
        _client.change("delete", {"url": self._url(path), "recursive": False})

    def rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None) -> None:
        if maxdepth is None:
            # The deepest first, since a glob may match a folder and what is in it.
            for name in reversed(self.expand_path(path)):
                _client.change("delete", {"url": self._url(name), "recursive": recursive})
        else:
            for name in filter(self.isfile, self.expand_path(path, recursive=recursive, maxdepth=maxdepth)):
                self.rm_file(name)

    def mkdir(self, path: str, create_parents: bool = True, **_: object) -> None:
        self.makedirs(path)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        """As in s3fs, a store gets no marker: its folders exist once they hold a file."""
        if not exist_ok and self.exists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
        if self._is_local(path):
            _client.change("create_dir", {"url": self._url(path)})

    def rmdir(self, path: str) -> None:
        _client.change("delete_dir", {"url": self._url(path)})

    def _url(self, path: str) -> str:
        name: str = self._strip_protocol(path)
        is_whole = self._scheme in (None, "file") or name.startswith(
            (f"{self._scheme}://", "http://", "https://")
        )
        return _client.to_url(name if is_whole else f"{self._scheme}://{name}")

    def _is_local(self, path: str) -> bool:
        return self._url(path).startswith(("/", "file://"))

    def _identity(self, path: str) -> str:
        url = self._url(path)
        return os.path.realpath(url.removeprefix("file://")) if self._is_local(path) else url

    def _make_parent(self, path: str) -> None:
        if self._is_local(path):
            self.makedirs(self._url(path).rpartition("/")[0] or "/.", exist_ok=True)

    def _type(self, path: str) -> str | None:
        with suppress(FileNotFoundError):
            return str(self.info(path)["type"])
        return None

    def _list(self, path: str, *, recursive: bool) -> list[Info]:
        """Names begin as `path` was written."""
        name, url = self._strip_protocol(path), self._url(path)
        entries: Iterable[Message] = _client.entries(url, recursive=recursive)
        return [_info(name + entry["url"][len(url) :].rstrip("/"), entry) for entry in entries]


class _DeferredWriter(Writer):
    """A file of an fsspec transaction, which calls `commit` or `discard` after the file has been closed."""

    def close(self) -> None:
        pass

    def commit(self) -> None:
        super().close()


def _info(name: str, entry: Message) -> Info:
    kind = "directory" if entry["is_dir"] else "file"
    return {
        "name": name,
        "size": entry["size"],
        "type": kind,
        "mtime": entry["modified"] and entry["modified"] / 1e6,
        "ETag": entry["etag"],
    }


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
