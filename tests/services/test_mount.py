"""`weir mount` through the real kernel, as root."""

import ctypes
import errno
import mmap
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from processes import PATIENCE_SECONDS, eventually, fetch, find, free_address
from product import BINARY

MIB = 1 << 20


def total(running, name, *labels):
    lines = fetch(f"http://{running.address}/metrics").decode().splitlines()
    chosen = [line for line in lines if line.startswith(name + "{") and all(part in line for part in labels)]
    return sum(float(line.split()[-1]) for line in chosen)


def shell(script, folder):
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def is_mounted(folder):
    return f" {folder} " in Path("/proc/mounts").read_text()


@contextmanager
def listening(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def plain_s3(keys, page, hold=lambda key: None):
    """Lists and describes keys that MinIO refuses to hold. Yields the endpoint and the requests by method."""
    requests = Counter()
    rows = sorted(set(keys))

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests["HEAD"] += 1
            key = unquote(self.path).split("/", 2)[2]
            hold(key)
            self.send_response(200 if key in rows else 404)
            self.send_header("Content-Length", "3")
            self.send_header("ETag", '"1"')
            self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
            self.end_headers()

        def do_GET(self):
            requests["LIST"] += 1
            query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}
            prefix, start = query.get("prefix", ""), int(query.get("continuation-token", 0))
            below = [key.removeprefix(prefix) for key in rows if key.startswith(prefix)]
            names = sorted({"".join(key.partition("/")[:2]) for key in below})
            more = start + page < len(names)
            body = f"<ListBucketResult><IsTruncated>{str(more).lower()}</IsTruncated>"
            body += f"<NextContinuationToken>{start + page}</NextContinuationToken>" * more
            for name in names[start : start + page]:
                body += (
                    f"<CommonPrefixes><Prefix>{prefix}{name}</Prefix></CommonPrefixes>"
                    if name.endswith("/")
                    else f'<Contents><Key>{prefix}{name}</Key><Size>3</Size><ETag>"1"</ETag>'
                    "<LastModified>2026-01-01T00:00:00.000Z</LastModified></Contents>"
                )
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"{body}</ListBucketResult>".encode())

    with listening(Handler) as endpoint:
        yield endpoint, requests


def test_everyday_tools_see_the_bucket(weir, bucket, mnt, tmp_path):
    files = {"big": random.randbytes(9 * MIB + 5), "empty": b"", "a/b/c d+%20é?#": b"odd", "a/x": b"x"}
    for key, data in files.items():
        bucket.put(f"set/{key}", data)
    with weir.start("mount", bucket.url("set"), mnt, "--stat-ttl=0s"):
        assert re.search(rf"-rw-r--r-- .* {9 * MIB + 5} .* big\n", shell("ls -l mnt", tmp_path))
        assert sorted(shell("find mnt -type f -printf '%P\\n'", tmp_path).splitlines()) == sorted(files)
        shell("cp -r mnt copied; mkdir untarred; tar c -C mnt . | tar x -C untarred", tmp_path)
        for folder in ["copied", "untarred"]:
            assert {key: (tmp_path / folder / key).read_bytes() for key in files} == files
        assert all(entry.inode() == entry.stat().st_ino for entry in os.scandir(mnt))
        assert not (mnt / "missing").exists()
        modes = [os.R_OK, os.W_OK, os.X_OK]
        assert [os.access(mnt / "big", mode) for mode in modes] == [True, False, False]
        assert [os.access(mnt / "a", mode) for mode in modes] == [True, False, True]

        for write in [(mnt / "new").touch, (mnt / "new").mkdir, (mnt / "big").unlink]:
            with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
                write()
        with pytest.raises(OSError, match=os.strerror(errno.EROFS)):
            os.open(mnt / "big", os.O_WRONLY)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_readers_share_a_handle_a_mapping_and_one_download(weir, bucket, mnt):
    data = random.randbytes(16 * MIB)
    bucket.put("f", data)
    with weir.start("mount", bucket.url(), mnt) as running, (mnt / "f").open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        children = []
        for worker in range(4):
            if not (child := os.fork()):
                is_right = False
                try:
                    starts = random.Random(worker).sample(range(len(data)), 100)
                    is_right = all(os.pread(file.fileno(), 9999, at) == data[at : at + 9999] for at in starts)
                    is_right &= mapped[:] == data
                finally:
                    os._exit(not is_right)
            children.append(child)
        assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
        assert total(running, "weir_read_bytes_total", 'source="origin"') <= len(data)


def test_an_overwrite_never_reaches_an_old_handle_or_mapping(weir, bucket, mnt):
    old, new = b"o" * 64 * MIB, b"n" * 65 * MIB
    bucket.put("f", old)
    with weir.start("mount", bucket.url(), mnt, "--stat-ttl=300ms"), (mnt / "f").open("rb", 0) as file:
        mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        assert file.read(10) == mapped[:10] == old[:10]
        bucket.put("f", new)
        time.sleep(0.3)
        assert (mnt / "f").stat().st_size == len(new)
        assert (mnt / "f").read_bytes() == new

        assert os.fstat(file.fileno()).st_size == len(old)
        assert os.fstat(file.fileno()).st_ino != (mnt / "f").stat().st_ino
        assert os.pread(file.fileno(), 10, 0) == mapped[:10] == old[:10]
        with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
            os.pread(file.fileno(), 10, 60 * MIB)
        # Touching the page would be SIGBUS; a system call that reads it reports that instead.
        with pytest.raises(OSError, match=os.strerror(errno.EFAULT)):
            os.write(os.pipe()[1], memoryview(mapped)[60 * MIB : 60 * MIB + 10])


def test_an_open_through_a_stale_name_gets_the_new_version(weir, bucket, mnt):
    bucket.put("f", b"o" * 64 * MIB)
    with (
        weir.start("mount", bucket.url(), mnt, "--stat-ttl=forever") as running,
        (mnt / "f").open("rb") as file,
    ):
        bucket.put("f", b"new")
        with pytest.raises(OSError, match=os.strerror(errno.ESTALE)):
            os.pread(file.fileno(), 10, 60 * MIB)
        assert (mnt / "f").read_bytes() == b"new"
        assert total(running, "weir_mount_operations_total", '"open"', '"stale"') == 1


def test_an_unchanged_file_keeps_its_pages_past_the_ttl(weir, bucket, mnt):
    data = random.randbytes(3 * MIB)
    bucket.put("f", data)
    with weir.start("mount", bucket.url(), mnt, "--stat-ttl=0s") as running:
        assert (mnt / "f").read_bytes() == data
        reads = total(running, "weir_mount_operations_total", '"read"')
        assert (mnt / "f").read_bytes() == data
        assert total(running, "weir_mount_operations_total", '"read"') == reads > 0


def test_a_cold_small_file_takes_one_request_and_a_stat_downloads_nothing(weir, bucket, mnt):
    # The mount lists the first key when it starts, and so knows that one.
    for key in ["-first", *(f"{number:02}" for number in range(40))]:
        bucket.put(key, b"data")
    with weir.start("mount", bucket.url(), mnt, "--stat-ttl=1h") as running:

        def requests():
            return [total(running, "weir_origin_requests_total", f'"{kind}"') for kind in ["get", "head"]]

        assert all((mnt / f"{number:02}").stat().st_size == 4 for number in range(10))
        assert requests() == [0, 10]
        # Only the first lookup comes before the thread is known to read.
        assert all((mnt / f"{number:02}").read_bytes() == b"data" for number in range(10, 30))
        assert requests() == [20, 11]
        assert all((mnt / f"{number:02}").stat().st_size == 4 for number in range(30, 40))
        assert requests() == [21, 20]


def test_a_large_folder_lists_in_pages_with_bounded_inodes(weir, mnt, tmp_path):
    names = [f"{number:05}" for number in range(5000)]
    flags = ["--stat-ttl=1h", "--max-inodes=500"]
    with (
        plain_s3(names, 1000) as (endpoint, requests),
        weir.start("mount", "s3://b", mnt, *flags, AWS_ENDPOINT_URL=endpoint) as running,
    ):
        requests.clear()
        assert [line.split()[-1] for line in shell("ls -l mnt", tmp_path).splitlines()[1:]] == names
        assert requests == {"LIST": 5}
        eventually(lambda: 0 < total(running, "weir_mount_inodes") <= 500, "inodes to be forgotten")


def test_seekdir_and_rewinddir_cross_pages(weir, mnt):
    libc = ctypes.CDLL(None)
    libc.opendir.restype = libc.readdir.restype = ctypes.c_void_p
    libc.telldir.restype = ctypes.c_long
    names = [f"{number:02}" for number in range(20)]
    with plain_s3(names, 3) as (endpoint, _), weir.start("mount", "s3://b", mnt, AWS_ENDPOINT_URL=endpoint):
        folder = ctypes.c_void_p(libc.opendir(bytes(mnt)))

        def take(count):
            name_offset = 19  # In `struct dirent`.
            return [ctypes.string_at(libc.readdir(folder) + name_offset).decode() for _ in range(count)]

        assert take(9) == [".", "..", *names[:7]]
        mark = ctypes.c_long(libc.telldir(folder))
        assert (take(13), libc.readdir(folder)) == (names[7:], None)
        libc.seekdir(folder, mark)
        assert take(5) == names[7:12]
        libc.rewinddir(folder)
        assert take(3) == [".", "..", "00"]
        libc.closedir(folder)


def test_odd_keys_are_hidden_and_a_file_hides_its_folder(weir, mnt, tmp_path):
    keys = ["a", "a-1", "a-2", "a/x", "d/", "d//x", "d/./x", "d/../x", "d/ok", "empty/", "x" * 256]
    with plain_s3(keys, 2) as (endpoint, _), weir.start("mount", "s3://b", mnt, AWS_ENDPOINT_URL=endpoint):
        assert (mnt / "a").is_file()
        found = shell("find mnt -mindepth 1 -printf '%P:%y\\n'", tmp_path).split()
        assert sorted(found) == sorted(["a:f", "a-1:f", "a-2:f", "d:d", "d/ok:f", "empty:d"])


def test_an_empty_marker_is_its_folder(weir, container, mnt, tmp_path):
    for key, data in {"train": b"", "train.done": b"", "train/a": b"a"}.items():
        container.put(key, data)
    with weir.start(
        "mount", container.url(), mnt, AZURE_STORAGE_CONNECTION_STRING=container.connection_string
    ):
        assert (mnt / "train/a").read_bytes() == b"a"
        found = shell("find mnt -mindepth 1 -printf '%P:%y\\n'", tmp_path).split()
        assert sorted(found) == ["train.done:f", "train/a:f", "train:d"]


def test_only_a_missing_object_is_missing(weir, mnt):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.rsplit("/", 1)[1]
            self.send_response(int(name) if name.isdigit() else 404)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_HEAD = do_GET

    with listening(Handler) as server, weir.start("mount", server, mnt) as running:
        for status, expected in {
            400: errno.EIO,
            409: errno.EIO,
            403: errno.EACCES,
            404: errno.ENOENT,
        }.items():
            with pytest.raises(OSError, match=os.strerror(expected)):
                (mnt / str(status)).stat()
        assert "HTTP 404" not in running.wait_for("HTTP 400")


def test_a_bucket_that_is_gone_is_not_an_empty_folder(weir, bucket, mnt):
    with weir.start("mount", bucket.url(), mnt):
        bucket.client.delete_bucket(Bucket=bucket.name)
        with pytest.raises(OSError, match=os.strerror(errno.EIO)):
            list(mnt.iterdir())


def test_a_stalled_origin_holds_up_nothing_else(weir, mnt):
    stalled, go_on = [], threading.Event()

    def hold(key):
        if key.startswith("slow"):
            stalled.append(key)
            go_on.wait(PATIENCE_SECONDS)

    slow = [f"slow{number}" for number in range(20)]
    with (
        plain_s3([*slow, "quick"], 100, hold) as (endpoint, _),
        # With a TTL, a listing would answer most of these lookups.
        weir.start("mount", "s3://b", mnt, "--stat-ttl=0s", AWS_ENDPOINT_URL=endpoint),
    ):
        waiters = [threading.Thread(target=(mnt / name).stat) for name in slow]
        for count, waiter in enumerate(waiters, 1):
            waiter.start()
            eventually(lambda count=count: len(set(stalled)) == count, "the lookup to reach the origin")
        assert (mnt / "quick").stat().st_size == 3
        assert all(waiter.is_alive() for waiter in waiters)
        go_on.set()
        for waiter in waiters:
            waiter.join()


def test_only_a_signal_that_kills_ends_a_wait_for_the_origin(weir, mnt):
    stalled, go_on = set(), threading.Event()

    def hold(key):
        stalled.add(key)
        go_on.wait(2 * PATIENCE_SECONDS)

    # Through libc, since Python would hide an EINTR by trying again.
    script = """import ctypes, signal, sys
signal.signal(signal.SIGUSR1, lambda *_: None)
sys.exit(ctypes.CDLL(None).access(sys.argv[1].encode(), 0))"""
    with (
        plain_s3(["lives", "dies"], 100, hold) as (endpoint, _),
        weir.start("mount", "s3://b", mnt, "--stat-ttl=0s", AWS_ENDPOINT_URL=endpoint) as running,
    ):
        lives, dies = (
            subprocess.Popen([sys.executable, "-c", script, mnt / key]) for key in ["lives", "dies"]
        )
        try:
            eventually(lambda: stalled == {"lives", "dies"}, "the lookups to reach the origin")
            lives.send_signal(signal.SIGUSR1)
            dies.send_signal(signal.SIGUSR1)
            dies.terminate()
            assert dies.wait(PATIENCE_SECONDS) == -signal.SIGTERM
            assert total(running, "weir_mount_operations_total", '"cancelled"') == 1
        finally:
            go_on.set()
        assert lives.wait(PATIENCE_SECONDS) == 0


def test_a_file_without_an_etag_is_streamed_and_never_kept(weir, mnt, tmp_path):
    gets = []

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            gets.extend([path] * (self.command == "GET"))
            return str(tmp_path / "served")

    (tmp_path / "served").touch()
    with listening(Handler) as origin, weir.start("mount", origin, mnt, "--stat-ttl=forever"):
        for data in [random.randbytes(MIB), random.randbytes(MIB)]:
            (tmp_path / "served").write_bytes(data)
            os.utime(tmp_path / "served", (1e9, 1e9))
            with (mnt / "f").open("rb", 0) as file:
                gets.clear()
                assert b"".join(iter(lambda file=file: file.read(4096), b"")) == data
            assert len(gets) == 1


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, "fusermount3"])
def test_it_ends_unmounted_with_a_report(weir, bucket, mnt, tmp_path, stop):
    # Under nohup, weir would inherit an ignored SIGHUP. A handler is not inherited.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    bucket.put("f", b"data")
    with weir.start("mount", bucket.url(), mnt, "--report", tmp_path / "report.json") as running:
        if stop == "fusermount3":
            subprocess.run([find(stop), "-u", mnt], check=True)
            assert running.process.wait(PATIENCE_SECONDS) == 0
        else:
            busy = os.open(mnt / "f", os.O_PATH)
            running.process.send_signal(stop)
            assert running.process.wait(PATIENCE_SECONDS) == 0
            os.close(busy)
    assert not is_mounted(mnt)
    assert "weir_mount_inodes" in (tmp_path / "report.json").read_text()


def test_a_bad_url_or_folder_fails_at_the_start(weir, bucket, mnt):
    bucket.put("f", b"data")
    assert bucket.url("none") in weir.failure("mount", bucket.url("none"), mnt)
    assert "is a file" in weir.failure("mount", bucket.url("f"), mnt)
    assert "403" in weir.failure("mount", bucket.url(), mnt, AWS_SECRET_ACCESS_KEY="wrong")
    closed = f"http://{free_address()}"
    assert closed in weir.failure("mount", closed, mnt)
    assert "mkdir -p" in weir.failure("mount", bucket.url(), mnt / "none")
    assert "not empty" in weir.failure("mount", bucket.url(), mnt.parent)
    assert "lies inside" in weir.failure("mount", mnt.parent, mnt)
    assert not is_mounted(mnt)


def test_a_dead_mount_is_explained(weir, bucket, mnt):
    with weir.start("mount", bucket.url(), mnt):
        assert list(mnt.iterdir()) == []
    assert f"fusermount3 -uz {mnt}" in weir.failure("mount", bucket.url(), mnt)
    subprocess.run([find("fusermount3"), "-uz", mnt], check=True)
    with weir.start("mount", bucket.url(), mnt):
        assert is_mounted(mnt)


@pytest.mark.parametrize(
    ("confined", "advice"),
    [
        (["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /dev && exec "$@"', "sh"], "modprobe fuse"),
        (["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"], "no permission to mount"),
    ],
)
def test_a_system_that_cannot_mount_is_explained(weir, bucket, mnt, confined, advice):
    command, env = [*confined, BINARY, "mount", bucket.url(), mnt], weir.env | {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 1
    assert advice in done.stderr
