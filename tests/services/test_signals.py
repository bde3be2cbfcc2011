"""Commands that are told to stop do so, and leave nothing behind."""

import os
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from processes import PATIENCE_SECONDS, eventually, find, free_address
from product import BINARY

MIB = 1 << 20


@contextmanager
def started(weir, *command, **env):
    """With SIGHUP at its default, even if the tests run under nohup."""
    wrapped = [find("env"), "--default-signal=HUP", *command]
    with subprocess.Popen(wrapped, env=weir.env | env, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def sparse(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(8 << 30)
    return tmp_path / "sparse"


def uploads(bucket):
    return bucket.client.list_multipart_uploads(Bucket=bucket.name, Prefix="large").get("Uploads")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_cp_aborts_its_upload_and_reports(weir, bucket, sparse, tmp_path, stop):
    report = tmp_path / "report.json"
    with started(weir, BINARY, "cp", sparse, bucket.url("large"), "--report", report) as copy:
        eventually(lambda: uploads(bucket), "an upload")
        copy.send_signal(stop)
        assert copy.wait(PATIENCE_SECONDS) == 1
    assert not uploads(bucket)
    assert not bucket.client.list_objects_v2(Bucket=bucket.name).get("Contents")
    assert report.exists()


def test_cp_stops_while_its_parts_stall(weir, sparse):
    stalled, aborted, over = threading.Event(), threading.Event(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, body=b""):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_HEAD(self):
            self.answer(403)

        def do_POST(self):
            self.answer(200, b"<Result><UploadId>1</UploadId></Result>")

        def do_PUT(self):
            stalled.set()
            over.wait(2 * PATIENCE_SECONDS)

        def do_DELETE(self):
            aborted.set()
            self.answer(204)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        with started(weir, BINARY, "cp", sparse, "s3://b/large", AWS_ENDPOINT_URL=endpoint) as copy:
            assert stalled.wait(PATIENCE_SECONDS)
            copy.terminate()
            assert copy.wait(PATIENCE_SECONDS) == 1
        over.set()
        server.shutdown()
    assert aborted.is_set()


def test_serve_discards_the_puts_that_it_cuts_off(weir, bucket, tmp_path):
    (folder := tmp_path / "served").mkdir()
    host, port = (address := free_address()).split(":")
    sources = [f"cloud={bucket.url()}", f"disk={folder}"]
    with (
        weir.start("serve", *sources, "--allow-writes", "--s3-listen", address) as running,
        socket.create_connection((host, port)) as to_cloud,
        socket.create_connection((host, port)) as to_disk,
    ):
        for name, link in [("cloud", to_cloud), ("disk", to_disk)]:
            head = f"PUT /{name}/large HTTP/1.1\r\nHost: {address}\r\nContent-Length: {64 * MIB}\r\n\r\n"
            link.sendall(head.encode() + bytes(9 * MIB))
        # S3 gets a put only once it is whole, so only the folder shows that one has begun.
        eventually(lambda: list(folder.iterdir()), "the upload")
        running.process.terminate()
        assert running.process.wait(PATIENCE_SECONDS) == 0
    assert not uploads(bucket)
    assert not bucket.keys()
    assert not list(folder.iterdir())


def test_a_hangup_stays_ignored_under_nohup(weir, tmp_path):
    serve = ["serve", f"b={tmp_path}", "--s3-listen=127.0.0.1:0", "--listen=127.0.0.1:0"]
    with started(weir, find("nohup"), BINARY, *serve) as server:
        assert any(b"Dashboard" in line for line in server.stderr)
        status = Path(f"/proc/{server.pid}/status").read_text()
        assert int(status.split("SigIgn:")[1].split()[0], 16) >> (signal.SIGHUP - 1) & 1


@pytest.mark.parametrize("command", ["warm", "scan", "records", "cat", "ls", "stat", "rm", "cp", "inspect"])
def test_the_first_process_of_a_container_stops(weir, tmp_path, command):
    more = {"warm": ["--cache-dir", tmp_path / "cache"], "cp": [tmp_path / "copy"]}.get(command, [])
    contained = [find("unshare"), "--pid", "--fork", "--kill-child", BINARY, command, "s3://b/a", *more]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE_SECONDS)
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with started(weir, *contained, AWS_ENDPOINT_URL=endpoint) as parent, silent.accept()[0]:
            os.kill(int(Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text()), signal.SIGTERM)
            assert parent.wait(PATIENCE_SECONDS) == 128 + signal.SIGTERM
