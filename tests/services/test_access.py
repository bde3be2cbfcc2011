"""Loopback is not private: what another user of the machine, and a page of another site, get from a node."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from processes import PATIENCE_SECONDS, find, free_address
from product import Weir

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it acts as a second user")


@pytest.fixture
def weir(tmp_path):
    """Serves a folder, so it needs no origin."""
    (tmp_path / "data").mkdir()
    (tmp_path / "data/private-name").write_text("private-bytes")
    return Weir(tmp_path, {"HOME": str(tmp_path)})


def ask(url, *options, user=NOBODY):
    """The status and the body."""
    command = [find("curl"), "-qs", "--noproxy", "*", "--write-out", "%{http_code}", *options, url]
    done = subprocess.run(command, capture_output=True, text=True, user=user, timeout=PATIENCE_SECONDS)
    return int(done.stdout[-3:]), done.stdout[:-3]


@as_root
def test_another_user_gets_only_metrics_and_health(weir, tmp_path):
    s3 = free_address()
    with weir.start("serve", tmp_path / "data", "--s3-listen", s3, "--allow-writes") as running:
        api = f"{running.address}/api/v1"
        assert ask(f"{s3}/data/private-name", user=0) == (200, "private-bytes")
        for url, options, remedy in [
            (f"{s3}/", [], "WEIR_ACCESS_KEY"),
            (f"{s3}/data?list-type=2", [], "WEIR_ACCESS_KEY"),
            (f"{s3}/data/private-name", [], "WEIR_ACCESS_KEY"),
            (f"{s3}/data/private-name", ["-XDELETE"], "WEIR_ACCESS_KEY"),
            (f"{running.address}/", [], "WEIR_TOKEN"),
            (f"{api}/snapshots", [], "WEIR_TOKEN"),
            (f"{api}/steps", ["--json", '{"steps": []}'], "WEIR_TOKEN"),
        ]:
            status, body = ask(url, *options)
            assert (status, remedy in body, "private" in body) == (403, True, False), url
        assert ask(f"{running.address}/healthz")[0] == 200
        status, metrics = ask(f"{running.address}/metrics")
    assert (status, "private-name" in metrics, str(tmp_path) in metrics) == (200, False, False)


@as_root
def test_secrets_or_no_auth_admit_another_user(weir, tmp_path):
    s3 = free_address()
    serve, file = ["serve", tmp_path / "data", "--s3-listen", s3], f"{s3}/data/private-name"
    with weir.start(*serve, "--no-auth") as running:
        assert ask(file) == (200, "private-bytes")
        assert ask(f"{running.address}/api/v1/snapshots")[0] == 200
    # As they come out of files.
    secrets = {"WEIR_ACCESS_KEY": "\ufeffid\r\n", "WEIR_SECRET_KEY": "key\n", "WEIR_TOKEN": "sesame\n"}
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-uid:key", "-Hx-amz-content-sha256:UNSIGNED-PAYLOAD"]
    with weir.start(*serve, **secrets) as running:
        assert ask(file, *signed) == (200, "private-bytes")
        assert ask(f"{running.address}/api/v1/snapshots", "-uany:sesame")[0] == 200


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_a_page_of_another_site_can_neither_delete_nor_read(weir, tmp_path, chromium):
    (tmp_path / "data/a.js").write_text("window.wasRead = true")
    s3 = free_address()
    visit = """async (bucket) => {
        const body = "<Delete><Object><Key>private-name</Key></Object></Delete>";
        await fetch(`${bucket}?delete`, { method: "POST", mode: "no-cors", body }).catch(() => {});
        const script = Object.assign(document.createElement("script"), { src: `${bucket}/a.js` });
        await new Promise((done) => {
            script.onload = script.onerror = done;
            document.head.append(script);
        });
        return window.wasRead;
    }"""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Site) as site,
        weir.start("serve", tmp_path / "data", "--s3-listen", s3, "--allow-writes") as running,
    ):
        threading.Thread(target=site.serve_forever, args=(0.05,), daemon=True).start()
        try:
            page = chromium.new_page()
            page.goto(f"http://127.0.0.1:{site.server_port}/")
            assert page.evaluate(visit, f"http://{s3}/data") is None
            page.close()
        finally:
            site.shutdown()
        _, metrics = ask(f"{running.address}/metrics", user=None)
    assert (tmp_path / "data/private-name").exists()
    for operation in ("get", "write"):
        assert f'weir_gateway_requests_total{{operation="{operation}",status="403"}} 1' in metrics
