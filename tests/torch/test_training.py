"""Whole jobs, on one rank and on two."""

import gzip
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import datasets
import fsspec
import numpy as np
import pytest
from PIL import Image

import tensorweir
from processes import find, free_address
from servers import Bucket, run_minio

pytestmark = pytest.mark.usefixtures("node")

# Before a test's environment hides it.
MINIO_FOLDER = Path(find("minio")).parent
FASHION_MNIST = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def run_ranks(ranks, script, *args):
    """What each rank prints last. The variables are those that `torchrun` sets."""
    host, port = free_address().split(":")

    def run(rank):
        env = {"MASTER_ADDR": host, "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        env |= {
            "RANK": str(rank),
            "LOCAL_RANK": str(rank),
            "WORLD_SIZE": str(ranks),
            "LOCAL_WORLD_SIZE": str(ranks),
        }
        command = [sys.executable, Path(__file__).with_name(script), *args]
        done = subprocess.run(
            command, env=os.environ | (env if ranks > 1 else {}), capture_output=True, timeout=900
        )
        assert done.returncode == 0, done.stderr.decode()
        assert b"tensorweir" not in done.stderr, done.stderr.decode()
        return json.loads(done.stdout.splitlines()[-1])

    with ThreadPoolExecutor() as pool:
        return list(pool.map(run, range(ranks)))


def store_fashion_mnist(bucket, folder, count):
    """Puts test images into the bucket and the folder, as PNGs under `fashion/`. Returns their paths."""

    def load(name, header):
        return np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=header)

    images, labels = (
        load("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28),
        load("t10k-labels-idx1-ubyte.gz", 8),
    )

    def store(number):
        path = folder / f"fashion/{labels[number]}/{number:05}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[number]).save(path)
        bucket.put(str(path.relative_to(folder)), path.read_bytes())
        return path

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(store, range(count)))


def test_fashion_mnist_gives_the_same_losses_as_from_local_files(bucket, node, tmp_path):
    size = sum(path.stat().st_size for path in store_fashion_mnist(bucket, tmp_path, 10_000))
    for ranks in (1, 2):
        losses = run_ranks(ranks, "fashion_job.py", bucket.url("fashion"))
        assert losses == run_ranks(ranks, "fashion_job.py", tmp_path / "fashion")
        assert losses[0][-1] < losses[0][0] * 0.75
    assert node.downloaded() == size


def test_a_locked_run_is_repeated_after_its_files_have_changed_and_with_no_origin(node, weir, tmp_path):
    lock, cache = str(tmp_path / "data.lock"), tmp_path / "cache"
    os.environ["PATH"] += f":{MINIO_FOLDER}"
    with run_minio(tmp_path) as endpoint:
        os.environ["AWS_ENDPOINT_URL"] = weir.env["AWS_ENDPOINT_URL"] = endpoint
        tensorweir.configure(cache_dir=cache, stat_ttl=0)
        bucket = Bucket(endpoint, "data")
        bucket.keep_versions()
        keys = [str(path.relative_to(tmp_path)) for path in store_fashion_mnist(bucket, tmp_path, 2048)]
        weir.output("lock", bucket.url("fashion"), "-o", lock)
        losses = run_ranks(1, "fashion_job.py", lock)
        assert losses == run_ranks(1, "fashion_job.py", tmp_path / "fashion")

        for overwritten, deleted in zip(keys[::4], keys[1::4], strict=True):
            bucket.put(overwritten, (tmp_path / deleted).read_bytes())
            bucket.delete(deleted)
        weir.output("stop")
        weir.output("cache", "clear", "--cache-dir", cache)
        assert run_ranks(1, "fashion_job.py", lock) == losses
        assert node.downloaded() == sum((tmp_path / key).stat().st_size for key in [*keys, lock])
        weir.output("stop")
    assert run_ranks(1, "fashion_job.py", lock) == losses


@pytest.mark.parametrize(
    ("framework", "loader", "plans"),
    [
        ("lightning", "ours", [["train", 30]]),
        ("lightning", "watched", []),
        ("accelerate", "ours", []),
        ("accelerate", "watched", []),
        ("accelerate", "adopted", [["train", 30]]),
    ],
)
def test_a_framework_gives_each_rank_its_own_half(framework, loader, plans, bucket):
    keys = [f"{number:02}" for number in range(60)]
    for key in keys:
        bucket.put(f"set/{key}", b"x")
    first, second = run_ranks(2, "sharding_job.py", framework, loader, bucket.url("set"))
    assert (len(first["keys"]), sorted(first["keys"] + second["keys"])) == (30, keys)
    assert first["plans"] == second["plans"] == plans


@pytest.mark.parametrize("streaming", [False, True])
def test_datasets_loads_parquet_files(streaming, bucket, tmp_path, monkeypatch):
    if "site-packages" not in tensorweir.__file__:
        fsspec.register_implementation("weir", "tensorweir.fsspec:WeirFileSystem", clobber=True)
    # Or it would report the load to the Hub.
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    for part in range(3):
        datasets.Dataset.from_dict({"x": [part] * 10}).to_parquet(
            f"weir::{bucket.url(f'set/{part}.parquet')}"
        )
    files = ("weir://" if streaming else "weir::") + bucket.url("set/*.parquet")
    rows = datasets.load_dataset(
        "parquet", data_files=files, split="train", streaming=streaming, cache_dir=tmp_path
    )
    assert [row["x"] for row in rows] == [0] * 10 + [1] * 10 + [2] * 10
