"""The real servers: for each, a context manager that starts it on loopback and a handle to it."""

import base64
import hmac
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode
from urllib.request import Request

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

    def get(self, key: str) -> bytes:
        return bytes(self.client.get_object(Bucket=self.name, Key=key)["Body"].read())

    def keys(self) -> list[str]:
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def files(self) -> dict[str, bytes]:
        """All objects but the folders' markers."""
        return {key: self.get(key) for key in self.keys() if not key.endswith("/")}

    def has_upload(self, key: str) -> bool:
        """Whether one is unfinished. MinIO tells that only of a whole key."""
        return "Uploads" in self.client.list_multipart_uploads(Bucket=self.name, Prefix=key)

    def keep_versions(self) -> None:
        self.client.put_bucket_versioning(Bucket=self.name, VersioningConfiguration={"Status": "Enabled"})

    def delete(self, key: str) -> None:
        self.client.delete_object(Bucket=self.name, Key=key)

    def publish(self) -> None:
        """Lets anyone list and read."""
        rule = {
            "Effect": "Allow",
            "Principal": "*",
            "Action": ["s3:GetObject", "s3:ListBucket"],
            "Resource": [f"arn:aws:s3:::{self.name}", f"arn:aws:s3:::{self.name}/*"],
        }
        policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
        self.client.put_bucket_policy(Bucket=self.name, Policy=policy)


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
        "MINIO_KMS_SECRET_KEY": f"tests:{base64.b64encode(bytes(32)).decode()}",
        "MINIO_UPDATE": "off",
    }
    command = ["minio", "server", "--quiet", "--address", address, folder / "data"]
    with serve(command, ready_url=f"http://{address}/minio/health/cluster", log=folder / "log", env=env):
        yield f"http://{address}"


AZURE_ACCOUNT, AZURE_KEY = "testaccount", base64.b64encode(SECRET_KEY.encode()).decode()


def azure_sas() -> str:
    """A shared access signature that allows everything in the account's blob service."""
    fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "st": "", "se": "2099-01-01T00:00:00Z"}
    fields |= {"sip": "", "spr": "", "sv": "2019-12-12"}
    signed = "\n".join([AZURE_ACCOUNT, *fields.values(), ""])
    fields["sig"] = base64.b64encode(hmac.digest(SECRET_KEY.encode(), signed.encode(), "sha256")).decode()
    return urlencode({name: value for name, value in fields.items() if value})


class Container:
    """A new Azure container, filled by plain requests so that the product has no part in it."""

    def __init__(self, endpoint: str, name: str) -> None:
        self.endpoint, self.name = endpoint, name
        self.connection_string = f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint={endpoint}"
        fetch(Request(f"{endpoint}/{name}?restype=container&{azure_sas()}", method="PUT"))

    def url(self, key: str = "") -> str:
        return f"az://{self.name}/{key}"

    def put(self, key: str, data: bytes) -> str:
        headers = {"x-ms-blob-type": "BlockBlob", "Content-Type": "application/octet-stream"}
        fetch(Request(f"{self.endpoint}/{self.name}/{quote(key)}?{azure_sas()}", data, headers, method="PUT"))
        return self.url(key)


@contextmanager
def run_azurite(folder: Path) -> Iterator[str]:
    """Yields the account's blob endpoint."""
    address = free_address()
    host, port = address.split(":")
    command = ["azurite-blob", "--blobHost", host, "--blobPort", port, "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    env = {"PATH": os.environ["PATH"], "AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    endpoint = f"http://{address}/{AZURE_ACCOUNT}"
    with serve(command, ready_url=f"{endpoint}?comp=list&{azure_sas()}", log=folder / "log", env=env):
        yield endpoint


@dataclass(frozen=True)
class Prometheus:
    url: str

    def api(self, path: str, **parameters: str) -> Any:  # noqa: ANN401 (its shape depends on the path)
        return json.loads(fetch(f"{self.url}/api/v1/{path}?{urlencode(parameters)}"))["data"]

    def query(self, expression: str) -> list[float]:
        """The present value of each series that `expression` gives."""
        return [float(series["value"][1]) for series in self.api("query", query=expression)["result"]]


@contextmanager
def run_prometheus(
    folder: Path, target: str, token: str | None = None, *, rules: Path | None = None, protobuf: bool = False
) -> Iterator[Prometheus]:
    """Scrapes `target`, a host and port, and evaluates `rules`, twice a second."""
    job: dict[str, object] = {"job_name": "weir", "static_configs": [{"targets": [target]}]}
    if token:
        job["authorization"] = {"credentials": token}
    settings = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "scrape_configs": [job],
        "rule_files": [str(rules)] if rules else [],
    }
    config = folder / "prometheus.yml"
    config.write_text(json.dumps(settings))
    address = free_address()
    command = [
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'prometheus'}",
        f"--web.listen-address={address}",
        "--enable-feature=exemplar-storage",
    ]
    if protobuf:
        # Prometheus 2 asks for protobuf only when it wants native histograms.
        command.append("--enable-feature=native-histograms")
    with serve(command, ready_url=f"http://{address}/-/ready", log=folder / "prometheus.log"):
        yield Prometheus(f"http://{address}")
