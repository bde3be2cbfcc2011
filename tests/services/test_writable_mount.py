"""Each promise of `weir mount --allow-writes` in docs/checkpoints.md, on MinIO."""

import errno
import json
import mmap
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import expect

from processes import eventually, fetch

MIB = 1 << 20
LARGE = random.Random(0).randbytes(19 * MIB + 5)


@pytest.fixture
def mounted(weir, bucket, mnt):
    return lambda *flags: weir.start("mount", bucket.url(), mnt, "--allow-writes", *flags)


def cache_of(running):
    return json.loads(fetch(f"http://{running.address}/api/v1/snapshots"))["sources"][0]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def raises_errno(number):
    with pytest.raises(OSError, match=f"Errno {number}"):
        yield


def test_a_file_in_order_is_uploaded_while_it_is_written_and_appears_at_its_close(mounted, bucket, mnt):
    bucket.put("a", b"old")
    with mounted() as running:
        inode = (mnt / "a").stat().st_ino
        with (mnt / "a").open("wb") as file:
            file.write(LARGE)
            eventually(lambda: cache_of(running)["uploads"][0]["sent_bytes"], "a part")
            assert (bucket.get("a"), bucket.has_upload("a")) == (b"old", True)
            assert (mnt / "a").read_bytes() == LARGE
            file.seek(3)
            file.write(b"patched")
        assert bucket.get("a") == LARGE[:3] + b"patched" + LARGE[10:]
        (mnt / "d").mkdir()
        (mnt / "a").rename(mnt / "d/b")
        (mnt / "d").rename(mnt / "e")
        assert ((mnt / "e/b").stat().st_ino, bucket.keys()) == (inode, ["e/", "e/b"])
        assert (mnt / "e/b").read_bytes() == bucket.get("e/b")
        assert (bucket.has_upload("a"), cache_of(running)["uploads"]) == (False, [])


def test_only_the_last_close_and_fsync_publish(mounted, bucket, mnt):
    bucket.put("a", b"old")
    with mounted():
        first = os.open(mnt / "a", os.O_WRONLY | os.O_TRUNC)
        second = os.dup(first)
        os.write(first, b"1")
        os.close(first)
        subprocess.run(["sh", "-c", "printf 2"], stdout=second, check=True)
        assert bucket.get("a") == b"old"
        os.fsync(second)
        os.write(second, b"3")
        assert bucket.get("a") == b"12"
        # A worker that was forked meanwhile holds the file for good, and must not hold up the close.
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[second]):
            os.close(second)
            assert bucket.get("a") == b"123"

        with (mnt / "a").open("wb") as file:
            child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
        assert bucket.get("a") == b"123"
        child.communicate(b"from the child")
        assert bucket.get("a") == b"from the child"


def test_a_close_waits_for_the_origin_though_a_child_closes_at_the_same_moment(mounted, bucket, mnt):
    writer = """
import os, sys, time
for number, _ in enumerate(sys.stdin):
    file = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.write(file, b"%d" % number * 500_000)
    moment = time.monotonic() + 0.01
    child = os.fork()
    while time.monotonic() < moment + (number * 5e-6 if child else 0):
        pass
    os.close(file)
    child or os._exit(0)
    print(flush=True)
    os.waitpid(child, 0)
"""
    command, pipe = [sys.executable, "-c", writer, mnt / "a"], subprocess.PIPE
    with mounted(), subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as process:
        for number in range(40):
            process.stdin.write(b"\n")
            assert process.stdout.readline()
            assert bucket.get("a")[:4] == (b"%d" % number * 4)[:4]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_writer_leaves_the_old_object(mounted, bucket, mnt, how, chromium):
    bucket.put("a", b"old")
    with mounted() as running:
        for name in ["a", "new"]:
            script = f"exec >{mnt / name}; head -c 20000000 /dev/zero; echo more; kill -{how.value} $$"
            assert subprocess.run(["bash", "-c", script]).returncode == -how
        assert tree(mnt) == bucket.files() == {"a": b"old"}
        eventually(lambda: not any(map(bucket.has_upload, ["a", "new"])), "the aborts")
        with chromium.new_page() as page:
            page.goto(f"http://{running.address}/#cache")
            expect(page.get_by_text("its writer was killed")).to_have_count(2)


@pytest.mark.parametrize("data", [b"ours", LARGE], ids=["small", "large"])
@pytest.mark.parametrize("is_new", [False, True])
def test_the_close_fails_if_someone_else_has_written(mounted, bucket, mnt, data, is_new):
    if not is_new:
        bucket.put("a", b"old")
    with mounted("--stat-ttl=1h"):
        with raises_errno(errno.ESTALE), (mnt / "a").open("wb") as file:
            file.write(data)
            bucket.put("a", b"theirs")
        assert tree(mnt) == bucket.files() == {"a": b"theirs"}
        # A write that came before the open is no conflict, however long versions are trusted.
        bucket.put("a", b"theirs again")
        with (mnt / "a").open("ab") as file:
            file.write(b"!")
        assert bucket.get("a") == b"theirs again!"


def test_the_close_returns_the_origins_refusal(mounted, bucket, mnt):
    bucket.publish()
    with mounted("--anonymous"):
        with raises_errno(errno.EACCES):
            (mnt / "a").write_bytes(b"x")
        assert tree(mnt) == {}


def test_the_budget_limits_only_what_is_not_written_in_order(mounted, bucket, mnt):
    with mounted("--write-disk=30MiB"):
        (mnt / "a").write_bytes(LARGE * 3)
        with raises_errno(errno.ENOSPC), (mnt / "a").open("wb", buffering=0) as file:
            for offset in range(40 * MIB, 0, -MIB):
                os.pwrite(file.fileno(), LARGE[:MIB], offset)
        assert bucket.get("a") == LARGE * 3


def test_open_files_may_be_mapped_renamed_and_deleted(mounted, bucket, mnt):
    with mounted():
        (mnt / "d").mkdir()
        with (mnt / "d/a").open("w+b") as kept, (mnt / "gone").open("w+b") as gone:
            kept.truncate(4096)
            with mmap.mmap(kept.fileno(), 4096) as mapped:
                mapped[:2] = b"ok"
            (mnt / "d/a").rename(mnt / "d/b")
            (mnt / "d").rename(mnt / "e")
            (mnt / "gone").unlink()
            gone.write(b"scratch"), gone.seek(0)
            assert (gone.read(), names(mnt), names(mnt / "e")) == (b"scratch", ["e"], ["b"])
        assert bucket.files() == {"e/b": b"ok".ljust(4096, b"\0")}
        with (mnt / "e/b").open("rb") as reader:
            (mnt / "e/b").rename(mnt / "c")
            assert reader.read(2) == b"ok"


def test_everyday_tools_copy_move_and_delete(mounted, bucket, mnt, tmp_path):
    (source := tmp_path / "set/deep").mkdir(parents=True)
    (source / "a b").write_bytes(b"1"), (source.parent / "é").write_bytes(b"2")
    bucket.put("implied/x/a", b"3")
    with mounted():
        script = f"cp -a {source.parent} 1; tar -C {tmp_path} -cf t.tar set; tar xf t.tar; mv set 2; rm t.tar"
        subprocess.run(["bash", "-ec", script], cwd=mnt, check=True)
        shutil.copytree(source.parent, mnt / "3")
        assert [tree(mnt / name) for name in "123"] == [tree(source.parent)] * 3
        for name in ["1", "2", "3", "implied"]:
            shutil.rmtree(mnt / name)
        assert (names(mnt), bucket.keys()) == ([], [])


def random_change(rng, is_large):
    """A function that makes one change in a folder, and gives what it read on the way."""
    a, b = ("/".join(rng.choices("ab", k=rng.randint(1, 3))) for _ in range(2))

    def size():
        return rng.randrange(12 * MIB if is_large and rng.random() < 0.4 else 9000)

    steps = [
        (rng.choice(["write", "write", "cut", "read", "sync"]), size(), size())
        for _ in range(rng.randrange(5))
    ]
    flags = (
        rng.choice([0, os.O_TRUNC, os.O_APPEND, os.O_EXCL])
        | rng.choice([os.O_RDWR, os.O_WRONLY])
        | os.O_CREAT
    )

    def edit(root):
        descriptor, seen = os.open(root / a, flags), []
        for step, offset, length in steps:
            if step == "write":
                os.pwrite(descriptor, LARGE[offset % 99 :][:length], offset)
            elif step == "cut":
                os.ftruncate(descriptor, offset)
            elif step == "sync":
                os.fsync(descriptor)
            else:
                seen.append(hash((root / a).read_bytes()))
        seen.append(os.fstat(descriptor).st_size)
        os.close(descriptor)
        return seen

    others = [
        lambda root: (root / a).mkdir(),
        lambda root: (root / a).rmdir(),
        lambda root: (root / a).unlink(),
        lambda root: (root / a).rename(root / b).name,
        lambda root: os.truncate(root / a, steps[0][1] if steps else 0),
        lambda root: names(root / a),
    ]
    return rng.choice([edit, edit, edit, others[0], others[3], *others])


@pytest.mark.parametrize(("seed", "origin"), [(1, "s3"), (2, "s3"), (3, "s3"), (4, "folder")])
def test_random_operations_give_what_a_local_folder_does(weir, bucket, mnt, tmp_path, seed, origin):
    (local := tmp_path / "local").mkdir(), (served := tmp_path / "served").mkdir()
    rng, is_large = random.Random(seed), seed > 2

    def outcome(change, root):
        try:
            return change(root)
        except OSError as error:
            return errno.errorcode[error.errno]

    with weir.start("mount", bucket.url() if origin == "s3" else served, mnt, "--allow-writes"):
        for step in range(120 if is_large else 400):
            change = random_change(rng, is_large)
            assert outcome(change, mnt) == outcome(change, local), step
        assert tree(mnt) == tree(local)
    files = {name: data for name, data in tree(local).items() if data is not False}
    assert bucket.files() == files if origin == "s3" else tree(served) == tree(local)


SAVER = """
import itertools, os, sys
print(flush=True)
for step in itertools.count(1):
    for name in ["direct", "tmp"]:
        file = open(f"{sys.argv[1]}/{name}", "wb", buffering=0)
        for _ in range(10):
            file.write(bytes([step % 256]) * (1 << 20))
        file.close()
    os.rename(f"{sys.argv[1]}/tmp", f"{sys.argv[1]}/renamed")
"""


@pytest.mark.parametrize("victim", ["writer", "node"])
def test_kills_at_random_moments_leave_only_whole_objects(mounted, bucket, mnt, victim):
    rng = random.Random(1)
    for name in ["direct", "renamed"]:
        bucket.put(name, bytes(10 * MIB))
    for _ in range(6):
        with mounted() as running:
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen([sys.executable, "-c", SAVER, mnt], **pipes) as writer:
                writer.stdout.readline()
                time.sleep(rng.uniform(0, 0.6))
                (writer if victim == "writer" else running.process).kill()
        subprocess.run(["umount", "-l", mnt], check=True)
        files = bucket.files()
        assert files.keys() >= {"direct", "renamed"}
        assert all(data == data[:1] * (10 * MIB) for data in files.values())


def test_the_next_node_aborts_the_upload_of_one_that_was_killed(mounted, bucket, mnt):
    with suppress(OSError), mounted() as running, (mnt / "a").open("wb") as file:
        file.write(LARGE)
        running.process.kill()
    subprocess.run(["umount", "-l", mnt], check=True)
    assert bucket.has_upload("a")
    with mounted():
        eventually(lambda: not bucket.has_upload("a"), "the abort")
