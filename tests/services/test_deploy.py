"""The files in deploy/, against promtool, a Prometheus that scrapes `weir`, and `weir` itself."""

import json
import re
import shlex
import subprocess
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import Request

import boto3
import pytest
import yaml
from botocore.config import Config

from processes import PATIENCE_SECONDS, eventually, fetch, find, free_address, serve
from product import BINARY, ROOT
from servers import REGION, run_prometheus
from valkey_servers import run_valkey

DEPLOY = ROOT / "deploy"


def test_promtool_accepts_the_configuration_and_the_rules_pass_their_cases():
    subprocess.run([find("promtool"), "check", "config", DEPLOY / "prometheus.yml"], check=True)
    subprocess.run([find("promtool"), "test", "rules", DEPLOY / "rules.test.yml"], check=True)


def documented():
    """The labels of each series name in docs/metrics.md, which a test of the CLI keeps true."""
    labels = {}
    page = (ROOT / "docs/metrics.md").read_text()
    for name, kind, cell in re.findall(r"^\| `(\w+)` \| (\w+) \|(.*?)\|", page, re.MULTILINE):
        for suffix in ["_bucket", "_sum", "_count"] if kind == "histogram" else [""]:
            labels[name + suffix] = {"instance", "le", *re.findall(r"\w+", cell)}
    return labels


def metrics_in(query):
    """What is left of a query without its labels, ranges, functions and numbers."""
    bare = re.sub(r"\{.*?\}|\[.*?\]|(\w+ )?\b(by|on|without) \(.*?\)|\w+\(", " ", query)
    return set(re.findall(r"[a-zA-Z_][\w:]*", bare))


def labels_in(query):
    groupings = " ".join(re.findall(r"(?:by|without) \((.*?)\)", query))
    return {*re.findall(r"\w+", groupings), *re.findall(r'(\w+)[=!]~?=?"', query)}


def test_every_query_runs_and_names_only_what_we_export(weir, bucket, tmp_path):
    bucket.put("a", b"hello")
    board = json.loads((DEPLOY / "grafana.json").read_text())
    panels = [target["expr"] for panel in board["panels"] for target in panel.get("targets", [])]
    panels = [query.replace("$instance", ".*").replace("$__rate_interval", "1m") for query in panels]
    endpoint = free_address()
    command = ["serve", f"data={bucket.url()}", "--s3-listen", endpoint, "--cache-dir", tmp_path / "cache"]
    with (
        run_valkey(tmp_path) as valkey,
        weir.start(*command, "--shared-cache", valkey.url) as running,
        run_prometheus(tmp_path, running.address, rules=DEPLOY / "rules.yml") as prometheus,
    ):
        running.wait_for("S3 endpoint")

        def hit_ratio():
            assert fetch(f"http://{endpoint}/data/a") == b"hello"
            return prometheus.query("cache:weir_hit_bytes:ratio_rate5m")

        assert eventually(hit_ratio, "a recorded hit ratio") == [1]
        scrape = fetch(f"http://{running.address}/metrics")
        assert b"weir_cache_disk_up" in scrape
        subprocess.run([find("promtool"), "check", "metrics"], input=scrape, check=True)

        rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
        assert {rule["health"] for rule in rules} == {"ok"}
        eventually(lambda: prometheus.api("alerts")["alerts"] == [], "no alert")
        recorded = [rule["name"] for rule in rules if rule["type"] == "recording"]
        known = documented() | {name: {"instance", "job_name"} for name in [*recorded, "up"]}
        for query in panels + [rule["query"] for rule in rules]:
            metrics = metrics_in(query)
            assert metrics, query
            assert metrics <= known.keys(), query
            assert labels_in(query) <= {label for metric in metrics for label in known[metric]}, query
            prometheus.query(query)

        # `serve` runs no op, reads no dataset, serves no model and is sent no steps.
        for query in panels:
            if not re.search("weir_op_|weir_input_|weir_predict_|weir_rank_step", query):
                eventually(lambda query=query: prometheus.query(query), query)
        chooser = re.fullmatch(r"label_values\((\w+), (\w+)\)", board["templating"]["list"][1]["query"])
        assert prometheus.api(f"label/{chooser[2]}/values", **{"match[]": chooser[1]}) == [running.address]


# The examples run as they are written, but for their addresses, folders and bucket.
DATA = bytes(range(256)) * 12_000
SECRETS = {
    "weir": {"token": "a-token", "access-key": "an-access-key", "secret-key": "a-secret-key"},
    "weir-fleet": {"password": "a-password"},
}


@contextmanager
def example(weir, args, env, config, places):
    """Runs `weir` on loopback until SIGTERM, which must end it well. Yields the address of each port."""
    ports = {int(port): free_address() for port in re.findall(r"listen=[\d.]+:(\d+)", " ".join(args))}
    for old, new in (places | {"/etc/weir": weir.folder}).items():
        assert any(old in text for text in [*args, config]), old
        config = config.replace(f'"{old}', f'"{new}')
        args = [re.sub(f"(^|=){re.escape(old)}", rf"\g<1>{new}", arg) for arg in args]
    (weir.folder / "weir.toml").write_text(config)
    args = [re.sub(r"(?<=listen=)[\d.]+:(\d+)", lambda match: ports[int(match[1])], arg) for arg in args]
    dashboard = next(arg for arg in args if arg.startswith("--listen=")).removeprefix("--listen=")
    # A misspelt variable would be ignored.
    helps = b"".join(weir.output(command, "--help") for command in {args[0], "serve"})
    known = helps.decode() + (ROOT / "docs/cli.md").read_text()
    assert {name for name in env if name.startswith("WEIR_")} <= set(re.findall(r"WEIR_\w+", known))
    ready, log = f"http://{dashboard}/healthz", weir.folder / "example.log"
    assert env["WEIR_SOCKET"].endswith("/weir/node.sock")
    env = env | {"WEIR_SOCKET": str(weir.folder / "node.sock")}
    with serve([BINARY, *args], ready_url=ready, log=log, env=weir.env | env) as process:
        try:
            assert dashboard.encode() in weir.output("status", **env)
            yield ports
        finally:
            process.terminate()
            assert process.wait(PATIENCE_SECONDS) == 0, log.read_text()


def read_through(endpoint, access_key="unused", secret_key="unused"):
    keys = {"aws_access_key_id": access_key, "aws_secret_access_key": secret_key, "region_name": REGION}
    client = boto3.client("s3", endpoint_url=f"http://{endpoint}", config=Config(proxies={}), **keys)
    return client.get_object(Bucket="datasets", Key="a")["Body"].read()


def unit(name):
    """The arguments and variables that systemd would give to `weir`."""
    settings = re.compile(r"^(\w+)=(.*)$", re.MULTILINE)
    env = dict(settings.findall((DEPLOY / "systemd/weir.env").read_text()))
    service = settings.findall((DEPLOY / "systemd" / name).read_text())
    env |= dict(value.split("=") for key, value in service if key == "Environment")
    assert env.pop("TMPDIR").removeprefix("%C/") in dict(service)["CacheDirectory"].split()
    _, *args = shlex.split(dict(service)["ExecStart"])
    return args, env, (DEPLOY / "systemd/weir.toml").read_text()


def test_the_endpoints_unit_serves_the_bucket(weir, bucket, tmp_path):
    bucket.put("a", DATA)
    places = {"s3://datasets": bucket.url(), "%C": tmp_path}
    args, env, config = unit("weir-serve.service")
    # The unit has a user of its own, so it must not start without the key that admits the jobs.
    assert weir.run(args[0], bucket.url(), "--s3-listen=127.0.0.1:0", **env).returncode == 2
    with example(weir, args, env | {"WEIR_SECRET_KEY": "a-secret-key"}, config, places) as ports:
        assert read_through(ports[7421], env["WEIR_ACCESS_KEY"], "a-secret-key") == DATA
    assert list((tmp_path / "weir-serve").rglob("*.pack"))


def test_the_nodes_unit_serves_and_mounts_the_bucket(weir, bucket, tmp_path):
    bucket.put("a", DATA)
    (folder := tmp_path / "datasets").mkdir()
    args, env, config = unit("weir-node.service")
    places = {"s3://datasets": bucket.url(), "%C": tmp_path, "/mnt/datasets": folder}
    with example(
        weir, args, env | {"PATH": "/usr/bin:/bin", "WEIR_SECRET_KEY": "a-key"}, config, places
    ) as ports:
        assert read_through(ports[7421], env["WEIR_ACCESS_KEY"], "a-key") == DATA
        assert (folder / "a").read_bytes() == DATA
    assert not folder.is_mount()


def manifests(name):
    return {found["kind"]: found for found in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())}


def variables(container, sources):
    """What Kubernetes would set, given the keys of each secret and config map."""
    env = {}
    for variable in container["env"]:
        if "value" in variable:
            env[variable["name"]] = variable["value"]
            continue
        (reference,) = variable["valueFrom"].values()
        if reference["name"] in sources or not reference.get("optional"):
            env[variable["name"]] = sources[reference["name"]][reference["key"]]
    return env


@contextmanager
def pod(weir, name, bucket, cache, sources):
    """Runs the `weir` container of a manifest, and answers its probes."""
    spec = next(iter(manifests(name).values()))["spec"]["template"]["spec"]
    (container,) = (it for it in spec.get("initContainers", []) + spec["containers"] if it["name"] == "weir")
    (volume,) = (it for it in container["volumeMounts"] if it["name"] == "cache")
    config = manifests(name)["ConfigMap"]["data"]["weir.toml"]
    places = {"s3://datasets": bucket.url(), volume["mountPath"]: cache}
    with example(weir, container["args"], variables(container, sources), config, places) as ports:
        named = {port["name"]: ports[port["containerPort"]] for port in container["ports"]}
        for probe in (container[key]["httpGet"] for key in container if key.endswith("Probe")):
            fetch(f"http://{named[probe['port']]}{probe['path']}")
        yield ports


def read_as_a_job(ports):
    return read_through(ports[7421], SECRETS["weir"]["access-key"], SECRETS["weir"]["secret-key"])


@pytest.mark.parametrize(("name", "closed"), [("sidecar.yaml", [7420]), ("node.yaml", [7420, 7421])])
def test_a_pod_serves_the_bucket_and_guards_what_it_exposes(weir, bucket, tmp_path, name, closed):
    bucket.put("a", DATA)
    with pod(weir, name, bucket, tmp_path / "cache", {"weir": SECRETS["weir"]}) as ports:
        assert read_as_a_job(ports) == DATA
        for port in closed:
            with pytest.raises(HTTPError, match=r"401|403"):
                fetch(f"http://{ports[port]}/")
    assert list((tmp_path / "cache").rglob("*.pack"))


def test_a_job_runs_as_the_user_of_its_sidecar():
    spec = manifests("sidecar.yaml")["Job"]["spec"]["template"]["spec"]
    containers = spec["initContainers"] + spec["containers"]
    users = {(spec["securityContext"] | it.get("securityContext", {}))["runAsUser"] for it in containers}
    assert len(users) == 1


def test_the_fleets_valkey_spares_the_second_pod_its_download(weir, bucket, tmp_path):
    bucket.put("a", DATA)
    fleet = manifests("fleet.yaml")
    settings, service = fleet["ConfigMap"]["data"], fleet["Service"]
    assert settings["url"] == f"redis://{service['metadata']['name']}:{service['spec']['ports'][0]['port']}"
    (tmp_path / "auth.conf").write_text(f"requirepass {SECRETS['weir-fleet']['password']}\n")
    (tmp_path / "valkey.conf").write_text(settings["valkey.conf"].replace("/etc/valkey-auth", str(tmp_path)))
    host, port = free_address().split(":")
    sources = SECRETS | {"weir-fleet": SECRETS["weir-fleet"] | {"url": f"redis://{host}:{port}"}}
    log = tmp_path / "valkey.log"
    command = [
        find("valkey-server"),
        tmp_path / "valkey.conf",
        "--bind",
        host,
        "--port",
        port,
        "--logfile",
        log,
    ]
    with subprocess.Popen(command, cwd=tmp_path) as valkey:
        try:
            eventually(lambda: log.exists() and "Ready to accept" in log.read_text(), "Valkey")
            with pod(weir, "node.yaml", bucket, tmp_path / "first", sources) as ports:
                assert read_as_a_job(ports) == DATA
            with pod(weir, "sidecar.yaml", bucket, tmp_path / "second", sources) as ports:
                assert read_as_a_job(ports) == DATA
                token = {"Authorization": f"Bearer {SECRETS['weir']['token']}"}
                scrape = fetch(Request(f"http://{ports[7420]}/metrics", headers=token)).decode()
        finally:
            valkey.kill()
    (shared,) = re.findall(r'^weir_read_bytes_total\{.*source="shared".*\} (\S+)$', scrape, re.MULTILINE)
    assert float(shared) == len(DATA)
