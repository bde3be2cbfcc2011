"""The files in deploy/, against promtool and a Prometheus that scrapes a running `weir`."""

import json
import re
import subprocess

from processes import eventually, fetch, find, free_address
from product import ROOT
from servers import run_prometheus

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
    bare = re.sub(r"\{.*?\}|\[.*?\]|(\w+ )?\b(by|without) \(.*?\)|\w+\(", " ", query)
    return set(re.findall(r"[a-zA-Z_][\w:]*", bare))


def labels_in(query):
    groupings = " ".join(re.findall(r"(?:by|without) \((.*?)\)", query))
    return {*re.findall(r"\w+", groupings), *re.findall(r'(\w+)[=!]~?=?"', query)}


def test_every_query_runs_and_names_only_what_we_export(weir, bucket, tmp_path):
    bucket.put("a", b"hello")
    board = json.loads((DEPLOY / "grafana.json").read_text())
    panels = [target["expr"] for panel in board["panels"] for target in panel["targets"]]
    panels = [query.replace("$instance", ".*").replace("$__rate_interval", "1m") for query in panels]
    endpoint = free_address()
    serve = ["serve", f"data={bucket.url()}", "--s3-listen", endpoint, "--cache-dir", tmp_path / "cache"]
    with (
        weir.start(*serve) as running,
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
        assert prometheus.api("alerts")["alerts"] == []
        known = documented() | {rule["name"]: {"instance"} for rule in rules if rule["type"] == "recording"}
        for query in panels + [rule["query"] for rule in rules]:
            metrics = metrics_in(query)
            assert metrics, query
            assert metrics <= known.keys(), query
            assert labels_in(query) <= {label for metric in metrics for label in known[metric]}, query
            prometheus.query(query)

        # `serve` runs no op and reads no dataset.
        for query in panels:
            if not re.search("weir_op_|weir_input_", query):
                eventually(lambda query=query: prometheus.query(query), query)
        chooser = re.fullmatch(r"label_values\((\w+), (\w+)\)", board["templating"]["list"][1]["query"])
        assert prometheus.api(f"label/{chooser[2]}/values", **{"match[]": chooser[1]}) == [running.address]
