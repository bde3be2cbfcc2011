"""Fixtures. A server starts when the first test asks for it, and each test gets a bucket of its own."""

import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser

from browser import run_chromium
from product import Weir
from servers import Bucket, Container, run_azurite
from tensorflow_servers import Namespace, run_namespace


@pytest.fixture(scope="session")
def azurite(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with run_azurite(tmp_path_factory.mktemp("azurite")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def chromium() -> Iterator[Browser]:
    with run_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def namespace(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Namespace]:
    with run_namespace(tmp_path_factory.mktemp("tensorflow")) as namespace:
        yield namespace


@pytest.fixture
def tensorflow(namespace: Namespace) -> Iterator[Namespace]:
    """The namespace, for servers that end with the test."""
    with namespace.scope():
        yield namespace


@pytest.fixture
def container(azurite: str) -> Container:
    return Container(azurite, uuid.uuid4().hex)


@pytest.fixture
def shards(weir: Weir, bucket: Bucket, tmp_path: Path) -> list[Path]:
    """The demo's training shards of 6,000 records, which are also in the bucket under `digits/`."""
    folder = tmp_path / "digits"
    weir.output("demo", "--images=6000", "--epochs=1", "--listen=127.0.0.1:0", "--exit", "--save", folder)
    for path in folder.iterdir():
        bucket.put(f"digits/{path.name}", path.read_bytes())
    return sorted(folder.glob("train-*"))
