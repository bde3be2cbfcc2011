"""`hf://` URLs and web sources, on mocks of a server and of the CDN that it redirects to."""

import hashlib
import json
import random
from urllib.parse import unquote, urlsplit

import pytest

from mocks import ranged, run_mock

LARGE = random.Random(0).randbytes(3 << 20)
FIRST = {"README.md": b"one", "data/a b.bin": LARGE, "data/more/c": b"c", "data.txt": b"t"}
COMMITS = {"c1": FIRST, "c2": FIRST | {"README.md": b"second"}}


def digest(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def cdn():
    with run_mock(lambda asked: ranged(asked, LARGE, {"ETag": '"cdn"'})) as (url, requests):
        yield url, requests
    assert all("Authorization" not in asked.headers for asked in requests)


def tree(files, folder, *, recursive):
    below = [path for path in files if path.startswith(folder)]
    folders = {path.rpartition("/")[0] for path in below} - {folder.rstrip("/")}
    entries = [{"type": "directory", "path": path, "oid": "d"} for path in sorted(folders)]
    for path in below:
        large = {"oid": "pointer", "lfs": {"oid": digest(LARGE)}} if files[path] is LARGE else {}
        entries.append(
            {"type": "file", "path": path, "size": len(files[path]), "oid": digest(files[path])} | large
        )
    return [entry for entry in entries if recursive or "/" not in entry["path"].removeprefix(folder)]


@pytest.fixture
def hub(weir, cdn):
    """The private dataset `o/d`, listed two entries at a time. Yields its branches and the requests."""
    branches = {"main": "c1", "refs/pr/1": "c2"}

    def answer(asked):
        if asked.headers["Authorization"] != "Bearer hush":
            return 401, {}, b""
        target = urlsplit(asked.path)
        call, revision, *rest = map(unquote, target.path.split("datasets/o/d/")[1].split("/"))
        commit, path = branches.get(revision, revision), "/".join(rest)
        files, missing = COMMITS[commit], (404, {"X-Error-Code": "EntryNotFound"}, b"")
        if call == "revision":
            return 200, {}, json.dumps({"sha": commit}).encode()
        if call == "tree":
            entries = tree(files, path and f"{path}/", recursive="recursive=true" in target.query)
            start = int(target.query.partition("cursor=")[2] or 0)
            link = f'<{url}{asked.path.partition("&")[0]}&cursor={start + 2}>; rel="next"'
            page = json.dumps(entries[start : start + 2]).encode()
            return (200, {"Link": link} if entries[start + 2 :] else {}, page) if entries else missing
        if files.get(path) is LARGE:
            linked = {"X-Linked-Etag": f'"{digest(LARGE)}"', "X-Linked-Size": str(len(LARGE))}
            return 302, linked | {"X-Repo-Commit": commit, "Location": f"{cdn[0]}/blob?sig=1"}, b""
        headers = {"X-Repo-Commit": commit, "ETag": f'"{digest(files.get(path, b""))}"'}
        return ranged(asked, files[path], headers) if path in files else missing

    with run_mock(answer) as (url, requests):
        weir.env.update(HF_ENDPOINT=url, HF_TOKEN="hush\n")
        yield branches, requests


def test_files_folders_and_revisions(weir, hub, tmp_path):
    root = "hf://datasets/o/d"
    assert weir.output("ls", root).decode().split() == [
        f"{root}/{name}" for name in ["README.md", "data.txt", "data/"]
    ]
    assert weir.output("ls", f"{root}/data/*.bin").decode() == f"{root}/data/a b.bin\n"
    weir.output("cp", "-r", root, tmp_path / "copy")
    assert {name: (tmp_path / "copy" / name).read_bytes() for name in FIRST} == FIRST
    assert weir.output("cat", f"{root}@refs/pr/1/README.md") == b"second"
    assert "not found" in weir.failure("ls", f"{root}/nothing")
    assert "HF_TOKEN" in weir.failure("cat", f"{root}/README.md", HF_TOKEN="")


def test_the_hub_is_asked_once_for_a_file_of_many_blocks(weir, hub, cdn):
    assert weir.output("cat", "hf://datasets/o/d/data/a b.bin", "--block-size=64KiB") == LARGE
    assert (len(hub[1]), len(cdn[1]) > 1) == (1, True)


def test_a_lock_keeps_its_commit(weir, hub, tmp_path):
    weir.output("lock", "hf://datasets/o/d/", "-o", tmp_path / "lock")
    hub[0]["main"] = "c2"
    assert weir.output("cat", "hf://datasets/o/d/README.md", "--lock", tmp_path / "lock") == b"one"


def test_a_web_sources_headers_stay_with_its_host_and_its_redirect_is_followed_once(weir, cdn, tmp_path):
    def answer(asked):
        is_known = (asked.headers["Authorization"], asked.headers["X-Team"]) == ("Bearer hush", "lab")
        return (302, {"Location": f"{cdn[0]}/blob"}, b"") if is_known else (401, {}, b"")

    with run_mock(answer) as (url, requests):
        headers = 'headers = { Authorization = "Bearer ${TOKEN}", X-Team = "lab" }'
        (config := tmp_path / "weir.toml").write_text(f'[sources.web]\nurl = "{url}/files"\n{headers}')
        flags = ["--config", config, "--block-size=64KiB"]
        assert weir.output("cat", f"{url}/files/a", *flags, TOKEN="hush") == LARGE
        assert (len(requests), len(cdn[1]) > 1) == (1, True)
        assert "401" in weir.failure("cat", f"{url}/other/a", *flags, TOKEN="hush")
    assert all("X-Team" not in asked.headers for asked in cdn[1])
