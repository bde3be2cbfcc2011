"""The Python package, against a real `weir serve` and against servers that misbehave."""

import json
import socketserver
import subprocess
import sys
import textwrap
import threading
import urllib.request
from contextlib import contextmanager

import pytest

import tensorweir
from processes import PATIENCE_SECONDS, eventually, fetch, free_address
from product import ROOT, Weir
from tensorweir import _sender

ACCEPTED = b"HTTP/1.1 204 No Content\r\n\r\n"


class Recorder(socketserver.StreamRequestHandler):
    def handle(self):
        lines = [line.decode().strip() for line in iter(self.rfile.readline, b"\r\n")]
        headers = dict(line.split(": ", 1) for line in lines[1:])
        self.server.bodies.append(json.loads(self.rfile.read(int(headers["Content-Length"]))))
        # With no reply, a byte at a time keeps the client's own timeout from ever ending the wait.
        while self.server.reply is None and not self.server.closing.wait(0.2):
            self.wfile.write(b"H")
        self.wfile.write(self.server.reply or b"")


class Mock(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, reply):
        super().__init__(("127.0.0.1", 0), Recorder)
        self.reply, self.bodies, self.closing = reply, [], threading.Event()
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def handle_error(self, request, client_address):
        """Clients hang up on it, as they should."""

    def steps(self):
        return [step for body in self.bodies for step in body["steps"]]

    def latest(self, name):
        return next((body[name] for body in reversed(self.bodies) if name in body), None)


@contextmanager
def run_mock(reply=ACCEPTED):
    with Mock(reply) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            _sender._flush()
            _sender._senders.clear()
            server.closing.set()
            server.shutdown()


@pytest.fixture
def mock():
    with run_mock() as server:
        yield server


@contextmanager
def run_weir(weir, **env):
    with weir.start("serve", f"data={weir.folder}", "--s3-listen", free_address(), **env) as running:
        yield running


@pytest.fixture
def weir(tmp_path):
    """Serves a folder, so it needs no origin."""
    return Weir(tmp_path, {"HOME": str(tmp_path)})


def run_job(code, address, **env):
    """What a job, which must succeed, printed on stderr."""
    command = [sys.executable, "-S", "-c", "import os, time, tensorweir\n" + textwrap.dedent(code)]
    env = {"PYTHONPATH": str(ROOT / "python"), "WEIR_LISTEN": address} | env
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert done.returncode == 0, done.stderr
    return done.stderr


def series(address, token=""):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    text = fetch(urllib.request.Request(f"http://{address}/metrics", headers=headers)).decode()
    pairs = (line.rsplit(" ", 1) for line in text.splitlines() if line.startswith("weir_"))
    return {name: float(value) for name, value in pairs}


def test_weir_counts_the_steps_epochs_workers_and_values(weir):
    job = """
        class Loader(list):
            num_workers = 3
        loader = tensorweir.watch(Loader(range(2500)))
        for epoch in range(2):
            for batch in loader:
                tensorweir.report(loss=batch, diverged=float("nan"), text="high")
    """
    with run_weir(weir, WEIR_TOKEN="a-token-of-some-length") as running, run_mock() as proxy:
        everywhere = running.address.replace("127.0.0.1", "0.0.0.0")
        proxies = dict.fromkeys(["http_proxy", "HTTP_PROXY", "all_proxy"], f"http://{proxy.address}")
        assert run_job(job, everywhere, WEIR_TOKEN="\ufeffa-token-of-some-length\r\n", **proxies) == ""
        seen = series(running.address, "a-token-of-some-length")
    assert seen["weir_step_duration_seconds_count"] == 5000
    assert (seen["weir_epoch_steps"], seen["weir_loader_workers"]) == (2500, 3)
    values = {name.split('"')[1]: str(seen[name]) for name in seen if name.startswith("weir_job_value")}
    assert values == {"loss": "2499.0", "diverged": "nan"}
    assert proxy.bodies == []


@pytest.mark.parametrize("token", ["wrong-secret", "wrong-secret\nX: y"])
def test_a_bad_token_is_warned_of_once_and_not_shown(weir, token):
    with run_weir(weir, WEIR_TOKEN="a-token-of-some-length") as running:
        job = "for _ in tensorweir.watch(range(30)): time.sleep(0.01)"
        [warning] = run_job(job, running.address, WEIR_TOKEN=token).splitlines()
    assert "token" in warning.lower()
    assert "wrong-secret" not in warning


def test_time_is_split_into_waiting_and_working(mock, monkeypatch):
    now = 0
    monkeypatch.setattr("tensorweir._steps.perf_counter", lambda: now)

    def spend(seconds):
        nonlocal now
        now += seconds

    class Loader:
        def __iter__(self):
            spend(100)
            return self.batches()

        def batches(self):
            for wait in (1, 2):
                spend(wait)
                yield
            spend(10)

    loader = tensorweir.watch(Loader(), address=mock.address, workers=0)
    for _ in range(2):
        for _ in loader:
            spend(5)
        spend(1000)
    _sender._flush()
    assert mock.steps() == [[101, 5], [2, 5], [111, 5], [2, 5]]
    assert (mock.latest("epoch_steps"), mock.latest("workers")) == (2, 0)


def test_the_loader_keeps_its_length_attributes_and_items(mock):
    loader = tensorweir.watch([7, 8, 8], address=mock.address)
    assert (len(loader), loader.count(8), list(loader), list(loader)) == (3, 2, [7, 8, 8], [7, 8, 8])
    unsized = tensorweir.watch(iter("ab"), address=mock.address)
    with pytest.raises(TypeError):
        len(unsized)
    assert unsized
    assert list(unsized) == ["a", "b"]


def test_errors_pass_through_and_an_unfinished_pass_is_no_epoch(mock):
    error = KeyError("a bad sample")

    def load(index):
        if index == 1:
            raise error
        return index

    batches = iter(tensorweir.watch(map(load, range(9)), address=mock.address))
    assert next(batches) == 0
    with pytest.raises(KeyError) as raised:
        next(batches)
    assert (raised.value, error.__context__) == (error, None)
    assert [next(batches), next(batches)] == [2, 3]
    _sender._flush()
    assert (len(mock.steps()), mock.latest("epoch_steps"), mock.latest("workers")) == (2, None, None)


@pytest.mark.parametrize("reply", [None, b"", b"\xff\x00garbage\r\n\r\n", b"HTTP/1.1 500 Oops\r\n\r\n"])
def test_a_job_ends_well_whatever_the_server_does(reply):
    job = """
        for step in tensorweir.watch(range(100_000)):
            tensorweir.report(**{f"name{step}": 1})
            time.sleep(0.3) if step == 0 else None
        [sender] = tensorweir._sender._senders.values()
        assert [len(loop.steps) for loop in sender._loops.values()] <= [10_000] and len(sender._values) <= 256
    """
    with run_mock(reply) as server:
        assert "Traceback" not in run_job(job, server.address)
        assert server.bodies


def test_a_bad_address_is_warned_of():
    assert "HOST:PORT" in run_job("list(tensorweir.watch(range(3)))", "127.0.0.1:port")


def test_reports_resume_when_weir_comes_back():
    with run_mock(b"") as server:
        loader = tensorweir.watch(range(4), address=server.address, workers=2)
        list(loader)
        eventually(lambda: server.bodies, "a first attempt")
        server.reply, server.bodies = ACCEPTED, []
        eventually(lambda: server.bodies, "a second attempt")
        assert (server.steps(), server.latest("workers"), server.latest("epoch_steps")) == ([], 2, 4)
        list(loader)
        eventually(lambda: len(server.steps()) == 4, "the new steps")


def test_a_job_runs_on_when_weir_has_gone(weir):
    with run_weir(weir) as running:
        job = f"""
            for step in tensorweir.watch(range(5)):
                os.kill({running.process.pid}, 9) if step == 2 else time.sleep(0.15)
        """
        assert run_job(job, running.address) == ""


def test_a_forked_child_sends_its_own_steps_and_not_its_parents(mock):
    job = """
        loader = tensorweir.watch(range(10))
        list(loader)
        child = os.fork()
        list(loader)
        assert child == 0 or os.waitpid(child, 0)[1] == 0
    """
    run_job(job, mock.address)
    assert len(mock.steps()) == 30
