"""One node with an endpoint and mounts, against MinIO, and the nodes of two users side by side."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from processes import PATIENCE_SECONDS, eventually, fetch, find
from product import BINARY

NOBODY = 65534
DATA = bytes(range(256)) * 12_000
FREE_PORTS = ["--listen=127.0.0.1:0", "--s3-listen=127.0.0.1:0"]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it acts as a second user, or makes a namespace")


@pytest.fixture(autouse=True)
def stop_nodes(weir):
    weir.env["PATH"] = "/usr/bin:/bin"
    yield
    weir.run("stop")


def endpoint(started):
    assert started.returncode == 0, started.stderr
    return re.search(r"S3 endpoint: (\S+)", started.stderr.decode())[1]


def cache(status):
    return json.loads(status)["snapshots"]["sources"][0]


def test_the_endpoint_and_two_mounts_read_what_was_warmed_once(weir, bucket, tmp_path):
    bucket.put("set/a", DATA)
    (whole := tmp_path / "whole").mkdir()
    (part := tmp_path / "part").mkdir()
    start = ["start", bucket.url(), f"--mount={whole}={bucket.url()}", f"--mount={part}={bucket.url('set')}"]
    url = endpoint(weir.run(*start, *FREE_PORTS))
    assert endpoint(weir.run(*start, *FREE_PORTS)) == url
    weir.output("warm", bucket.url("set"))
    assert cache(weir.output("status", "--json"))["origin_bytes"] == len(DATA)

    assert fetch(f"{url}/{bucket.name}/set/a") == (whole / "set/a").read_bytes() == DATA
    subprocess.run([find("fusermount3"), "-u", whole], check=True)
    assert (part / "a").read_bytes() == DATA
    assert cache(weir.output("status", "--json"))["origin_bytes"] == len(DATA)
    weir.output("stop")
    assert not part.is_mount()


def test_a_mount_that_fails_takes_the_others_down(weir, bucket, tmp_path):
    bucket.put("a", DATA)
    (good := tmp_path / "good").mkdir()
    mounts = [f"--mount={folder}={bucket.url()}" for folder in (good, tmp_path / "absent")]
    assert "does not exist" in weir.failure("start", *mounts, *FREE_PORTS)
    assert not good.is_mount()


def test_a_mount_is_a_use_and_stop_leaves_the_disk_filled(weir, bucket, tmp_path):
    bucket.put("a", DATA)
    (folder := tmp_path / "mnt").mkdir()
    flags = [f"--mount={folder}={bucket.url()}", f"--cache-dir={tmp_path}/cache", *FREE_PORTS]
    weir.output("start", *flags, "--idle-timeout=0s")
    assert (folder / "a").read_bytes() == DATA
    weir.output("stop")

    socket = Path(weir.output("start", *flags, "--idle-timeout=0s").decode().strip())
    assert (folder / "a").read_bytes() == DATA
    assert cache(weir.output("status", "--json"))["origin_bytes"] == 0
    subprocess.run([find("fusermount3"), "-u", folder], check=True)
    eventually(lambda: not socket.exists(), "the node to leave")


@as_root
def test_the_dashboard_takes_7420_or_a_free_port(weir):
    script = 'ip link set lo up && "$0" start && "$0" start --stat-ttl=1h'
    command = [find("unshare"), "--net", "sh", "-c", script, BINARY]
    env = weir.env | {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, env=env, capture_output=True, check=True, timeout=PATIENCE_SECONDS)
    first, second = re.findall(rb"Dashboard: http://127.0.0.1:(\d+)", done.stderr)
    assert first == b"7420" != second


@as_root
def test_two_users_have_a_node_each(weir, bucket):
    bucket.put("a", DATA)
    # As /tmp is: both can reach it, which pytest's own folders do not allow.
    with tempfile.TemporaryDirectory() as shared:
        Path(shared).chmod(0o1777)
        binary = shutil.copy(BINARY, shared)

        def run(user, *args, **env):
            env = weir.env | {"XDG_RUNTIME_DIR": shared, "HOME": shared} | env
            options = {"env": env, "user": user, "cwd": shared, "timeout": PATIENCE_SECONDS}
            return subprocess.run([binary, *args], capture_output=True, **options)

        try:
            ours, theirs = (run(user, "start", bucket.url(), *FREE_PORTS) for user in (0, NOBODY))
            assert endpoint(ours) != endpoint(theirs)
            assert run(NOBODY, "warm", bucket.url()).returncode == 0
            fetched = [cache(run(user, "status", "--json").stdout)["origin_bytes"] for user in (0, NOBODY)]
            assert fetched == [0, len(DATA)]

            assert run(NOBODY, "stop", WEIR_SOCKET=ours.stdout.decode().strip()).returncode == 1
            assert run(NOBODY, "stop").returncode == 0
            assert fetch(f"{endpoint(ours)}/{bucket.name}/a") == DATA

            os.chown(Path(theirs.stdout.decode()).parent, NOBODY - 1, -1)
            assert b"belongs to user" in run(NOBODY, "start", *FREE_PORTS).stderr
        finally:
            for user in (0, NOBODY):
                run(user, "stop")
