"""The loaders that are compared. Each item is the last byte of a file, so that all of them do the same
work."""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import obstore
import torch
from torch.utils.data import DataLoader

import tensorweir
import tensorweir.torch

BUCKET, FOLDER = "bucket", "photos/"
SOURCE = f"s3://{BUCKET}/{FOLDER}"
LOCAL = Path.home() / "photos"
SETTINGS: dict[str, Any] = {"batch_size": 64, "shuffle": True, "num_workers": 2}

Loader = Iterable[torch.Tensor]


def last_byte(data: bytes) -> int:
    return data[-1]


def ours(source: str = SOURCE) -> Loader:
    return tensorweir.torch.DataLoader(
        tensorweir.Dataset(source, lambda sample: last_byte(sample.data)), **SETTINGS
    )


class LocalFiles:
    def __init__(self) -> None:
        self.paths = sorted(map(str, LOCAL.rglob("*.jpg")))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> int:
        with open(self.paths[index], "rb") as file:  # noqa: PTH123
            return last_byte(file.read())


class Obstore:
    """Fetches the files of each batch concurrently."""

    def __init__(self) -> None:
        # In a child, since obstore's runtime does not survive a fork into the workers.
        with torch.multiprocessing.Pool(1) as pool:
            self.keys: list[str] = pool.apply(Obstore.list_keys)
        self.store: obstore.store.S3Store | None = None

    @staticmethod
    def connect() -> "obstore.store.S3Store":
        return obstore.store.S3Store(BUCKET, client_options={"allow_http": True})

    @staticmethod
    def list_keys() -> list[str]:
        return [entry["path"] for page in obstore.list(Obstore.connect(), FOLDER) for entry in page]

    def __len__(self) -> int:
        return len(self.keys)

    def __getitems__(self, indices: Sequence[int]) -> list[int]:
        if self.store is None:
            self.store, self.loop = self.connect(), asyncio.new_event_loop()
        store = self.store

        async def fetch(index: int) -> int:
            reply = await obstore.get_async(store, self.keys[index])
            return memoryview(await reply.bytes_async())[-1]

        async def fetch_all() -> list[int]:
            return list(await asyncio.gather(*map(fetch, indices)))

        return self.loop.run_until_complete(fetch_all())


def s3torchconnector() -> Callable[[], Loader]:
    from s3torchconnector import S3ClientConfig, S3MapDataset

    return lambda: DataLoader(
        S3MapDataset.from_prefix(
            SOURCE,
            region=os.environ["AWS_REGION"],
            endpoint=os.environ["AWS_ENDPOINT_URL"],
            s3client_config=S3ClientConfig(force_path_style=True),
            transform=lambda file: last_byte(file.read()),
        ),
        **SETTINGS,
    )


def litdata() -> Callable[[], Loader]:
    from litdata import StreamingRawDataset
    from litdata.streaming import downloader

    # It has no option for an endpoint on plain HTTP.
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    return lambda: DataLoader(StreamingRawDataset(SOURCE, transform=last_byte), **SETTINGS)


# Each of these imports what it needs, and returns what makes the loader. Only that is timed.
LOADERS: dict[str, Callable[[], Callable[[], Loader]]] = {
    "ours": lambda: ours,
    "local": lambda: lambda: DataLoader(LocalFiles(), **SETTINGS),
    "obstore": lambda: lambda: DataLoader(Obstore(), **SETTINGS),
    "s3torchconnector": s3torchconnector,
    "litdata": litdata,
}
