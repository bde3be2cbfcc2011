"""`--config`, and TLS."""

import json
import shutil
import ssl
from contextlib import contextmanager, suppress
from http.client import HTTPSConnection
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request

import pytest

import tensorweir
from mocks import ranged, run_mock
from processes import eventually, fetch, free_address
from servers import ACCESS_KEY, SECRET_KEY, Bucket, run_minio
from valkey_servers import certify


@contextmanager
def started(weir, *args):
    try:
        weir.output("start", *args)
        yield
    finally:
        weir.output("stop")


def test_one_node_serves_two_providers(weir, bucket, tmp_path):
    for name in ["mnt", "second", ".aws"]:
        (tmp_path / name).mkdir()
    for key in ["set/a", "live/a", "slow/a"]:
        bucket.put(key, b"old")
    weir.output("lock", bucket.url("set"), "-o", tmp_path / "data.lock")
    keys = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}"
    (tmp_path / ".aws/credentials").write_text(f"[lab]\n{keys}\n")
    address, config = free_address(), tmp_path / "weir.toml"
    with run_minio(tmp_path / "second") as second:
        runs = Bucket(second, "runs")
        text = f"""
            s3-listen = "{address}"
            Stat_TTL = "0s"
            [sources.data]
            url = "{bucket.url("set")}"
            lock = "data.lock"
            mount = "mnt"
            [sources.live]
            url = "{bucket.url("live")}"
            [sources.slow]
            url = "{bucket.url("slow")}"
            stat-ttl = "1h"
            [sources.runs]
            url = "s3://runs"
            endpoint = "{second}"
            profile = "lab"
            allow-writes = true
        """
        config.write_text("\ufeff" + text.replace("\n", "\r\n"))
        with started(weir, "--config", config, "--listen=127.0.0.1:0"):
            before = [fetch(f"http://{address}/{name}/a") for name in ["data", "live", "slow"]]
            for key in ["set/a", "set/b", "live/a", "slow/a"]:
                bucket.put(key, b"new")
            after = [fetch(f"http://{address}/{name}/a") for name in ["data", "live", "slow"]]
            assert (before, after) == ([b"old"] * 3, [b"old", b"new", b"old"])
            assert [path.name for path in (tmp_path / "mnt").iterdir()] == ["a"]

            fetch(Request(f"http://{address}/runs/log", b"step 1", method="PUT"))
            with pytest.raises(HTTPError, match="403"):
                fetch(Request(f"http://{address}/live/a", b"x", method="PUT"))
        assert runs.client.get_object(Bucket="runs", Key="log")["Body"].read() == b"step 1"
        # The profile ranks above keys in variables, and holds in every command.
        assert (
            weir.output("cat", "s3://runs/log", WEIR_CONFIG=str(config), AWS_ACCESS_KEY_ID="x") == b"step 1"
        )


def test_a_flag_beats_a_variable_which_beats_the_file(weir, tmp_path):
    (tmp_path / "a").write_text("abcdef")
    (config := tmp_path / "weir.toml").write_text("length = 1\njobs = 2\n")
    cat = ["cat", tmp_path / "a", "--config", config]
    outputs = [
        weir.output(*cat),
        weir.output(*cat, WEIR_LENGTH="2"),
        weir.output(*cat, "--length=3", WEIR_LENGTH="2"),
    ]
    assert outputs == [b"a", b"ab", b"abc"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('\ncache-memroy = "1g"', "line 2: unknown key `cache-memroy`; did you mean `cache-memory`?"),
        (
            '[sources.a]\nurl = "s3://a"\nendpiont = "x"',
            "line 3: unknown key `endpiont`; did you mean `endpoint`?",
        ),
        ('stat-ttl = "soon"', "line 1: `stat-ttl`"),
        ('anonymous = "no"', "true or false"),
        ("[sources.a]\nanonymous = true", "needs a `url`"),
        ("\n\ncache-memory = 8GiB", "line 3"),
        ('sources.a = { url = "gs://a", profile = "x" }', "`profile` means nothing for a gs:// source"),
        ('sources.a = { url = "https://a", headers.a = "${UNSET}" }', "UNSET is not set"),
    ],
)
def test_a_mistake_is_named(weir, tmp_path, text, message):
    (config := tmp_path / "weir.toml").write_text(text)
    done = weir.run("ls", tmp_path, "--config", config)
    assert (done.returncode, done.stdout) == (2, b"")
    assert message in done.stderr.decode()


@pytest.mark.parametrize("url", ["s3://no-such-bucket", "no/such/folder"])
def test_a_missing_source_is_said_at_the_start(weir, tmp_path, url):
    (config := tmp_path / "weir.toml").write_text(f'sources.data.url = "{url}"')
    message = weir.failure("serve", "--config", config, "--s3-listen=127.0.0.1:0", "--listen=127.0.0.1:0")
    assert url in message


def test_a_source_may_be_virtual_hosted_and_paid_for(weir, tmp_path):
    """The mock is the proxy, so that the host's name need not resolve."""
    with run_mock(lambda asked: ranged(asked, b"bytes", {"ETag": '"1"'})) as (proxy, requests):
        settings = 'endpoint = "http://store.test", addressing-style = "virtual", requester-pays = true'
        (config := tmp_path / "weir.toml").write_text(f'sources.a = {{ url = "s3://data", {settings} }}')
        assert weir.output("cat", "s3://data/a", "--config", config, HTTP_PROXY=proxy) == b"bytes"
    assert requests[0].path == "http://data.store.test/a"
    assert requests[0].headers["x-amz-request-payer"] == "requester"
    assert "x-amz-request-payer" in requests[0].headers["Authorization"]


def test_every_listener_speaks_tls_and_follows_its_files(weir, node, bucket, tmp_path):
    bucket.put("a", b"bytes")
    (old, _), (new, _) = certify(tmp_path / "old"), certify(tmp_path / "new")
    endpoint, dashboard = free_address(), free_address()
    cert, key = (Path(shutil.copy(old.with_name(name), tmp_path)) for name in ["server.pem", "server.key"])

    def get(ca, address, path):
        context = ssl.create_default_context(cafile=ca)
        context.verify_flags = ssl.VERIFY_DEFAULT
        with suppress(ssl.SSLCertVerificationError):
            connection = HTTPSConnection(address, context=context)
            connection.request("GET", path)
            return connection.getresponse().read()

    flags = [f"data={bucket.url()}", "--s3-listen", endpoint, "--listen", dashboard, "--tls-cert", cert]
    assert b"is not the key" in weir.run("serve", *flags, "--tls-key", new.with_name("server.key")).stderr
    with started(weir, *flags, "--tls-key", key):
        assert (get(old, endpoint, "/data/a"), get(old, dashboard, "/healthz")) == (b"bytes", b"ok\n")
        with pytest.raises(Exception, match=r"Remote end|reset|\\x15|\x15"):
            fetch(f"http://{endpoint}/data/a")
        list(tensorweir.watch(range(3), name="secure", address=f"https://{dashboard}"))
        eventually(
            lambda: "secure" in json.dumps(json.loads(weir.output("status", "--json"))["jobs"]), "the steps"
        )
        assert weir.output("status", f"https://{dashboard}", SSL_CERT_FILE=str(old))

        for name in ["server.pem", "server.key"]:
            shutil.copy(new.with_name(name), tmp_path)
        eventually(
            lambda: get(new, endpoint, "/data/a") and get(new, dashboard, "/healthz"), "the new certificate"
        )
