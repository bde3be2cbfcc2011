"""What is written through a node is read back from its cache, and pushes no dataset out."""

import io
import json
import random

import boto3
import pytest
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED
from botocore.config import Config

import tensorweir
from processes import fetch, free_address

MIB = 1 << 20
LARGE = random.Random(0).randbytes(11 * MIB + 5)


@pytest.fixture(params=["memory", "disk"])
def start(request, weir, bucket, mnt, tmp_path):
    """Starts a node with a tier of `size`. Gives a client of its endpoint, and a count of its downloads."""

    def start(size, warm=None):
        address, dashboard = free_address(), free_address()
        on_disk = ["--cache-memory=8MiB", "--cache-dir", tmp_path / "cache", f"--cache-disk={size}"]
        flags = [f"--cache-memory={size}"] if request.param == "memory" else on_disk
        doors = [f"data={bucket.url()}", f"--mount={mnt}={bucket.url()}", "--s3-listen", address]
        weir.output("start", *doors, "--allow-writes", "--listen", dashboard, *flags)
        if warm:
            # Unlike a read, this waits for a busy disk, and so leaves no block out.
            weir.output("warm", warm, *flags)
        config = Config(signature_version=UNSIGNED, proxies={})
        client = boto3.client("s3", endpoint_url=f"http://{address}", region_name="us-east-1", config=config)
        snapshots = f"http://{dashboard}/api/v1/snapshots"
        return client, lambda: json.loads(fetch(snapshots))["sources"][0]["origin_bytes"]

    yield start
    weir.output("stop")


def read(client, key):
    return client.get_object(Bucket="data", Key=key)["Body"].read()


def test_nothing_that_was_written_is_downloaded(start, bucket, mnt):
    client, downloaded = start("256MiB")
    client.put_object(Bucket="data", Key="put", Body=LARGE)
    client.upload_fileobj(
        io.BytesIO(LARGE), "data", "parts", Config=TransferConfig(multipart_chunksize=5 * MIB)
    )
    for name in ["file", "soon", "later"]:
        (mnt / name).write_bytes(LARGE)
    (mnt / "soon").rename(mnt / "renamed soon")
    assert read(client, "later") == LARGE
    (mnt / "later").rename(mnt / "renamed later")
    for key in ["put", "parts", "file", "renamed soon", "renamed later"]:
        assert read(client, key) == (mnt / key).read_bytes() == LARGE
        assert downloaded() == 0, key


def test_a_write_is_not_served_once_someone_else_has_replaced_it(start, bucket):
    client, _ = start("64MiB")
    client.put_object(Bucket="data", Key="a", Body=b"ours")
    bucket.put("a", b"them")
    assert read(client, "a") == b"them"


def test_checkpoints_make_way_for_each_other_and_not_the_dataset(start, bucket, mnt):
    bucket.put("dataset", LARGE * 4)
    client, downloaded = start("96MiB", warm=bucket.url("dataset"))
    before = downloaded()
    for step in range(10):
        (mnt / f"step-{step}").write_bytes(LARGE)
    assert read(client, "step-9") == LARGE
    # On a busy machine, a read right after the close may still download one block.
    assert (after := downloaded()) - before <= MIB
    assert (read(client, "dataset"), downloaded()) == (LARGE * 4, after)


def test_python_reads_back_what_it_wrote(node, bucket):
    with tensorweir.open(bucket.url("a"), "wb") as file:
        file.write(LARGE)
    assert (tensorweir.read(bucket.url("a")) == LARGE, node.downloaded()) == (True, 0)
