"""A map-style dataset of files."""

from __future__ import annotations

import operator
import os
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice
from typing import Any, Generic, NamedTuple, SupportsIndex, TypeVar, cast, overload

from ._client import retried, to_url
from ._connection import Connection, Message
from ._locks import lock_of, locked
from ._plan import plan
from ._read import Name, raised, read_each

T = TypeVar("T")

_LOCK_NAME = re.compile(r"\.lock(\.gz|\.zst)?($|\?.*=)", re.IGNORECASE)
_GLOB_SYNTAX = re.compile(r"[*?\[{\\]")


class Sample(NamedTuple):
    """One file."""

    url: str
    key: str
    """The URL's part below the dataset's source."""
    data: bytes


class Dataset(Generic[T]):
    """The files of a folder, a glob, a list of URLs or a lock file, in sorted order.

    An item is a `Sample`, or what `transform` makes of it. The files are listed once, here.
    """

    @overload
    def __init__(self: Dataset[Sample], source: Name | Iterable[Name], transform: None = None) -> None: ...
    @overload
    def __init__(self, source: Name | Iterable[Name], transform: Callable[[Sample], T]) -> None: ...
    def __init__(self, source: Name | Iterable[Name], transform: Callable[[Sample], T] | None = None) -> None:
        self.transform = transform
        self._lock: Message | None = None
        if isinstance(source, (str, os.PathLike)) and _LOCK_NAME.search(url := to_url(source)):
            self._lock, self._base, self._keys = retried(lambda connection: _open_lock(connection, url))
        elif isinstance(source, (str, os.PathLike)):
            self._base, self._keys = retried(lambda connection: _list(connection, to_url(source)))
        else:
            urls = sorted(map(to_url, source))
            self._lock = lock_of(urls[0]) if urls else None
            if any(lock_of(url) != self._lock for url in urls):
                raise ValueError("the URLs are not all of one lock; join their datasets by `ConcatDataset`")
            # Not `commonpath`, which would drop a URL's second slash.
            self._base = _folder_of(os.path.commonprefix(urls[:1] + urls[-1:]))  # noqa: RUF071
            self._keys = _PackedTexts()
            self._keys.extend(url[len(self._base) :] for url in urls)

    @property
    def keys(self) -> Sequence[str]:
        """Each item's `key`, as for telling labels from folders without reading any file."""
        return self._keys

    def url(self, index: SupportsIndex) -> str:
        """The URL that an item is read from."""
        return locked(self._base + self._keys[operator.index(index)], self._lock)

    @property
    def lock_digest(self) -> str | None:
        """The SHA-256 of its lock, if it was made from one, to be logged with a run."""
        return None if self._lock is None else str(self._lock["digest"])

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, index: SupportsIndex) -> T:
        (item,) = self._read([index])
        return item

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[T]:
        """A batch in one round trip. PyTorch calls this in place of `__getitem__`, which a subclass may have
        changed."""
        if type(self).__getitem__ is not Dataset.__getitem__:
            return [self[index] for index in indices]
        return self._read(indices)

    def __iter__(self) -> Iterator[T]:
        with plan(map(self.url, range(len(self._keys)))):
            for index in range(len(self)):
                yield self[index]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self._keys):,} files in {self._base or 'several stores'}>"

    def _read(self, indices: Sequence[SupportsIndex]) -> list[T]:
        keys = [self._keys[operator.index(index)] for index in indices]
        ranges = [(locked(self._base + key, self._lock), 0, None) for key in keys]
        items: list[Any] = []
        for position, outcome in enumerate(read_each(ranges, self._lock and {"lock": self._lock})):
            sample = Sample(ranges[position][0], keys[position], raised(outcome))
            items.append(sample if self.transform is None else self.transform(sample))
        return cast("list[T]", items)


class _PackedTexts(Sequence[str]):
    """Texts in two objects. A forked worker would copy a list of them page by page, by counting its
    references."""

    def __init__(self) -> None:
        self._bytes = bytearray()
        self._offsets = array("Q", [0])

    def extend(self, texts: Iterable[str]) -> None:
        encoded = [text.encode() for text in texts]
        self._offsets.extend(islice(accumulate(map(len, encoded), initial=len(self._bytes)), 1, None))
        self._bytes += b"".join(encoded)

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        offsets = self._offsets
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        position = index + len(offsets) - 1 if index < 0 else index
        if not 0 <= position < len(offsets) - 1:
            raise IndexError(f"index {index} is out of range for {len(self)} files")
        return self._bytes[offsets[position] : offsets[position + 1]].decode()


def _list(connection: Connection, source: str) -> tuple[str, _PackedTexts]:
    """The folder that a source's files have in common, and their keys below it."""
    base, keys = "", _PackedTexts()
    for page in connection.pages({"request": "files", "operation": "expand", "url": source}):
        urls = page["urls"]
        base = base or _base_of(source, urls[0])
        keys.extend(url[len(base) :] for url in urls)
    return base, keys


def _open_lock(connection: Connection, url: str) -> tuple[Message, str, _PackedTexts]:
    """What names the lock to any node, its folder, and its keys below that."""
    pages = connection.pages({"request": "lock", "url": url})
    lock, keys = next(pages)["lock"], _PackedTexts()
    for page in pages:
        keys.extend(each[len(lock["folder"]) :] for each in page["urls"])
    return {"url": url, "digest": lock["digest"]}, lock["folder"], keys


def _base_of(source: str, first_url: str) -> str:
    folder = source if source.endswith("/") else f"{source}/"
    if first_url.startswith(folder):
        return folder
    return _folder_of(source if first_url == source else _GLOB_SYNTAX.split(source)[0])


def _folder_of(text: str) -> str:
    return text[: text.rfind("/") + 1]
