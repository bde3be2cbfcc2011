"""`weir sync`, `cp --dry-run`, and deletions in batches."""

import os
import random
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import pytest

from mocks import run_mock
from processes import eventually
from product import BINARY
from relay import run_relay

FILES = {"a": b"1", "empty": b"", "d/b c": b"22", "d/e/large": random.Random(0).randbytes(9 << 20)}


def fill(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def files_below(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def sync(weir, *args, **env):
    """How many files were copied, deleted, and the same already."""
    done = weir.run("sync", *args, **env)
    assert done.returncode == 0, done.stderr
    return tuple(map(int, re.search(rb"Copied (\d+) .*deleted (\d+), .* (\d+)", done.stderr).groups()))


@contextmanager
def requests_to(minio):
    """Yields the variables that lead there, and a function that gives each request's method and target."""
    with run_relay(int(minio.rsplit(":", 1)[1])) as relay:
        sent = []
        relay.edit_request = lambda chunk: sent.append(chunk) or chunk
        env = {"AWS_ENDPOINT_URL": f"http://{relay.address}"}
        yield env, lambda: re.findall(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1.1", b"".join(sent))


def test_only_what_differs_goes_between_any_two_stores(weir, bucket, container, tmp_path):
    weir.env["AZURE_STORAGE_CONNECTION_STRING"] = container.connection_string
    chain = [
        fill(tmp_path / "in", FILES),
        bucket.url("one"),
        bucket.url("two"),
        container.url(),
        tmp_path / "out",
    ]

    def along():
        return {sync(weir, source, target, "--delete") for source, target in pairwise(chain)}

    assert (along(), along()) == ({(4, 0, 0)}, {(0, 0, 4)})
    before = (chain[0] / "a").stat()
    (chain[0] / "a").write_bytes(b"2")
    os.utime(chain[0] / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    shutil.rmtree(chain[0] / "d/e")
    (chain[0] / "d/e").write_bytes(b"a folder before")
    assert along() == {(2, 1, 2)}
    assert files_below(chain[-1]) == files_below(chain[0])
    # A change of the target counts too.
    bucket.put("one/a", b"3")
    assert sync(weir, *chain[:2]) == (1, 0, 3)


def test_nothing_to_do_takes_only_listings_even_on_another_machine(weir, bucket, minio, tmp_path):
    sync(weir, fill(tmp_path / "in", FILES), bucket.url())
    for state in ["", str(tmp_path / "elsewhere")]:
        with requests_to(minio) as (env, requests):
            assert sync(weir, tmp_path / "in", bucket.url(), XDG_STATE_HOME=state, **env) == (0, 0, 4)
            assert [(method, b"list-type" in target) for method, target in requests()] == [(b"GET", True)]


def test_filters_hold_on_both_sides_and_a_dry_run_changes_nothing(weir, bucket, tmp_path):
    source = fill(tmp_path / "in", {"a.pt": b"1", "a.tmp": b"2", "logs/b.pt": b"3"})
    old = {"old.pt": b"4", "old.tmp": b"5", "logs/old.pt": b"6"}
    for key, data in old.items():
        bucket.put(key, data)
    args = [source, bucket.url(), "--delete", "--include=*.pt", "--exclude=logs"]
    planned = weir.output("sync", *args, "--dry-run").decode().splitlines()
    assert planned == [f"copy {source}/a.pt {bucket.url('a.pt')}", f"delete {bucket.url('old.pt')}"]
    assert weir.output("cp", source / "a.pt", bucket.url(), "--dry-run").decode().splitlines() == planned[:1]
    assert bucket.files() == old
    sync(weir, *args)
    assert bucket.keys() == ["a.pt", "logs/old.pt", "old.tmp"]


def test_delete_removes_nothing_without_a_whole_listing_of_the_source(weir, bucket, tmp_path):
    target = fill(tmp_path / "out", {"kept": b"1"})
    for source in [
        bucket.url("missing"),
        "s3://no-such-bucket",
        tmp_path / "missing",
        target / "kept",
        tmp_path,
    ]:
        weir.failure("sync", source, target, "--delete")

    def answer(asked):
        first = (
            "<Contents><Key>a</Key><Size>0</Size></Contents><NextContinuationToken>t</NextContinuationToken>"
        )
        page = f"<ListBucketResult>{first}</ListBucketResult>".encode()
        return (404, {}, b"") if "continuation-token" in asked.path else (200, {}, page)

    with run_mock(answer) as (url, _):
        weir.failure("sync", "s3://b", target, "--delete", AWS_ENDPOINT_URL=url)
    assert files_below(target) == {"kept": b"1"}


def test_delete_does_not_reach_through_a_link(weir, tmp_path):
    source, target, outside = (fill(tmp_path / name, {"a": b"1"}) for name in ["in", "out", "outside"])
    (target / "link").symlink_to(outside)
    assert sync(weir, source, target, "--delete") == (0, 0, 1)
    assert (outside / "a").exists()


def test_it_goes_on_after_a_kill(weir, container, tmp_path):
    """Azure's ETags are no digests, so only the notes of the first run can tell what it has copied."""
    weir.env["AZURE_STORAGE_CONNECTION_STRING"] = container.connection_string
    source = fill(tmp_path / "in", {f"{number:03}": b"x" for number in range(300)})
    with subprocess.Popen([BINARY, "sync", source, container.url(), "--jobs=1"], env=weir.env) as first:
        notes = tmp_path / ".local/state/tensorweir/sync-v1"
        eventually(lambda: notes.exists() and any(path.stat().st_size for path in notes.iterdir()), "a copy")
        first.kill()
    copied, _, same = sync(weir, source, container.url())
    assert (same > 0, copied + same) == (True, 300)


@pytest.mark.parametrize("argument", ["set", "set/*"])
def test_rm_deletes_a_thousand_to_a_request(weir, bucket, minio, argument):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: bucket.put(f"set/<{number}&>", b"x"), range(1010)))
    with requests_to(minio) as (env, requests):
        weir.output("rm", "-r", bucket.url(argument), **env)
        assert [method for method, _ in requests() if method not in (b"GET", b"HEAD")] == [b"POST"] * 2
    assert bucket.keys() == []


def test_format_1_of_the_notes_stays_as_it_is(weir, bucket, tmp_path):
    bucket.put("in/a", b"1")
    sync(weir, bucket.url("in"), bucket.url("out"))
    (notes,) = (tmp_path / ".local/state/tensorweir/sync-v1").iterdir()
    assert notes.read_text() == "faceabf069a25b1bb4d700857966e3a1\n"
