"""`weir stat`, `cp` and `rm` on a real S3 server."""

import json
import random
import signal
import subprocess

from processes import PATIENCE_SECONDS, eventually
from product import BINARY
from servers import Bucket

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


def test_an_interrupted_upload_is_aborted(weir, bucket, tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(8 << 30)

    def uploads():
        return bucket.client.list_multipart_uploads(Bucket=bucket.name, Prefix="large").get("Uploads")

    with subprocess.Popen([BINARY, "cp", tmp_path / "sparse", bucket.url("large")], env=weir.env) as copy:
        try:
            eventually(uploads, "an upload")
            copy.send_signal(signal.SIGINT)
            assert copy.wait(PATIENCE_SECONDS) == 1
        finally:
            copy.kill()
    assert not uploads()
    assert not keys(bucket)


def test_rm_takes_globs_and_folders(weir, bucket):
    for key in ["a-1", "a-2", "set/b", "set/marker/", "setting"]:
        bucket.put(key, b"")
    assert bucket.url("set/b") in weir.output("rm", "-r", "--dry-run", bucket.url("set")).decode().split()
    assert "pass -r" in weir.failure("rm", bucket.url("set"), bucket.url("a-*"))
    assert keys(bucket) == ["set/b", "set/marker/", "setting"]
    weir.output("rm", "-r", bucket.url("set"))
    assert keys(bucket) == ["setting"]
    assert bucket.url("set") in weir.failure("rm", bucket.url("set"))
