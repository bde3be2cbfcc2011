"""Real clients that fetch an object in parts, with no If-Match, after it was overwritten in MinIO."""

import io
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

from processes import PATIENCE_SECONDS, fetch, find, free_address

MIB = 1 << 20


@pytest.fixture
def endpoint(weir, bucket):
    address = free_address()
    with weir.start("serve", f"data={bucket.url()}", "--stat-ttl=1h", "--s3-listen", address):
        yield f"http://{address}"


@pytest.fixture
def columns(endpoint):
    """Opens the table anew, and gives the versions that the columns hold."""
    store = pyarrow.fs.S3FileSystem(endpoint_override=endpoint, anonymous=True, region="us-east-1")

    def read(*names):
        with pq.ParquetFile("data/table", filesystem=store) as file:
            table = file.read(columns=list(names))
        return {int(version) for name in names for version in np.unique(table[name])}

    return read


def table(version, rows):
    """Every version has the same size and layout, so nothing but the values would show a mix."""
    values, file = np.full(rows, version, dtype=np.int64), io.BytesIO()
    pq.write_table(pa.table({"x": values, "y": values}), file, compression="none", use_dictionary=False)
    return file.getvalue()


@pytest.mark.parametrize("is_cached", [False, True], ids=["one column cached", "all cached"])
def test_pyarrow_reads_the_new_version(bucket, endpoint, columns, is_cached):
    bucket.put("table", table(1, MIB))
    assert fetch(f"{endpoint}/data/table") if is_cached else columns("x") == {1}
    bucket.put("table", table(2, MIB))
    assert columns("x", "y") == {2}


def test_pyarrow_readers_side_by_side_never_get_what_was_replaced_before_they_began(bucket, columns):
    with ThreadPoolExecutor(4) as pool:
        for version in range(5):
            bucket.put("table", table(version, 200_000))
            assert list(pool.map(lambda _: columns("x", "y"), range(8))) == [{version}] * 8


@pytest.mark.parametrize("cached", ["bytes=0-5242879", "bytes=0-"])
def test_s5cmd_downloads_the_new_version(bucket, endpoint, tmp_path, cached):
    bucket.put("large", bytes(24 * MIB))
    fetch(Request(f"{endpoint}/data/large", headers={"Range": cached}))
    bucket.put("large", b"\1" * 24 * MIB)
    command = [find("s5cmd"), "--no-sign-request", "--endpoint-url", endpoint, "cp", "--part-size=5"]
    env = {"HOME": str(tmp_path), "AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    subprocess.run([*command, "s3://data/large", tmp_path], env=env, check=True, timeout=PATIENCE_SECONDS)
    assert (tmp_path / "large").read_bytes().count(1) == 24 * MIB
