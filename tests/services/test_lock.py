"""Locks and old versions, on a MinIO bucket that keeps versions."""

import json
import mmap
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import pytest

import tensorweir
from processes import eventually, fetch, free_address
from relay import run_relay
from servers import SECRET_KEY

MIB = 1 << 20
FILES = {"a/1": b"one", "a/2 +%&é": b"two", "b/empty": b"", "large": random.Random(0).randbytes(3 * MIB)}


@pytest.fixture
def lock(weir, bucket, tmp_path):
    bucket.keep_versions()
    for key, data in FILES.items():
        bucket.client.put_object(Bucket=bucket.name, Key=f"set/{key}", Body=data, ContentType="text/old")
    weir.output("lock", bucket.url("set"), "-o", tmp_path / "data.lock")
    return tmp_path / "data.lock"


def change_all(bucket):
    bucket.put("set/a/1", b"ONE")
    bucket.put("set/a/new", b"new")
    bucket.put("set/large", bytes(3 * MIB))
    bucket.delete("set/a/2 +%&é")


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def samples(dataset):
    return {sample.key: sample.data for sample in dataset}


def test_it_has_the_current_id_of_each_file_however_many_pages_of_versions_there_are(weir, bucket, tmp_path):
    bucket.keep_versions()

    def write(number):
        key = f"set/{number % 3}/{number:04} +é"
        ids = [
            bucket.client.put_object(Bucket=bucket.name, Key=key, Body=bytes(n))["VersionId"] for n in (1, 2)
        ]
        return bucket.delete(key) if number % 10 == 0 else (key.removeprefix("set/"), "2", ids[-1])

    with ThreadPoolExecutor(4) as pool:
        expected = sorted(filter(None, pool.map(write, range(1200))))
    weir.output("lock", bucket.url("set/"), "-o", tmp_path / "data.lock")
    text = (tmp_path / "data.lock").read_text()
    rows = [line.split("\t") for line in text.splitlines() if "\t" in line]
    assert [(name, size, version) for name, size, _, version in rows] == expected
    assert SECRET_KEY not in text


def test_commands_read_what_has_since_been_overwritten_or_deleted(weir, bucket, lock, tmp_path):
    assert weir.output("lock", "--check", lock) == b""
    change_all(bucket)
    weir.output("cp", "-r", "--lock", lock, bucket.url("set/"), bucket.url("copy"))
    weir.output("cp", "-r", bucket.url("copy/"), tmp_path / "copy")
    assert files_in(tmp_path / "copy") == FILES
    assert bucket.client.head_object(Bucket=bucket.name, Key="copy/a/1")["ContentType"] == "text/old"
    assert "not in the lock" in weir.failure("cat", "--lock", lock, bucket.url("set/a/new"))

    weir.output("lock", bucket.url("set"), "-o", bucket.url("new.lock.zst"))
    changes = [("changed", "a/1"), ("removed", "a/2 +%&é"), ("added", "a/new"), ("changed", "large")]
    expected = "".join(f"{word:8}{bucket.url('set/' + key)}\n" for word, key in changes)
    for flags in (["--check", lock], ["--diff", lock, bucket.url("new.lock.zst")]):
        done = weir.run("lock", *flags)
        assert (done.returncode, done.stdout.decode()) == (1, expected)


def test_a_version_that_is_gone_is_an_error_that_says_so(weir, bucket, lock):
    old = bucket.client.head_object(Bucket=bucket.name, Key="set/a/1")["VersionId"]
    change_all(bucket)
    bucket.client.delete_object(Bucket=bucket.name, Key="set/a/1", VersionId=old)
    error = weir.failure("cat", "--lock", lock, bucket.url("set/a/1"))
    assert f"{bucket.url('set/a/1')}: the version in the lock is gone" in error


def test_a_lock_from_before_versions_were_kept_still_finds_its_own(weir, bucket, tmp_path):
    weir.output("lock", bucket.put("a", b"old"), "-o", tmp_path / "a.lock")
    bucket.keep_versions()
    assert weir.output("cat", "--lock", tmp_path / "a.lock", bucket.put("a", b"new")) == b"old"


def test_a_lock_among_its_own_files_leaves_itself_out(weir, bucket, lock):
    for _ in range(2):
        weir.output("lock", bucket.url("set"), "-o", bucket.url("set/data.lock"))
    assert weir.output("cat", bucket.url("set/data.lock")) == lock.read_bytes()
    assert weir.output("lock", "--check", bucket.url("set/data.lock")) == b""


def test_a_warm_mount_starts_and_reads_with_no_network(weir, minio, bucket, lock, mnt, tmp_path):
    flags = ["--lock", lock, "--cache-dir", tmp_path / "cache", "--stat-ttl=0s"]
    with run_relay(int(minio.rsplit(":", 1)[1])) as relay:
        weir.env["AWS_ENDPOINT_URL"] = f"http://{relay.address}"
        weir.output("warm", bucket.url("set"), *flags)
    with weir.start("mount", bucket.url("set"), mnt, *flags, "--report", tmp_path / "report.html") as running:
        eventually((mnt / "large").exists, "the mount")
        assert files_in(mnt) == FILES
        status = weir.output("status", running.address, "--json")
        assert json.loads(status)["snapshots"]["sources"][0]["origin_requests"] == 0
        digest = lock.read_text().split()[-1]
        assert digest in weir.output("status", running.address).decode()
        running.process.terminate()
        assert running.process.wait() == 0
    assert digest in (tmp_path / "report.html").read_text()


def test_jobs_with_different_locks_share_a_node(weir, bucket, lock, node, tmp_path):
    change_all(bucket)
    weir.output("lock", bucket.url("set"), "-o", tmp_path / "new.lock.gz")
    old, new = tensorweir.Dataset(lock), tensorweir.Dataset(tmp_path / "new.lock.gz")
    now = samples(tensorweir.Dataset(bucket.url("set")))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(samples, [old, new] * 4)) == [FILES, now] * 4
    assert old.lock_digest == lock.read_text().split()[-1] != new.lock_digest
    assert old.lock_digest in json.dumps(tensorweir.status())

    node.kill()
    size = sum(map(len, FILES.values())) + lock.stat().st_size
    again = pickle.loads(pickle.dumps(old))
    with tensorweir.plan(map(again.url, range(len(again)))):
        eventually(lambda: node.downloaded() == size, "the prefetch")
        assert samples(again) == FILES
    assert node.downloaded() == size

    lock.write_bytes(lock.read_bytes()[:-80])
    with pytest.raises(OSError, match=r"line \d+: the lock is cut short"):
        tensorweir.Dataset(lock)


def test_the_urls_of_a_locked_dataset_stay_locked(bucket, lock, node):
    change_all(bucket)
    url, plain = pickle.loads(pickle.dumps(next(iter(tensorweir.Dataset(lock))).url)), bucket.url("set/a/1")
    assert tensorweir.read_many([url, plain, (url, 1, None)]) == [b"one", b"ONE", b"ne"]
    assert pickle.loads(pickle.dumps(tensorweir.open(url))).read() == b"one"
    assert samples(tensorweir.Dataset([url])) == {"1": b"one"}
    with pytest.raises(ValueError, match="one lock"):
        tensorweir.Dataset([url, plain])


def test_a_job_holds_to_the_lock_that_it_began_with_on_any_node(weir, bucket, lock, node):
    change_all(bucket)
    url, shared = bucket.url("set/a/1"), node.pid()
    assert tensorweir.read(url) == b"ONE"
    tensorweir.configure(lock=lock)
    assert (tensorweir.read(url), node.pid()) == (b"one", shared)
    assert samples(tensorweir.Dataset(bucket.url("set"))) == FILES

    weir.output("lock", bucket.url("set"), "-o", lock)
    worker = [sys.executable, "-c", "import sys, tensorweir; print(tensorweir.read(sys.argv[1]))", url]
    assert subprocess.check_output(worker) == b"b'one'\n"
    node.kill()
    with pytest.raises(OSError, match="the lock has been replaced"):
        tensorweir.read(url)
    tensorweir.configure(lock=lock)
    assert tensorweir.read(url) == b"ONE"


def test_a_local_file_is_locked_under_any_of_its_names(weir, tmp_path):
    (tmp_path / "set/in").mkdir(parents=True)
    (tmp_path / "set/in/a").write_text("old")
    (tmp_path / "alias").symlink_to("set")
    weir.output("lock", tmp_path / "set/../alias", "-o", tmp_path / "data.lock")
    names = [tmp_path / name for name in ["set/in/a", "alias/in/a", "set/in/../in/a"]]
    assert [weir.output("cat", name, "--lock", tmp_path / "data.lock") for name in names] == [b"old"] * 3
    (tmp_path / "set/in/a").write_text("newer")
    assert all("is gone" in weir.failure("cat", name, "--lock", tmp_path / "data.lock") for name in names)


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_mapping_and_an_open_file_outlive_an_overwrite(weir, bucket, node, mnt, is_listed):
    bucket.keep_versions()
    old = random.Random(1).randbytes(64 * MIB)
    url = bucket.put("model", old)
    with weir.start("mount", bucket.url(), mnt, "--stat-ttl=2s"):
        eventually(lambda: any(mnt.iterdir()) if is_listed else (mnt / "model").exists(), "the mount")
        with (mnt / "model").open("rb") as file, tensorweir.open(url) as ours:
            assert file.read(10) == ours.read(10) == old[:10]
            bucket.put("model", b"new")
            eventually(lambda: (mnt / "model").stat().st_size == 3, "the new version")
            # The kernel reads the mapping for `write`, and so a lost page is an error and not a signal.
            with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
                (mnt.parent / "copy").write_bytes(mapping)
            is_old = (mnt.parent / "copy").read_bytes() == old and ours.read() == old[10:]
            assert is_old


def test_the_endpoint_serves_a_version_by_its_id(weir, bucket, lock):
    ids = {key: bucket.client.head_object(Bucket=bucket.name, Key=f"set/{key}")["VersionId"] for key in FILES}
    change_all(bucket)
    address = free_address()
    with weir.start("serve", f"data={bucket.url('set')}", "--s3-listen", address) as running:
        running.wait_for("S3 endpoint")
        assert fetch(f"http://{address}/data/a/1") == b"ONE"
        for key in ["a/1", "b/empty", "large"]:
            is_right = fetch(f"http://{address}/data/{key}?versionId={ids[key]}") == FILES[key]
            assert is_right, key
        with pytest.raises(HTTPError) as refusal:
            fetch(f"http://{address}/data/a/1?versionId={ids['large']}")
        assert (refusal.value.code, b"NoSuchVersion" in refusal.value.read()) == (404, True)
