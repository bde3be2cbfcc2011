"""Each scheme on a real server, with credentials from where that cloud's own tools keep them."""

import json
import os
import re
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest

from product import ROOT, Weir
from servers import ACCESS_KEY, AZURE_ACCOUNT, AZURE_KEY, SECRET_KEY, azure_sas
from valkey_servers import certify

AWS_VARIABLES = ["AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"]

# The same text as editors save it.
SPELLINGS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "all": lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").rstrip(),
}


@pytest.fixture(scope="session")
def suite():
    """The filesystem's test binary. This is the build that scripts/check has made, so cargo only names it."""
    if "WEIR_SUITE" in os.environ:
        return os.environ["WEIR_SUITE"]
    command = ["cargo", "build", "--workspace", "--all-targets", "--locked", "--message-format=json"]
    built = map(json.loads, subprocess.check_output(command, cwd=ROOT).splitlines())
    return next(item["executable"] for item in built if item.get("target", {}).get("name") == "filesystem")


def run_suite(suite, test, env):
    command = [suite, "--ignored", "--exact", f"suite::{test}"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert "1 passed" in done.stdout, done.stdout + done.stderr


@pytest.fixture
def keyless(weir):
    return Weir(weir.folder, {name: value for name, value in weir.env.items() if name not in AWS_VARIABLES})


@pytest.fixture
def silent():
    """An address that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_the_suite_passes_on_minio(suite, weir, bucket):
    run_suite(suite, "real_server", weir.env | {"SUITE_URL": bucket.url()})


def test_the_suite_passes_on_azurite(suite, weir, container):
    env = {"SUITE_URL": container.url(), "AZURE_STORAGE_CONNECTION_STRING": container.connection_string}
    run_suite(suite, "real_server", weir.env | env)


def test_the_suite_reads_through_the_gcs_back_end(suite, weir, minio, bucket):
    bucket.publish()
    env = {"SUITE_URL": bucket.url(), "SUITE_READ_URL": f"gs://{bucket.name}/"}
    env["STORAGE_EMULATOR_HOST"] = minio.removeprefix("http://")
    run_suite(suite, "real_server_under_another_url", weir.env | env)


def test_odd_s3_keys_hide_nothing(weir, bucket):
    keys = ["a b", "a+b", "a%20b", "a#b", "a?b", "a\\b", "[a]", "<a>&", "~*'=;", "end ", "d +/données-数据"]
    urls = [bucket.put(key, key.encode()) for key in keys]
    assert weir.output("ls", "-r", bucket.url()).decode().splitlines() == sorted(urls)
    assert weir.output("ls", bucket.url("d +/")).decode().splitlines() == urls[-1:]
    assert [weir.output("cat", url).decode() for url in urls] == keys


def test_odd_azure_keys_hide_nothing(weir, container):
    keys = ["a", "a b", "a+b", "a%20b", "a//b", "a/b", "a#b", "a?b", "[a]", "<a>&", "données-数据"]
    urls = [container.put(key, key.encode()) for key in keys]
    container.put("a/", b"")
    env = {"AZURE_STORAGE_CONNECTION_STRING": container.connection_string}
    assert weir.output("ls", "-r", container.url(), **env).decode().splitlines() == sorted(urls)
    assert [weir.output("cat", url, **env).decode() for url in urls] == keys
    assert weir.run("cat", container.url("a/"), **env).stdout == b""


def test_azure_credentials_come_from_the_clis_variables(weir, container):
    url = container.put("a", b"bytes")
    account = {"AZURE_STORAGE_ACCOUNT": AZURE_ACCOUNT, "AZURE_STORAGE_SERVICE_ENDPOINT": container.endpoint}
    shared = f"BlobEndpoint={container.endpoint};SharedAccessSignature={azure_sas()}"
    for env in [
        account | {"AZURE_STORAGE_KEY": AZURE_KEY},
        account | {"AZURE_STORAGE_SAS_TOKEN": f"?{azure_sas()}"},
        {"AZURE_STORAGE_CONNECTION_STRING": shared},
    ]:
        assert weir.output("cat", url, **env) == b"bytes"
    for name, wrong in [("AZURE_STORAGE_KEY", "hush"), ("AZURE_STORAGE_SAS_TOKEN", f"{azure_sas()}hush")]:
        message = weir.failure("cat", url, **account, **{name: wrong})
        assert "denied" in message
        assert "hush" not in message


@pytest.mark.parametrize(
    "endpoint", ["endpoint_url = {}", "services = s\n[services s]\ns3 =\n  endpoint_url = {}"]
)
@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS.keys())
def test_an_aws_profile_gives_keys_and_the_endpoint(keyless, minio, bucket, silent, endpoint, spell):
    folder = keyless.folder / ".aws"
    folder.mkdir()
    (folder / "config").write_text(spell(f"[profile lab]\nregion = eu-west-1\n{endpoint.format(minio)}\n"))
    keys = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}"
    (folder / "credentials").write_text(spell(f"[lab]\n{keys}\n"))
    # Were the endpoint missed, the proxy would keep the request from AWS.
    env = {"AWS_PROFILE": "lab", "HTTPS_PROXY": f"http://{silent}"}
    assert keyless.output("cat", bucket.put("a", b"bytes"), **env) == b"bytes"


def test_aws_files_may_be_elsewhere_but_not_in_utf_16(keyless, minio, bucket, silent):
    path, url = keyless.folder / "keys", bucket.put("a", b"bytes")
    text = f"[default]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    env = {"AWS_SHARED_CREDENTIALS_FILE": "~/keys", "AWS_ENDPOINT_URL": minio}
    path.write_text(f"# Zoë\n{text}", encoding="latin-1")
    assert keyless.output("cat", url, **env) == b"bytes"
    path.write_text(text, encoding="utf-16")
    assert "profile is not valid" in keyless.failure("cat", url, **env)


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b"HTTP/1.0 206 X\r\nContent-Length: 5\r\nContent-Range: bytes 0-4/5\r\n")
        self.wfile.write(b'ETag: "1"\r\n\r\n' + (b"hello" if self.command == "GET" else b""))

    do_HEAD = do_GET


def test_s3_trusts_the_aws_ca_bundle_and_no_other(weir):
    (ca, _), (other, _) = certify(weir.folder / "ours"), certify(weir.folder / "other")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ca.with_name("server.pem"), ca.with_name("server.key"))
    with HTTPServer(("127.0.0.1", 0), Hello) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bundle = weir.folder / "bundle.pem"
        env = {"AWS_ENDPOINT_URL": f"https://127.0.0.1:{server.server_port}", "AWS_CA_BUNDLE": str(bundle)}
        assert "bundle.pem" in weir.failure("cat", "s3://b/a", **env)
        bundle.write_text("not a certificate")
        assert "PEM" in weir.failure("cat", "s3://b/a", **env)
        bundle.write_text(other.read_text())
        assert "certificate" in weir.failure("cat", "s3://b/a", **env)
        for name, spell in SPELLINGS.items():
            bundle.write_text(spell(other.read_text()) + "\n" + spell(ca.read_text()))
            assert weir.output("cat", "s3://b/a", **env) == b"hello", name
        (weir.folder / "config").write_text("[default]\nca_bundle = ~/bundle.pem\n")
        env |= {"AWS_CA_BUNDLE": "", "AWS_CONFIG_FILE": "~/config"}
        assert weir.output("cat", "s3://b/a", **env) == b"hello"
        server.shutdown()


@pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
def test_missing_credentials_suggest_anonymous_access(keyless, silent, scheme):
    env = {"AWS_ENDPOINT_URL": f"http://{silent}", "AZURE_STORAGE_SERVICE_ENDPOINT": f"http://{silent}"}
    message = keyless.failure(
        "cat", f"{scheme}://bucket/a", HTTPS_PROXY=f"http://{silent}", PATH="/none", **env
    )
    assert "credentials" in message
    assert "--anonymous" in message


def test_a_silent_metadata_server_is_given_up(keyless, silent):
    env = {"NO_GCE_CHECK": "false", "GCE_METADATA_HOST": silent, "GCE_METADATA_IP": silent}
    message = keyless.failure("cat", "gs://bucket/a", HTTPS_PROXY=f"http://{silent}", **env)
    assert "the metadata server" in message
    assert "--anonymous" in message


def test_a_bad_gcloud_file_is_named_but_not_quoted(keyless, silent):
    path = keyless.folder / ".config/gcloud/application_default_credentials.json"
    path.parent.mkdir(parents=True)
    path.write_text('{"type": "hush"}')
    message = keyless.failure("cat", "gs://bucket/a", HTTPS_PROXY=f"http://{silent}")
    assert "credentials file" in message
    assert "hush" not in message


def test_a_presigned_url_is_read_and_its_signature_never_shown(weir, bucket, shards):
    def presign(key):
        return bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": key})

    assert weir.output("cat", presign(f"digits/{shards[0].name}")) == shards[0].read_bytes()
    bucket.put("broken", b"these bytes are not a record")
    for command, key in [("cat", "missing"), ("records", "broken"), ("scan", "broken")]:
        url = presign(key)
        signature = next(pair for pair in urlsplit(url).query.split("&") if "Signature=" in pair)
        message = weir.failure(command, url)
        assert key in message
        assert signature not in message


def test_each_request_has_a_span_without_secrets(weir, bucket):
    url = bucket.put("a", b"bytes")
    signed = bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "a"})
    log = "".join(weir.run("--log=debug", "cat", each).stderr.decode() for each in [url, signed])
    for shown in [re.escape(url), r"http://\S+/a\?\S+=\*\*\*"]:
        fields = rf"operation=get url={shown} range=0\.\.\d+ attempt=1"
        assert re.search(rf"origin\{{{fields}\}}.* outcome=ok", log), log
    assert next(pair for pair in signed.split("&") if "Signature=" in pair) not in log


def test_tensorflows_variables_rank_below_our_own(weir, bucket, shards):
    def second_epoch(**env):
        epochs = weir.output("scan", bucket.url(f"digits/{shards[0].name}"), "--epochs=2", "--json", **env)
        return json.loads(epochs.splitlines()[1])["origin_bytes"]

    assert second_epoch(GCS_READ_CACHE_MAX_SIZE_MB="0") >= shards[0].stat().st_size
    assert second_epoch(GCS_READ_CACHE_MAX_SIZE_MB="0", WEIR_CACHE_MEMORY="64MiB") == 0
    assert "GCS_STAT_CACHE_MAX_AGE" in weir.failure("ls", bucket.url(), GCS_STAT_CACHE_MAX_AGE="soon")


def test_the_azure_clis_token_is_found(weir, container):
    token = {"accessToken": "hush", "expiresOn": "2099-01-01 00:00:00.000000", "tokenType": "Bearer"}
    program = weir.folder / "az"
    program.write_text(f"#!/bin/sh\necho '{json.dumps(token)}'\n")
    program.chmod(0o755)
    env = {"AZURE_STORAGE_SERVICE_ENDPOINT": container.endpoint, "PATH": str(weir.folder)}
    # Azurite refuses the token. Without one, there would have been no request for it to refuse.
    message = weir.failure("cat", container.put("a", b"x"), **env)
    assert "HTTP 403" in message
    assert "hush" not in message
