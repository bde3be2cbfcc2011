"""The shared tier, between real `weir serve` nodes, real Valkey servers and MinIO."""

import json
import random
import re
import signal
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from http.client import HTTPConnection, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request

import pytest
from playwright.sync_api import expect

from browser import open_page
from processes import PATIENCE_SECONDS, eventually, fetch, free_address
from product import Running, Weir
from relay import run_relay
from valkey_servers import SLOTS, certify, free_port, run_cluster, run_valkey, wait_until_whole

KIB, MIB = 1 << 10, 1 << 20
BLOCK = 256 * KIB
PASSWORD = "open-sesame-4711"


@dataclass(frozen=True)
class Node:
    running: Running
    endpoint: str

    def read(self, key):
        return fetch(f"http://{self.endpoint}/data/{key}")

    def check(self, files):
        for key, data in files.items():
            is_right = self.read(key) == data
            assert is_right, key

    def get(self, path):
        return fetch(f"http://{self.running.address}/{path}").decode()

    def metric(self, name, *labels):
        lines = [line for line in self.get("metrics").splitlines() if line.startswith(f"weir_{name}{{")]
        return sum(float(line.split()[-1]) for line in lines if all(f'"{one}"' in line for one in labels))

    def downloaded(self):
        return self.metric("origin_bytes_total")

    def tier(self):
        return next(one for one in json.loads(self.get("api/v1/snapshots"))["sources"] if "shared" in one)[
            "shared"
        ]

    def wait_until_up(self):
        eventually(lambda: self.tier()["up"], "the tier")
        return self

    def error(self):
        return eventually(lambda: self.tier()["error"], "the tier's error")


@pytest.fixture
def origin(minio):
    with run_relay(int(minio.rsplit(":", 1)[1])) as relay:
        yield relay


@pytest.fixture
def start(weir, bucket, origin, tmp_path):
    """Starts a node that lasts as long as the test."""
    with ExitStack() as stack:

        def start(url, *flags, **env):
            folder, endpoint = tmp_path / uuid.uuid4().hex, free_address()
            folder.mkdir()
            serve = ["serve", f"data={bucket.url()}", "--s3-listen", endpoint, f"--block-size={BLOCK}"]
            own = Weir(folder, weir.env | {"AWS_ENDPOINT_URL": f"http://{origin.address}"})
            running = stack.enter_context(own.start(*serve, "--shared-cache", url, *flags, **env))
            running.wait_for("S3 endpoint")
            return Node(running, endpoint)

        yield start


@pytest.fixture
def put(bucket):
    """Stores new files, and returns their contents by key."""

    def put(count, size):
        files = {key: random.Random(key).randbytes(size) for key in (uuid.uuid4().hex for _ in range(count))}
        for key, data in files.items():
            bucket.put(key, data)
        return files

    return put


@pytest.fixture
def valkey(tmp_path):
    with run_valkey(tmp_path) as server:
        yield server


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with run_cluster(tmp_path_factory.mktemp("cluster")) as members:
        yield members


@pytest.fixture(params=["server", "cluster"])
def servers(request):
    if request.param == "server":
        return [request.getfixturevalue("valkey")]
    members = request.getfixturevalue("cluster")
    wait_until_whole(members)
    for member in members:
        member.call("FLUSHALL")
    return members


def size_of(files):
    return sum(map(len, files.values()))


def beside_proofs(size):
    """A node downloads one byte of each file, to prove its right to read it. No test has 100 such files."""
    return pytest.approx(size, abs=100)


def fill(node, servers, files):
    """Reads `files`, and waits for the writes that go on behind the reads."""

    def stored():
        return sum(len(server.blocks()) for server in servers)

    wanted = stored() + sum(-(-len(data) // BLOCK) for data in files.values())
    node.wait_until_up().check(files)
    eventually(lambda: stored() >= wanted, f"{wanted} blocks in the tier")


def assert_shared(first, second, servers, files):
    fill(first, servers, files)
    downloaded, shared = second.downloaded(), second.metric("read_bytes_total", "shared")
    second.wait_until_up().check(files)
    assert second.downloaded() == beside_proofs(downloaded)
    assert second.metric("read_bytes_total", "shared") - shared == size_of(files)


def test_a_second_node_downloads_nothing(start, servers, put, origin):
    files = put(2, 3 * MIB + 17) | put(20, 9000)
    first, second = start(servers[0].url), start(servers[-1].url)
    assert_shared(first, second, servers, files)
    assert size_of(files) < origin.replied_bytes < 1.05 * size_of(files)
    assert second.metric("cache_missed_bytes_total") == 0
    assert second.tier()["cluster"] == (len(servers) > 1)
    assert all(server.blocks() for server in servers)


@pytest.mark.parametrize(("count", "size"), [(3, 8 * MIB), (100, 100 * KIB)], ids=["large", "small"])
def test_four_nodes_that_start_together_download_once(start, servers, put, origin, count, size):
    files = put(count, size)
    nodes = [start(servers[0].url).wait_until_up() for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda node: node.check(files), nodes))
    assert size_of(files) < origin.replied_bytes <= 1.2 * size_of(files)


def test_a_lock_is_no_proof_of_the_right_to_read(start, valkey, put, weir, bucket, tmp_path):
    files, lock = put(1, MIB), tmp_path / "data.lock"
    weir.output("lock", bucket.url(), "-o", lock)
    first, second = (start(valkey.url, "--lock", lock) for _ in range(2))
    assert_shared(first, second, [valkey], files)
    stranger = start(valkey.url, "--lock", lock, AWS_SECRET_ACCESS_KEY="wrong").wait_until_up()
    with pytest.raises(HTTPError, match="403"):
        stranger.check(files)


def test_a_password_is_used_and_never_shown(start, put, tmp_path):
    with run_valkey(tmp_path, password=PASSWORD) as server:
        in_url = start(f"redis://:{PASSWORD}@{server.address}")
        in_env = start(server.url, WEIR_SHARED_CACHE_PASSWORD=PASSWORD)
        files = put(2, MIB)
        assert_shared(in_url, in_env, [server], files)

        refused = [start(f"redis://default:{PASSWORD}-not@{server.address}"), start(server.url)]
        for node in refused:
            node.check(files)
            assert node.downloaded() == size_of(files)
            assert any(word in node.error().lower() for word in ["password", "auth"])
        for node in [in_url, in_env, *refused]:
            pages = ["metrics", "api/v1/snapshots", "api/v1/diagnosis"]
            assert PASSWORD not in "".join([node.running.log.read_text(), *map(node.get, pages)])


@pytest.mark.parametrize("url", ["redis://:{}@127.0.0.1:port", "memcached://:{}@127.0.0.1:1"])
def test_a_bad_url_is_refused_without_its_password(weir, bucket, url):
    done = weir.run("cat", bucket.put("a", b"hello"), "--shared-cache", url.format(PASSWORD))
    assert (done.returncode > 0, done.stdout) == (True, b"")
    assert PASSWORD.encode() not in done.stderr


def test_tls_trusts_the_given_ca_and_no_other(start, put, tmp_path):
    (ca, options), (other_ca, _), port = certify(tmp_path / "ours"), certify(tmp_path / "other"), free_port()
    with run_valkey(tmp_path, "--tls-port", port, *options, password=PASSWORD) as server:
        url, files = f"rediss://:{PASSWORD}@127.0.0.1:{port}", put(2, MIB)
        from_windows = tmp_path / "windows.pem"
        from_windows.write_text("\ufeff" + ca.read_text().replace("\n", "\r\n\r\n"))
        assert_shared(
            start(url, "--shared-cache-ca", ca),
            start(url, "--shared-cache-ca", from_windows),
            [server],
            files,
        )
        for node in [start(url), start(url, "--shared-cache-ca", other_ca)]:
            node.check(files)
            assert node.downloaded() == size_of(files)
            assert "certificate" in node.error().lower()


def test_a_cluster_may_speak_tls(start, put, tmp_path):
    ca, options = certify(tmp_path / "ours")
    with run_cluster(tmp_path, *options, "--tls-ca-cert-file", ca, password=PASSWORD, tls=True) as members:
        url = f"rediss://:{PASSWORD}@127.0.0.1:{members[0].tls_port}"
        first, second = (start(url, "--shared-cache-ca", ca) for _ in range(2))
        assert_shared(first, second, members, put(2, 4 * MIB))
        assert all(member.blocks() for member in members)


def add_the_documented_user(servers, *changes):
    """Returns a URL with its name and password."""
    page = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
    [rules] = re.findall(r"ACL SETUSER weir on >PASSWORD ([^`]*)", page)
    for server in servers:
        server.call("ACL", "SETUSER", "weir", "reset", "on", f">{PASSWORD}", *rules.split(), *changes)
        server.call("ACL", "LOG", "RESET")
    return f"redis://weir:{PASSWORD}@{servers[0].address}"


def test_the_documented_permissions_suffice(start, servers, put):
    url = add_the_documented_user(servers) + ("/0" if servers[1:] else "/3")
    files, nodes = put(2, 4 * MIB), [start(url).wait_until_up() for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda node: node.check(files), nodes[:2]))
    eventually(
        lambda: sum(node.metric("cache_shared_written_bytes_total") for node in nodes) >= size_of(files),
        "the writes",
    )
    nodes[2].check(files)
    assert nodes[2].downloaded() == beside_proofs(0)
    assert [server.call("ACL", "LOG") for server in servers] == [[]] * len(servers)


def test_a_refusal_at_the_door_names_its_cause(start, valkey, cluster):
    assert "the server has none" in start(f"redis://:{PASSWORD}@{valkey.address}").error()
    wait_until_whole(cluster)
    # A member that does not hold the key which a node first asks for.
    slot = cluster[0].call("CLUSTER", "KEYSLOT", "0" * 32)
    member = cluster[0] if slot >= SLOTS // 3 else cluster[1]
    assert "+cluster|slots" in start(add_the_documented_user([member], "-cluster|slots")).error()


def test_slots_that_move_leave_the_tier_in_use(start, put, tmp_path):
    with run_cluster(tmp_path) as members:
        url, kept = add_the_documented_user(members), put(2, 2 * MIB)
        first, second = start(url), start(url).wait_until_up()
        fill(first, members, kept)
        source, target = members[:2]
        source_id, target_id = (member.call("CLUSTER", "MYID") for member in (source, target))
        target.call_all([("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id) for slot in range(SLOTS // 3)])
        source.call_all([("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id) for slot in range(SLOTS // 3)])

        # Enough blocks that some belong to the moving slots.
        second.check(put(6, 2 * MIB))
        assert b"errorstat_TRYAGAIN" in target.call("INFO", "errorstats")
        downloaded = second.downloaded()
        second.check(kept)
        assert second.downloaded() == beside_proofs(downloaded)
        assert second.metric("cache_shared_requests_total", "error") == 0
        assert target.call("ACL", "LOG") == []


def test_a_node_follows_a_failover(start, valkey, put, tmp_path):
    with run_valkey(tmp_path) as other, socket.create_server(("127.0.0.1", 0)) as silent_primary:
        valkey.call("REPLICAOF", *silent_primary.getsockname())
        node = start(f"{valkey.url},{other.address}")
        fill(node, [other], put(1, MIB))

        # For a time there is no primary at all.
        other.call("REPLICAOF", *silent_primary.getsockname())
        node.check(put(1, MIB))
        assert node.tier()["up"]
        valkey.call("REPLICAOF", "NO", "ONE")
        eventually(lambda: node.check(put(1, BLOCK)) or valkey.blocks(), "a block on the new primary")


def test_an_entry_takes_little_more_than_its_block_and_expires(weir, bucket, put, valkey):
    put(1, 4 * MIB)
    weir.output("warm", bucket.url(), "--shared-cache", valkey.url)
    assert len(valkey.blocks()) == 4
    for key in valkey.blocks():
        assert MIB < valkey.call("MEMORY", "USAGE", key) < 1.01 * MIB
        assert 0 < valkey.call("TTL", key) <= 24 * 3600


def test_a_replica_gives_what_it_has(start, valkey, put):
    kept, left_out = put(2, MIB), put(1, MIB)
    fill(start(valkey.url), [valkey], kept)
    with socket.create_server(("127.0.0.1", 0)) as silent_primary:
        valkey.call("REPLICAOF", *silent_primary.getsockname())
        node = start(valkey.url).wait_until_up()
        node.check(left_out | kept)
        assert (node.downloaded(), node.tier()["up"]) == (beside_proofs(size_of(left_out)), True)


def test_the_tier_gives_nothing_that_the_origin_refuses(start, valkey, put):
    files = put(1, 9000) | put(1, MIB)
    fill(start(valkey.url), [valkey], files)
    stranger = start(valkey.url, AWS_SECRET_ACCESS_KEY="not-the-secret").wait_until_up()
    for key in files:
        with pytest.raises(HTTPError) as refusal:
            stranger.read(key)
        refusal.value.close()
    assert stranger.metric("origin_requests_total", "denied") >= len(files)
    assert stranger.metric("read_bytes_total") == 0


def test_the_right_to_head_and_list_does_not_admit_a_node(start, valkey, put, origin):
    """As for a role that may not use the key with which an object is encrypted."""
    files = put(1, 9000) | put(1, MIB)
    fill(start(valkey.url), [valkey], files)
    stranger = start(valkey.url).wait_until_up()
    url = f"http://{stranger.endpoint}/data"
    # The first file's version is known from a HEAD, and the second's from a listing.
    fetch(Request(f"{url}/{next(iter(files))}", method="HEAD"))
    fetch(f"{url}?list-type=2")
    # Only a GET has a range, and the server refuses a header of its own kind that is not signed.
    origin.edit_request = lambda chunk: chunk.replace(b"range: bytes=", b"x-amz-meta-range: bytes=")
    for key in files:
        with pytest.raises(HTTPError) as refusal:
            stranger.read(key)
        refusal.value.close()
    assert stranger.metric("read_bytes_total") == 0


def test_an_overwrite_in_mid_read_never_mixes_versions(start, valkey, put, bucket):
    [(key, old)] = put(1, 32 * MIB).items()
    new = random.Random(0).randbytes(len(old))
    reader, other = (
        start(valkey.url, "--stat-ttl=0s", "--cache-memory=4MiB").wait_until_up() for _ in range(2)
    )
    with closing(HTTPConnection(reader.endpoint, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", f"/data/{key}")
        reply = connection.getresponse()
        got = reply.read(MIB)
        bucket.put(key, new)
        # Now the tier has the new version of the blocks that the reader has yet to ask for.
        other.check({key: new})
        with pytest.raises(IncompleteRead) as cut:
            reply.read()
    is_all_old = old.startswith(got + cut.value.partial)
    assert is_all_old
    reader.check({key: new})
    assert reader.metric("read_bytes_total", "shared") > 0


def test_a_server_that_is_down_at_the_start_is_used_once_it_is_up(start, valkey, put):
    valkey.kill()
    first, second = start(valkey.url), start(valkey.url)
    first.check(put(2, MIB))
    assert (first.metric("cache_shared_up"), bool(first.error())) == (0, True)
    valkey.start()
    assert_shared(first, second, [valkey], put(2, MIB))
    assert (first.metric("cache_shared_up"), first.tier()["error"]) == (1, None)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_a_server_that_fails_in_mid_read_costs_only_time(start, valkey, put, fault):
    files = put(1, 8 * MIB)
    first = start(valkey.url)
    fill(first, [valkey], files)
    with run_relay(valkey.port) as link, ThreadPoolExecutor() as pool:
        second = start(f"redis://{link.address}").wait_until_up()
        link.hold_after(2 * MIB)
        reading = pool.submit(second.check, files)
        eventually(link.is_holding, "a part of the file")
        valkey.process.send_signal(fault)
        link.release()
        reading.result()
        assert second.metric("read_bytes_total", "shared") > 0
        second.check(put(4, MIB))
        assert second.error()
        if fault == signal.SIGSTOP:
            valkey.process.send_signal(signal.SIGCONT)
        else:
            valkey.kill()
            valkey.start()
        assert_shared(second, start(valkey.url), [valkey], put(2, MIB))


def test_a_full_server_still_gives_what_it_has(start, valkey, put):
    kept, left_out = put(2, MIB), put(4, MIB)
    first, second = start(valkey.url), start(valkey.url)
    fill(first, [valkey], kept)
    valkey.call("CONFIG", "SET", "maxmemory", 2 * MIB, "maxmemory-policy", "noeviction")
    first.check(left_out)
    second.wait_until_up().check(left_out | kept)
    assert second.downloaded() == beside_proofs(size_of(left_out))

    valkey.call("CONFIG", "SET", "maxmemory", 256 * MIB)
    eventually(lambda: first.tier()["capacity_bytes"] == 256 * MIB, "the new limit")
    assert_shared(first, second, [valkey], put(2, MIB))


def test_a_cluster_that_loses_a_member_costs_only_time(start, cluster, put):
    wait_until_whole(cluster)
    url, files = "redis://" + ",".join(member.address for member in cluster), put(2, 3 * MIB)
    first, second = start(url), start(url).wait_until_up()
    fill(first, cluster, files)
    cluster[0].kill()
    try:
        second.check(files)
        assert second.downloaded() >= BLOCK
        late = start(url)
        late.check(files)
    finally:
        cluster[0].start()
    wait_until_whole(cluster)
    assert_shared(second, late, cluster, put(2, 3 * MIB))


def test_a_dead_node_cannot_hold_a_lease(start, valkey, put, origin):
    files = put(1, 4 * MIB)
    holder, waiter = start(valkey.url).wait_until_up(), start(valkey.url).wait_until_up()
    origin.hold_after(BLOCK / 2)
    with ThreadPoolExecutor() as pool:
        doomed = pool.submit(holder.check, files)
        eventually(lambda: origin.is_holding() and valkey.leases(), "a download under a lease")
        holder.running.process.kill()
        assert doomed.exception()
    origin.release()
    waiter.check(files)
    assert waiter.metric("cache_shared_lease_waits_total", "expired") > 0
    eventually(lambda: not valkey.leases(), "the end of all leases")


def flip_a_byte(server, key, _):
    front = bytearray(server.call("HGET", key, "front"))
    front[len(front) // 2] ^= 1
    server.call("HSET", key, "front", bytes(front))


def truncate(server, key, _):
    server.call("HSET", key, "back", server.call("HGET", key, "back")[:-1])


def lengthen(server, key, _):
    server.call("HSET", key, "back", bytes(MIB))


def drop_a_field(server, key, _):
    server.call("HDEL", key, "front")


def empty(server, key, _):
    server.call("HSET", key, "front", b"", "back", b"")


def put_another_block(server, key, other):
    server.call("COPY", other, key, "REPLACE")


def raise_the_format(server, key, _):
    front = server.call("HGET", key, "front")
    assert front.startswith(b"WEIR\1\0\0\0")
    server.call("HSET", key, "front", b"WEIR\2" + front[5:])


def put_a_list(server, key, _):
    server.call("DEL", key)
    server.call("RPUSH", key, "item")


@pytest.mark.parametrize(
    "damage",
    [flip_a_byte, truncate, lengthen, drop_a_field, empty, put_another_block, raise_the_format, put_a_list],
)
def test_a_damaged_entry_is_downloaded_again_and_mended(start, valkey, put, damage):
    files = put(2, 4 * BLOCK)
    fill(start(valkey.url), [valkey], files)
    key, other, *_ = valkey.blocks()
    sound = valkey.call("HMGET", key, "front", "back")
    damage(valkey, key, other)

    second = start(valkey.url).wait_until_up()
    second.check(files)
    assert (second.downloaded(), second.tier()["up"]) == (beside_proofs(BLOCK), True)
    assert second.metric("cache_corrupt_blocks_total") == 1
    assert second.metric("cache_missed_bytes_total", "damaged") == BLOCK
    eventually(lambda: valkey.call("TYPE", key) == b"hash", "the entry to be written again")
    assert valkey.call("HMGET", key, "front", "back") == sound


def test_the_cache_page_shows_the_tier_and_its_failure(start, valkey, put, chromium):
    valkey.call("CONFIG", "SET", "maxmemory", 64 * MIB)
    second = start(valkey.url)
    assert_shared(start(valkey.url), second, [valkey], put(2, MIB))
    with open_page(chromium, f"http://{second.running.address}/#cache") as page:
        tiers, shared = (
            page.get_by_role("region", name=name, exact=True) for name in ["Tiers", "Shared tier"]
        )

        def shows(where, text):
            expect(where).to_contain_text(text, timeout=PATIENCE_SECONDS * 1000)

        shows(page.get_by_role("region", name="Hit ratio", exact=True), "100%")
        shows(tiers, "of 64 MiB")
        shows(shared, valkey.address)
        shows(shared, "2 MiB (100%")
        valkey.call("CONFIG", "SET", "maxmemory", 0)
        shows(tiers, "with no limit")
        valkey.kill()
        second.check(put(1, MIB))
        shows(shared.get_by_role("status"), "Down")
        shows(shared, second.error()[:12])
        valkey.start()
        shows(shared.get_by_role("status"), "Up")


def test_warming_needs_no_disk_and_says_what_the_server_lacks(weir, bucket, origin, start, put, valkey):
    files = put(8, 4 * BLOCK + 1)
    own = Weir(weir.folder, weir.env | {"AWS_ENDPOINT_URL": f"http://{origin.address}"})
    warm = ["warm", bucket.url(), f"--block-size={BLOCK}", "--shared-cache", valkey.url]
    assert b"Files in the cache: 8, " in own.output(*warm)
    node = start(valkey.url).wait_until_up()
    node.check(files)
    assert node.downloaded() == beside_proofs(0)

    # Or it would do the warming, by what its last heartbeat had told it.
    own.output("stop")
    assert "is a local file" in own.failure("warm", __file__, "--shared-cache", valkey.url)
    valkey.call("FLUSHALL")
    valkey.call("CONFIG", "SET", "maxmemory", "6mb")
    assert "does not fit in the shared cache" in own.failure(*warm)
    valkey.kill()
    assert "cannot use the shared cache" in own.failure(*warm, "--log=off")


def test_a_server_may_ask_for_a_client_certificate(start, put, tmp_path):
    (ca, options), port = certify(tmp_path / "ours"), free_port()
    options += ["--tls-auth-clients", "yes", "--tls-ca-cert-file", ca]
    shown = [
        "--shared-cache-cert",
        ca.with_name("server.pem"),
        "--shared-cache-key",
        ca.with_name("server.key"),
    ]
    with run_valkey(tmp_path, "--tls-port", port, *options) as server:
        url, files = f"rediss://127.0.0.1:{port}", put(2, MIB)
        assert_shared(*(start(url, "--shared-cache-ca", ca, *shown) for _ in range(2)), [server], files)
        stranger = start(url, "--shared-cache-ca", ca)
        stranger.check(files)
        assert stranger.downloaded() == size_of(files)
