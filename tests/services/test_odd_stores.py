"""Stores and folders that depart from S3's habits."""

import importlib.util
import json
import random
import sys
from urllib.parse import unquote, urlsplit
from urllib.request import Request

import pytest

from mocks import ranged, run_mock
from processes import eventually, fetch, free_address
from servers import AZURE_ACCOUNT

DATA = random.Random(0).randbytes(1 << 20)


@pytest.mark.parametrize("status", [400, 412, 501])
def test_a_store_that_refuses_if_match_is_read_and_never_mixed(weir, status):
    def answer(asked):
        if "If-Match" in asked.headers:
            return status, {}, b""
        is_replaced = asked.path == "/b/changing" and not asked.headers.get("Range", "").startswith(
            "bytes=0-"
        )
        return ranged(asked, DATA[::-1] if is_replaced else DATA, {"ETag": f'"{is_replaced}"'})

    with run_mock(answer) as (url, _):
        assert weir.output("cat", "s3://b/a", "--block-size=64KiB", AWS_ENDPOINT_URL=url) == DATA
        done = weir.run("cat", "s3://b/changing", "--block-size=64KiB", AWS_ENDPOINT_URL=url)
    assert b"changed" in done.stderr
    assert DATA.startswith(done.stdout)


@pytest.mark.parametrize("listed", ["", '<ETag>"other"</ETag>'])
def test_listings_with_other_etags_serve_mounts_and_locks(weir, mnt, tmp_path, listed):
    keys = ["a", "tab\there"]

    def answer(asked):
        key = unquote(urlsplit(asked.path).path).removeprefix("/b").removeprefix("/")
        if key:
            return ranged(asked, b"bytes", {"ETag": '"true"'}) if key in keys else (404, {}, b"")
        rows = "".join(f"<Contents><Key>{key}</Key><Size>5</Size>{listed}</Contents>" for key in keys)
        return 200, {}, f"<ListBucketResult>{rows}</ListBucketResult>".encode()

    with run_mock(answer) as (url, _):
        weir.env["AWS_ENDPOINT_URL"] = url
        with weir.start("mount", "s3://b", mnt):
            for _ in range(2):
                assert {path.name: path.read_bytes() for path in mnt.iterdir()} == dict.fromkeys(
                    keys, b"bytes"
                )
        weir.output("lock", "s3://b", "-o", tmp_path / "lock")
        assert weir.output("cat", "s3://b/a", "--lock", tmp_path / "lock") == b"bytes"


def test_side_files_are_no_records(weir, bucket, shards):
    count = weir.output("records", shards[0], "--count")
    bucket.put("out/part-0", shards[0].read_bytes())
    bucket.put("out/_temporary/0/part-1", shards[0].read_bytes())
    for name in [".part-0.crc", "_SUCCESS", "dataset_info.json", "label.labels.txt", "_committed_1"]:
        bucket.put(f"out/{name}", b"no record")
    for url in [bucket.url("out"), bucket.url("out/*")]:
        assert weir.output("records", url, "--count") == count
    assert ".crc" in weir.failure("records", bucket.url("out/.part-0.crc"), "--count")


def test_azure_takes_abfss_urls_and_any_name_of_metadata(weir, container):
    weir.env["AZURE_STORAGE_CONNECTION_STRING"] = container.connection_string
    root, address = f"abfss://{container.name}@{AZURE_ACCOUNT}.dfs.core.windows.net/set", free_address()
    with weir.start("serve", root, "--allow-writes", "--s3-listen", address):
        headers = {"x-amz-meta-git-commit": "abc"}
        fetch(Request(f"http://{address}/{container.name}/a", b"bytes", headers, method="PUT"))
    assert weir.output("ls", root).decode() == f"{root}/a\n"
    assert json.loads(weir.output("stat", "--json", container.url("set/a")))["metadata"] == {
        "git-commit": "abc"
    }


@pytest.mark.parametrize("size", [5, 3 << 20])
def test_files_that_are_replaced_after_a_stat_open_as_the_new(weir, bucket, mnt, size):
    names = list("abc")
    for name in names:
        bucket.put(name, bytes(size))
    with weir.start("mount", bucket.url(), mnt, "--stat-ttl=1h"):
        assert [(mnt / name).stat().st_size for name in names] == [size] * 3
        for name in names:
            bucket.put(name, b"x" * (size + 1))
            assert (mnt / name).read_bytes() == b"x" * (size + 1)


def test_python_finds_a_module_that_was_added_to_a_folder(weir, bucket, mnt, monkeypatch):
    bucket.put("code/mounted_first.py", b"")
    with weir.start("mount", bucket.url(), mnt, "--stat-ttl=100ms"):
        monkeypatch.setattr(sys, "path", [str(mnt / "code"), *sys.path])
        assert importlib.util.find_spec("mounted_first")
        before = (mnt / "code").stat().st_mtime_ns
        assert not importlib.util.find_spec("mounted_second")
        bucket.put("code/mounted_second.py", b"")
        eventually(lambda: importlib.util.find_spec("mounted_second"), "the new module")
        assert (mnt / "code").stat().st_mtime_ns > before
