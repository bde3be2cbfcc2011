"""The real servers: for each, a context manager that starts it on loopback and a handle to it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import boto3
from botocore.config import Config

from processes import fetch, free_address, serve

ACCESS_KEY, SECRET_KEY, REGION = "testkey", "test-secret-value", "us-east-1"


class Bucket:
    """A new bucket, filled by AWS's own client so that the product has no part in it."""

    def __init__(self, endpoint: str, name: str) -> None:
        self.name = name
        self.client = boto3.client(
            "s3",
            endpoint_url=endpoint,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            region_name=REGION,
            config=Config(proxies={}),
        )
        self.client.create_bucket(Bucket=name)

    def url(self, key: str = "") -> str:
        return f"s3://{self.name}/{key}"

    def put(self, key: str, data: bytes) -> str:
        self.client.put_object(Bucket=self.name, Key=key, Body=data)
        return self.url(key)


@contextmanager
def run_minio(folder: Path) -> Iterator[str]:
    """Yields the S3 endpoint."""
    address = free_address()
    env = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_UPDATE": "off",
    }
    command = ["minio", "server", "--quiet", "--address", address, folder / "data"]
    with serve(command, ready_url=f"http://{address}/minio/health/cluster", log=folder / "log", env=env):
        yield f"http://{address}"


@dataclass(frozen=True)
class Prometheus:
    url: str

    def query(self, expression: str) -> list[float]:
        """The present value of each series that `expression` gives."""
        reply = json.loads(fetch(f"{self.url}/api/v1/query?{urlencode({'query': expression})}"))
        return [float(series["value"][1]) for series in reply["data"]["result"]]


@contextmanager
def run_prometheus(folder: Path, target: str, token: str | None = None) -> Iterator[Prometheus]:
    """Scrapes `target`, a host and port, twice a second."""
    job: dict[str, object] = {"job_name": "weir", "static_configs": [{"targets": [target]}]}
    if token:
        job["authorization"] = {"credentials": token}
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}))
    address = free_address()
    command = [
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'prometheus'}",
        f"--web.listen-address={address}",
    ]
    with serve(command, ready_url=f"http://{address}/-/ready", log=folder / "prometheus.log"):
        yield Prometheus(f"http://{address}")
