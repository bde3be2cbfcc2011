"""Fixtures of the tests that call the `tensorweir` package, here and in tests/torch."""

import os
import signal
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pytest

import tensorweir
from processes import eventually
from product import BINARY, Weir
from servers import ACCESS_KEY, REGION, SECRET_KEY, Bucket, run_minio
from tensorweir._client import connect
from tensorweir._connection import Connection


@pytest.fixture(scope="session")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    with run_minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(minio: str) -> Bucket:
    return Bucket(minio, uuid.uuid4().hex)


@pytest.fixture
def weir(minio: str, tmp_path: Path) -> Weir:
    """With static keys and an endpoint, so that nothing asks a metadata service."""
    env = {
        "HOME": str(tmp_path),
        "AWS_ENDPOINT_URL": minio,
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_GCE_CHECK": "true",
        "AZURE_TOKEN_CREDENTIALS": "dev",
    }
    return Weir(tmp_path, env)


@pytest.fixture
def mnt(tmp_path: Path) -> Iterator[Path]:
    """An empty folder, which is left unmounted even if its node was killed."""
    (folder := tmp_path / "mnt").mkdir()
    yield folder
    subprocess.run(["umount", "-l", folder], capture_output=True)


class Node:
    """The node that this process's reads start."""

    def cache(self) -> dict[str, Any]:
        cache: dict[str, Any] = tensorweir.status()["snapshots"]["sources"][0]
        return cache

    def downloaded(self) -> int:
        return int(self.cache()["origin_bytes"])

    def pid(self) -> int:
        return int(connect().node["pid"])

    def kill(self) -> None:
        status = Path(f"/proc/{(pid := self.pid())}/status")
        os.kill(pid, signal.SIGKILL)

        def has_ended() -> bool:
            try:
                text = status.read_text()
            except OSError:
                return True
            return "zombie" in text and "Threads:\t1\n" in text

        eventually(has_ended, "the node's end")


@pytest.fixture
def node(weir: Weir) -> Iterator[Node]:
    """Gives this process the test's own environment, and stops the nodes that it starts."""
    # Where the package is installed, it must find its program by itself.
    is_installed = "site-packages" in tensorweir.__file__
    weir.env["PATH"] = "/usr/bin:/bin" if is_installed else f"{BINARY.parent}:/usr/bin:/bin"
    weir.env["PYTHONPATH"] = str(Path(tensorweir.__file__).parents[1])
    with patch.dict(os.environ, weir.env, clear=True), patch.object(Connection, "latest_dashboard", None):
        yield Node()
    weir.output("stop")
