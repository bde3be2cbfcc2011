"""The Python client, against MinIO and the nodes that it starts."""

import errno
import gc
import hashlib
import itertools
import json
import multiprocessing
import os
import pickle
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from urllib.request import Request

import pytest

import tensorweir
from processes import PATIENCE_SECONDS, eventually, fetch
from relay import run_relay

pytestmark = pytest.mark.usefixtures("node")

MIB = 1 << 20
LARGE = random.Random(1).randbytes(20 * MIB + 5)


def content(number):
    """Small ones come through the socket, and the others through shared memory."""
    return random.Random(number).randbytes(number * 7919 % 150_000)


@pytest.fixture
def files(bucket):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda n: bucket.put(f"set/{n % 3}/{n:03}", content(n)), range(100)))


@contextmanager
def python(source, *args):
    command = [sys.executable, "-c", f"import sys, time, tensorweir\n{source}", *args]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def relay(minio):
    with run_relay(int(minio.rsplit(":", 1)[1])) as relay:
        os.environ["AWS_ENDPOINT_URL"] = f"http://{relay.address}"
        yield relay


def test_importing_it_imports_no_framework_and_starts_nothing(weir):
    with python("print(sorted({'torch', 'fsspec', 'numpy'} & set(sys.modules)))") as process:
        assert process.stdout.read() == "[]\n"
    assert not list(weir.folder.glob("tensorweir-*"))


@pytest.mark.parametrize("memory", ["256MiB", "3MiB", 0])
def test_a_range_is_a_slice_whatever_the_budget(bucket, memory):
    tensorweir.configure(cache_memory=memory)
    url, empty, rng = bucket.put("large é #?", LARGE), bucket.put("empty", b""), random.Random(2)
    edges = [None, 0, 1, -1, MIB, -MIB - 1, len(LARGE), 2**70, -(2**70)]
    ranges = [*itertools.product(edges[:5], edges[1:4]), *itertools.product(edges[3:], [None, 5, 2**70])]
    ranges += [(start := rng.randrange(len(LARGE)), start + rng.randrange(200_000)) for _ in range(50)]
    found = tensorweir.read_many([empty, *((url, start, end) for start, end in ranges)])
    assert [len(data) for data in found] == [0, *(len(LARGE[start:end]) for start, end in ranges)]
    assert all(data == LARGE[start:end] for data, (start, end) in zip(found[1:], ranges, strict=True))


def test_errors_are_pythons_own(bucket, tmp_path):
    url = bucket.put("a", b"a")
    with pytest.raises(FileNotFoundError, match="missing"):
        tensorweir.read_many([url, bucket.url("missing"), url])
    for read in (tensorweir.read, tensorweir.open):
        with pytest.raises(IsADirectoryError):
            read(tmp_path)
    with pytest.raises(ValueError, match="second slash"):
        tensorweir.open(Path(url), "wb")
    with pytest.raises(TypeError, match="single"):
        tensorweir.read_many(url)
    with pytest.raises(ValueError, match="cache-memory"):
        tensorweir.configure(cache_memory="plenty", stat_ttl=1)
    assert "WEIR_STAT_TTL" not in os.environ
    assert tensorweir.read(url) == b"a"


def test_other_keys_get_another_node_and_none_of_the_first_ones_bytes(bucket):
    url = bucket.put("a", b"secret")
    assert tensorweir.read(url) == b"secret"
    os.environ["AWS_SECRET_ACCESS_KEY"] = "wrong"
    with pytest.raises(PermissionError):
        tensorweir.read(url)


def test_settings_reach_the_node_and_the_commands_of_this_process(bucket, node, weir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensorweir.configure(
        cache_memory=64 * MIB, cache_dir="cache", stat_ttl=timedelta(hours=1), anonymous=False
    )
    Path("local").write_bytes(b"here")
    assert tensorweir.read("local") == b"here"
    url = bucket.put("a", content(10))
    weir.output("warm", url, **os.environ)
    assert (node.downloaded(), node.cache()["memory"]["capacity_bytes"]) == (len(content(10)) + 4, 64 * MIB)
    assert tensorweir.status()["diagnosis"]["verdict"] in repr(tensorweir.status())


def test_jobs_that_start_together_share_one_node_and_one_download(files, node, weir):
    source = "print(sum(map(len, tensorweir.read_many(sys.argv[1:]))))"
    with python(source, *files) as first, python(source, *files) as second:
        totals = [int(process.stdout.read()) for process in (first, second)]
    assert totals == [sum(len(content(n)) for n in range(100))] * 2 == [node.downloaded()] * 2
    assert len(list(weir.folder.glob("tensorweir-*/*.sock"))) == 1


def test_threads_and_forks_read_at_once_from_a_cache_that_keeps_evicting(files):
    tensorweir.configure(cache_memory="4MiB")

    def check(seed):
        numbers = random.Random(seed).sample(range(100), 30)
        return tensorweir.read_many(files[n] for n in numbers) == [content(n) for n in numbers]

    with ThreadPoolExecutor(6) as pool:
        checks, children = [pool.submit(check, seed) for seed in range(40)], []
        for seed in range(4):
            if (child := os.fork()) == 0:
                try:
                    os._exit(0 if check(seed) else 1)
                finally:
                    os._exit(2)
            children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
    assert all(check.result() for check in checks)


def test_a_dataset_and_an_open_file_go_to_a_spawned_worker(files, bucket):
    data, file = tensorweir.Dataset(bucket.url("set")), tensorweir.open(files[7])
    file.read(10)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(data.__getitem__, [-1]).data == content(98)
        assert pool.apply(file.read) == content(7)[10:]


def test_a_dataset_is_a_folder_a_glob_or_a_list_in_sorted_order(files, bucket):
    bucket.put("set-beside", b"")
    keys = sorted(url.removeprefix(bucket.url("set/")) for url in files)
    for source in [
        bucket.url("set"),
        bucket.url("set/"),
        bucket.url("set/*/[01]*"),
        files[::-1],
        iter(files),
    ]:
        data = pickle.loads(pickle.dumps(tensorweir.Dataset(source)))
        assert (len(data), list(data.keys)) == (100, keys)
        assert data[1] == (bucket.url("set/0/003"), "0/003", content(3))
    assert list(tensorweir.Dataset(files[5]).keys) == ["005"]
    sizes = tensorweir.Dataset(bucket.url("set/1"), transform=lambda sample: len(sample.data))
    assert list(sizes) == sizes.__getitems__(range(33)) == [len(content(n)) for n in range(1, 100, 3)]
    with pytest.raises(IndexError):
        sizes[33]
    for nothing in ["none", "none/", "set/*.png"]:
        with pytest.raises(FileNotFoundError):
            tensorweir.Dataset(bucket.url(nothing))


def test_a_subclass_is_asked_for_the_items_of_a_batch(files):
    class Labelled(tensorweir.Dataset):
        def __getitem__(self, index):
            return super().__getitem__(index).key[0]

    assert Labelled(files).__getitems__([0, 99]) == ["0", "2"]


def test_a_plan_fetches_before_any_read_and_ends_once_it_is_read(files, node):
    total = sum(len(content(n)) for n in range(100))
    tensorweir.plan([*files[:-1], (files[-1], 0, None)], name="epoch")
    eventually(lambda: node.downloaded() == total, "the prefetch")
    assert [(plan["name"], plan["items"], plan["done"]) for plan in tensorweir.status()["plans"]] == [
        ("epoch", 100, 1)
    ]
    assert tensorweir.read_many(files) == [content(n) for n in range(100)]
    assert (node.downloaded(), tensorweir.status()["plans"]) == (total, [])


def test_a_plan_ends_when_it_is_closed_or_its_job_is_killed(files):
    with tensorweir.plan(itertools.cycle(files)):
        eventually(lambda: tensorweir.status()["plans"][0]["items"] > 5000, "more of the plan")
    eventually(lambda: not tensorweir.status()["plans"], "the plan's end")

    # Its worker outlives it.
    source = "import os\ntensorweir.plan(sys.argv[1:])\nos.fork() and print(flush=True)\ninput()"
    with python(source, *files) as job:
        job.stdout.readline()
        assert len(tensorweir.status()["plans"]) == 1
        job.kill()
        eventually(lambda: not tensorweir.status()["plans"], "the plan's end")


def test_a_plan_may_name_the_paths_of_a_mount(files, bucket, node, weir, tmp_path):
    (mount := tmp_path / "mount").mkdir()
    weir.output("start", f"--mount={mount}={bucket.url('set')}")
    paths = [mount / f"{n % 3}/{n:03}" for n in range(1, 100)]
    total = sum(len(content(n)) for n in range(100))
    tensorweir.plan(paths)
    eventually(lambda: node.downloaded() == total, "the prefetch")
    assert [path.read_bytes() for path in paths] == [content(n) for n in range(1, 100)]
    assert (node.downloaded(), tensorweir.status()["plans"]) == (total, [])


def test_reads_survive_a_killed_node(files, bucket, node):
    file = tensorweir.open(bucket.put("large", LARGE))
    assert file.read(MIB) == LARGE[:MIB]
    node.kill()
    assert file.read() == LARGE[MIB:]

    def kill_twice(sample):
        if sample.key in ("0/030", "1/031"):
            node.kill()
        return sample.data

    data = tensorweir.Dataset(files, transform=kill_twice)
    assert data.__getitems__([*range(100)] * 3) == [content(int(key[2:])) for key in data.keys] * 3


HOLD = """
def wait(sample):
    if sample.key == "0":
        print(flush=True)
        input()
    return sample.data
import hashlib
print(hashlib.sha256(b"".join(tensorweir.Dataset(sys.argv[1], wait).__getitems__(range(4)))).hexdigest())
"""


def test_lent_bytes_stay_as_they_are_until_their_client_ends(bucket, node, weir):
    tensorweir.configure(cache_memory="24MiB", stat_ttl="forever")
    for number in range(4):
        bucket.put(f"held/{number}", LARGE[number * MIB :][:MIB])
    others = [bucket.put(f"other/{number}", LARGE[::-1]) for number in range(2)]
    tensorweir.read_many(bucket.url(f"held/{number}") for number in range(4))

    with python(HOLD, bucket.url("held")) as job:
        job.stdout.readline()
        assert "weir-blocks" in Path(f"/proc/{job.pid}/maps").read_text()
        assert tensorweir.read_many(others) == [LARGE[::-1]] * 2
        weir.output("stop")
        assert (
            job.communicate("\n", PATIENCE_SECONDS)[0].strip() == hashlib.sha256(LARGE[: 4 * MIB]).hexdigest()
        )


def test_a_killed_client_gives_back_what_it_had_borrowed(bucket, node):
    urls = [bucket.put(f"held/{number}", LARGE[number * MIB :][:MIB]) for number in range(4)]
    tensorweir.read_many(urls)
    with python(HOLD, bucket.url("held")) as job:
        job.stdout.readline()
        for url in urls:
            command = json.dumps({"command": "evict", "url": url}).encode()
            route = f"{tensorweir.status()['address']}api/v1/sources/default/command"
            fetch(Request(route, command, {"Content-Type": "application/json"}))
        assert node.cache()["memory"]["used_bytes"] >= 4 * MIB
    eventually(lambda: node.cache()["memory"]["used_bytes"] == 0, "the memory")


def test_ctrl_c_ends_a_wait_and_the_next_read_gets_its_own_bytes(files, relay):
    tensorweir.read(files[1])
    relay.hold_after(0)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            tensorweir.read(files[2])
    finally:
        signal.signal(signal.SIGALRM, previous)
    relay.release()
    assert tensorweir.read(files[3]) == content(3)


def test_an_open_file_stays_on_its_version_and_a_whole_read_takes_the_new_one(bucket):
    tensorweir.configure(stat_ttl="1h")
    url = bucket.put("a", LARGE)
    with tensorweir.open(url) as file:
        assert (file.seek(-5, os.SEEK_END), file.read(), file.read()) == (20 * MIB, LARGE[-5:], b"")
        bucket.put("a", LARGE[::-1])
        assert tensorweir.read(url) == LARGE[::-1]
        file.seek(0)
        with pytest.raises(OSError, match="changed") as error:
            file.read(10)
        assert error.value.errno == errno.ESTALE


def test_a_file_appears_whole_when_it_is_closed(bucket):
    url = bucket.put("a", b"old")
    with tensorweir.open(url, "wb") as file:
        assert (file.write(LARGE[:7]), file.write(memoryview(LARGE)[7:]), file.tell()) == (
            7,
            20 * MIB - 2,
            len(LARGE),
        )
        assert tensorweir.read(url) == b"old"
    assert (
        bucket.client.get_object(Bucket=bucket.name, Key="a")["Body"].read() == tensorweir.read(url) == LARGE
    )

    for mode, line in [("x", "é\n"), ("a", "b\n")]:
        with tensorweir.open(bucket.url("text"), mode) as text:
            text.write(line)
    assert list(tensorweir.open(bucket.url("text"), "r")) == ["é\n", "b\n"]
    with pytest.raises(FileExistsError):
        tensorweir.open(url, "xb")


def test_threads_share_a_file_and_one_that_is_dropped_is_published_whole(bucket):
    with tensorweir.open(bucket.url("a"), "wb") as file, ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(file.write, [bytes(100_000)] * 100)) == 10**7
    assert tensorweir.read(bucket.url("a")) == bytes(10**7)

    cycle = [tensorweir.open(bucket.url("b"), "w")]
    cycle.append(cycle)
    cycle[0].write("text")
    del cycle
    gc.collect()
    assert tensorweir.read(bucket.url("b")) == b"text"


def test_a_write_that_is_cut_off_leaves_the_old_file(bucket, node):
    url = bucket.put("a", b"old")
    for mode, data in [("wb", LARGE), ("w", "new")]:
        with pytest.raises(ZeroDivisionError), tensorweir.open(url, mode) as file:
            file.write(data) / 0
    with pytest.raises(LookupError):
        tensorweir.open(url, "w", encoding="unknown")

    source = (
        "file = tensorweir.open(sys.argv[1], 'wb')\nfile.write(bytes(30 << 20))\nprint(flush=True)\ninput()"
    )
    with python(source, url) as job:
        job.stdout.readline()
    eventually(
        lambda: "Uploads" not in bucket.client.list_multipart_uploads(Bucket=bucket.name), "the clean-up"
    )

    with python("file = tensorweir.open(sys.argv[1], 'w')\nfile.write('half')\n1 / 0", url) as job:
        assert job.wait() == 1

    file = tensorweir.open(url, "wb")
    file.write(b"new")
    node.kill()
    with pytest.raises(ConnectionError):
        file.close()
    assert tensorweir.read(url) == b"old"
