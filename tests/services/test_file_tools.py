"""`weir stat`, `cp`, `rm` and `warm` on real servers."""

import json
import os
import random
from urllib.parse import urlsplit
from urllib.request import Request

from processes import fetch
from relay import run_relay
from servers import Bucket, azure_sas

FILES = {"empty": b"", "a b+%20[1]": b"odd", "old/ü": b"deep", "large": random.Random(0).randbytes(21 << 20)}


def keys(bucket):
    return [item["Key"] for item in bucket.client.list_objects_v2(Bucket=bucket.name).get("Contents", [])]


def test_a_tree_survives_upload_copies_and_download(weir, minio, bucket, tmp_path):
    for name, data in FILES.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(data)
    other, out = Bucket(minio, f"{bucket.name}-other"), tmp_path / "made/out"
    weir.output("cp", "-r", tmp_path / "in", bucket.url("up"))
    assert keys(bucket) == sorted(f"up/{name}" for name in FILES)
    weir.output("cp", "-r", bucket.url("up"), bucket.url("again"))
    weir.output("cp", "-r", bucket.url("again"), other.url())
    weir.output("cp", "-r", other.url("again"), out)
    assert {
        str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()
    } == FILES
    assert "same file" in weir.failure("cp", bucket.url("up/empty"), bucket.url("up/"))


def test_cp_keeps_attributes_and_stat_shows_them(weir, minio, bucket):
    other = Bucket(minio, f"{bucket.name}-other")
    put = bucket.client.put_object(
        Bucket=bucket.name, Key="a.csv", Body=b"1,2", ContentType="text/csv", Metadata={"run": "7"}
    )
    for target in [bucket.url("copies/"), other.url("copies/")]:
        weir.output("cp", bucket.url("*.csv"), target)
        facts = json.loads(weir.output("stat", "--json", target + "*"))
        assert (facts["url"], facts["size"], facts["etag"]) == (target + "a.csv", 3, put["ETag"].strip('"'))
        assert (facts["content_type"], facts["metadata"]) == ("text/csv", {"run": "7"})


def test_rm_takes_globs_and_folders(weir, bucket):
    for key in ["a-1", "a-2", "set/b", "set/marker/", "setting"]:
        bucket.put(key, b"")
    assert bucket.url("set/b") in weir.output("rm", "-r", "--dry-run", bucket.url("set")).decode().split()
    assert "pass -r" in weir.failure("rm", bucket.url("set"), bucket.url("a-*"))
    assert keys(bucket) == ["set/b", "set/marker/", "setting"]
    weir.output("rm", "-r", bucket.url("set"))
    assert keys(bucket) == ["setting"]
    assert bucket.url("set") in weir.failure("rm", bucket.url("set"))


def test_cp_refuses_its_own_source_and_a_name_that_a_bucket_cannot_hold(weir, bucket, tmp_path):
    for key in ["n/a", "n/n/a"]:
        bucket.put(key, key.encode())
    for source in [bucket.url("n/"), bucket.url(), bucket.url("n/").replace("s3:", "S3:")]:
        assert "into itself" in weir.failure("cp", "-r", source, bucket.url("n/n/"))
    assert weir.output("cat", bucket.url("n/n/a")) == b"n/n/a"

    (folder := tmp_path / "in").mkdir()
    (folder / "plain").touch()
    (folder / os.fsdecode(b"caf\xe9")).touch()
    assert r"caf\xe9: its name is not UTF-8" in weir.failure("cp", "-r", folder, bucket.url("n-up"))
    assert keys(bucket) == ["n-up/plain", "n/a", "n/n/a"]


def test_warm_downloads_nothing_that_cannot_fit(weir, minio, bucket, tmp_path):
    url = bucket.put("large", bytes(12 << 20))
    with run_relay(urlsplit(minio).port) as relay:
        flags = ["--cache-dir", tmp_path / "cache", "--cache-disk=8MiB"]
        message = weir.failure("warm", url, *flags, AWS_ENDPOINT_URL=f"http://{relay.address}")
        assert "does not fit in 8.0 MiB" in message
        assert relay.replied_bytes < 4096


def test_azure_folder_markers_are_folders(weir, container, tmp_path):
    for name in ["set", "set/train", "set/vacant"]:
        headers = {"x-ms-blob-type": "BlockBlob", "x-ms-meta-hdi_isfolder": "true", "Content-Type": "a/b"}
        url = f"{container.endpoint}/{container.name}/{name}?{azure_sas()}"
        fetch(Request(url, b"", headers, method="PUT"))
    container.put("set/train/a", b"a")
    container.put("set/empty", b"")
    env = {"AZURE_STORAGE_CONNECTION_STRING": container.connection_string}

    def listed(folder):
        text = weir.output("ls", container.url(folder), **env).decode()
        return text.replace(container.url(), "").split()

    assert listed("set") == ["set/empty", "set/train/", "set/vacant/"]
    assert listed("set/vacant") == listed("set/vacant/") == []
    assert json.loads(weir.output("stat", "--json", container.url("set/vacant"), **env))["type"] == "folder"
    assert "is a directory" in weir.failure("cat", container.url("set"), **env)
    weir.output("cp", "-r", container.url("set"), out := tmp_path / "out", **env)
    assert sorted(str(path.relative_to(out)) for path in out.rglob("*")) == ["empty", "train", "train/a"]
    weir.output("rm", "-r", container.url("set/v*"), **env)
    assert listed("set") == ["set/empty", "set/train/"]
    weir.output("rm", "-r", container.url("set"), **env)
    assert listed("") == []
