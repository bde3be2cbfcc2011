"""The disk cache under real processes: shared, killed, and on filesystems that are full or read-only."""

import json
import os
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from processes import PATIENCE_SECONDS, fetch, find, free_address
from product import BINARY, Weir
from servers import Bucket

MIB = 1 << 20
# Contents by URL.
Files = dict[str, bytes]


@pytest.fixture
def files(bucket: Bucket) -> Files:
    contents = {f"set/{index}": random.Random(index).randbytes(6 * MIB + index) for index in range(6)}
    return {bucket.put(key, data): data for key, data in contents.items()}


def allocated(folder: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


def is_being_changed(folder: Path) -> bool:
    """Whether the ledger is marked dirty."""
    ledger = folder / "weir-blocks-v2/ledger"
    return ledger.exists() and ledger.read_bytes()[28:29] == b"\x01"


def test_a_warmed_folder_is_served_without_a_download(
    weir: Weir, bucket: Bucket, files: Files, tmp_path: Path
) -> None:
    cache, address = ["--cache-dir", tmp_path / "cache"], free_address()
    assert b"Files in the cache: 6, " in weir.output(
        "warm", bucket.url("set"), *cache, "--cache-memory=16MiB"
    )
    assert json.loads(weir.output("cache", "stats", "--json", *cache))["blocks"] == 41

    with weir.start("serve", bucket.url(), "--s3-listen", address, *cache) as server:
        for url, data in files.items():
            assert fetch(url.replace("s3://", f"http://{address}/")) == data
        lines = fetch(f"http://{server.address}/metrics").decode().splitlines()
    assert sum(float(line.split()[-1]) for line in lines if line.startswith("weir_origin_bytes_total")) == 0

    with max((tmp_path / "cache").rglob("*.pack"), key=lambda path: path.stat().st_size).open("r+b") as pack:
        pack.seek(MIB // 2)
        pack.write(b"rot" * 8)
    assert "1 of 41 blocks were damaged" in weir.failure("cache", "verify", *cache)
    assert weir.output("cache", "clear", *cache) == b"Blocks removed: 40\n"
    assert "does not fit" in weir.failure("warm", bucket.url("set/*"), *cache, "--cache-disk=16MiB")


@pytest.mark.skipif(os.geteuid() != 0, reason="it gives files to another user")
def test_files_of_another_user_are_not_believed(weir: Weir, files: Files, tmp_path: Path) -> None:
    (url, data), folder = next(iter(files.items())), tmp_path / "cache"
    weir.output("warm", url, "--cache-dir", folder)
    for path in folder.rglob("*"):
        os.chown(path, 65534, 65534)
    done = weir.run("cat", url, "--cache-dir", folder)
    assert (done.stdout == data, b"files of another user" in done.stderr) == (True, True)


def test_warming_tiny_files_says_what_they_take_and_reports_them(weir: Weir, tmp_path: Path) -> None:
    data, report = tmp_path / "data", tmp_path / "report.json"
    data.mkdir()
    for name in range(300):
        (data / str(name)).write_text("x")
    warm = ["warm", data, "--cache-dir", tmp_path / "cache", "--block-size=4KiB"]
    assert "at least 22.6 KiB" in weir.failure(*warm, "--cache-disk=20KiB")
    message = weir.failure(*warm, "--cache-disk=48KiB")
    advice = re.search(
        r"of 300 files: the data does not fit in 48.*, since on disk it takes about (.*iB)", message
    )
    assert advice, message
    weir.output(*warm, f"--cache-disk={advice[1]}", "--report", report)
    assert json.loads(report.read_text())["urls"] == [f"file://{data}/"]


def test_processes_share_one_budget_though_some_are_killed(weir: Weir, files: Files, tmp_path: Path) -> None:
    folder = tmp_path / "cache"
    flags = ["--cache-dir", str(folder), "--cache-disk=16MiB", "--block-size=64KiB", "--eviction=lru"]

    def read(seed: int) -> None:
        for url in random.Random(seed).choices(list(files), k=12):
            assert weir.output("cat", url, *flags) == files[url]

    def kill_in_mid_write() -> None:
        for _ in range(12):
            with subprocess.Popen([BINARY, "warm", *files, *flags], env=weir.env) as process:
                while process.poll() is None and not is_being_changed(folder):
                    pass
                process.kill()

    with ThreadPoolExecutor() as pool:
        for job in [pool.submit(read, 1), pool.submit(read, 2), pool.submit(kill_in_mid_write)]:
            job.result()
    read(3)
    assert 14 * MIB < allocated(folder) <= 16 * MIB
    assert b"none damaged" in weir.output("cache", "verify", "--cache-dir", folder)


@pytest.mark.parametrize(("options", "cause"), [("size=2m", "No space left"), ("ro", "Read-only")])
def test_a_full_or_read_only_disk_costs_one_warning(
    weir: Weir, files: Files, tmp_path: Path, options: str, cause: str
) -> None:
    url, data = next(iter(files.items()))
    (tmp_path / "cache").mkdir()
    # In a namespace of its own, the mount needs no root and ends with the command.
    script = 'mount -t tmpfs -o "$1" tmpfs "$WEIR_CACHE_DIR" && exec "$2" cat "$3" --cache-disk 1GiB'
    command = [find("unshare"), "--map-root-user", "--mount", "sh", "-c", script, "sh", options, BINARY, url]
    env = weir.env | {"WEIR_CACHE_DIR": str(tmp_path / "cache"), "PATH": "/usr/bin:/bin"}
    done = subprocess.run(command, env=env, capture_output=True, timeout=PATIENCE_SECONDS)

    assert (done.returncode, done.stdout == data) == (0, True), done.stderr
    warnings = [line for line in done.stderr.decode().splitlines() if "may take 1024 MiB" not in line]
    assert [cause in line for line in warnings] == [True], warnings
