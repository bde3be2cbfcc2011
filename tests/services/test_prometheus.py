"""A real Prometheus scrapes a running `weir`, and a program that has every kind of metric."""

import gzip
import json
import signal
import subprocess
from urllib.request import Request

import pytest
from prometheus_client import parser as text_parser
from prometheus_client.openmetrics import parser as openmetrics_parser

from processes import eventually, fetch, find, free_address, serve
from product import BINARY
from servers import run_prometheus

AWKWARD = ["plain", 'a "quote"', "back\\slash\\n\\", "two\nlines", "é雪🦀\t\r", '"} 1\nup{a="', " {#,=} "]
PROTOBUF = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"


@pytest.fixture
def every_kind(tmp_path):
    """The address of monitoring/examples/every_kind.rs, with a series for each awkward label value."""
    address = free_address()
    command = [BINARY.parent / "examples/every_kind", address, *AWKWARD]
    with serve(command, ready_url=f"http://{address}/metrics", log=tmp_path / "example.log"):
        yield address


def written(task, number):
    """What the example writes for its `number`th label value: name, further labels and value."""
    yield "example_runs_total", {}, number
    yield "example_balance", {}, -number
    yield "example_progress", {}, number / 8
    yield "example_odd", {}, number % 2
    yield "example_state", {"value": task}, 1
    yield "example_square", {}, number**2
    yield "example_adopted_total", {}, number
    for name in ["example_size", "example_delay"]:
        yield f"{name}_count", {}, number
        yield f"{name}_sum", {}, sum(range(number + 1))
    for limit in [2, 4, float("inf")]:
        yield "example_size_bucket", {"le": limit}, min(number, limit)
    yield "example_delay", {"quantile": 0.5}, number // 2 + 1
    yield "example_delay", {"quantile": 1}, number


@pytest.mark.parametrize("protobuf", [False, True], ids=["openmetrics", "protobuf"])
def test_queries_return_what_was_written_to_every_kind(every_kind, tmp_path, protobuf):
    with run_prometheus(tmp_path, every_kind, protobuf=protobuf) as prometheus:
        assert eventually(lambda: prometheus.query("up"), "a scrape") == [1]
        result = prometheus.api("query", query='{__name__=~"example_.*"}')["result"]
        # Prometheus adds a fraction to the limits that it reads from protobuf, which shows the format used.
        assert bool(prometheus.query('example_size_bucket{le="2.0"}')) == protobuf

    def key(labels):
        return frozenset((k, float(v) if k in ("le", "quantile") else v) for k, v in labels.items())

    target = {"job": "weir", "instance": every_kind}
    assert {key(series["metric"]): float(series["value"][1]) for series in result} == {
        key({"__name__": name, "task": task} | target | labels): value
        for number, task in enumerate(AWKWARD, 1)
        for name, labels, value in written(task, number)
    }


def test_both_text_formats_hold_the_same_series(every_kind):
    def read(accept, parser):
        text = fetch(Request(f"http://{every_kind}/metrics", headers={"Accept": accept})).decode()
        samples = (
            sample for family in parser.text_string_to_metric_families(text) for sample in family.samples
        )
        return [sample[:3] for sample in samples if not sample.name.startswith("process_")]

    assert read("application/openmetrics-text", openmetrics_parser) == read("text/plain", text_parser) != []


@pytest.mark.parametrize("protobuf", [False, True], ids=["openmetrics", "protobuf"])
def test_prometheus_stores_exemplars_and_native_buckets(every_kind, tmp_path, protobuf):
    with run_prometheus(tmp_path, every_kind, protobuf=protobuf) as prometheus:
        assert eventually(lambda: prometheus.query("up"), "a scrape") == [1]
        if protobuf:
            # The example's samples are 0, 0.1 and so on to 9.9, and its one classic limit is 2.
            ((_, histogram),) = (
                s["histogram"] for s in prometheus.api("query", query="native_seconds")["result"]
            )
            for _, low, high, count in histogram["buckets"]:
                assert int(count) == sum(float(low) < tenths / 10 <= float(high) for tenths in range(100))
            assert (histogram["count"], float(histogram["sum"])) == ("100", pytest.approx(495))
            assert prometheus.query("histogram_quantile(0.9, native_seconds)") == [
                pytest.approx(8.9, rel=0.02)
            ]
        found = prometheus.api("query_exemplars", query='{__name__=~"native_seconds.*"}')
    exemplars = {e["value"]: e["labels"] for series in found for e in series["exemplars"]}
    # Of a native histogram, Prometheus 2.42 keeps only the first bucket's.
    expected = {"2": 20} if protobuf else {"2": 20, "9.9": 99}
    assert exemplars == {
        value: {"trace_id": f"{0xABC:032x}", "span_id": f"{span:016x}"} for value, span in expected.items()
    }


@pytest.mark.parametrize("accept", ["text/plain", PROTOBUF])
def test_gzip_holds_the_same_bytes(every_kind, accept):
    url = f"http://{every_kind}/metrics"
    plain = fetch(Request(url, headers={"Accept": accept}))
    assert plain.startswith(b"# HELP") == (accept != PROTOBUF)
    packed = fetch(Request(url, headers={"Accept": accept, "Accept-Encoding": "gzip"}))
    # The process's own figures come last, and change from one scrape to the next.
    assert gzip.decompress(packed).split(b"process_")[0] == plain.split(b"process_")[0]


def test_a_query_returns_the_bytes_that_weir_printed(weir, bucket, shards, tmp_path):
    scan = ["scan", bucket.url("digits/train-*"), "--json", "--epochs", 1_000_000]
    with weir.start(*scan, WEIR_TOKEN="sesame") as running:
        printed = running.wait_for('"epoch":2,').splitlines()
        first = json.loads(next(line for line in printed if line.startswith("{")))
        with run_prometheus(tmp_path, running.address, token="sesame") as prometheus:
            scraped = eventually(lambda: prometheus.query("sum(weir_origin_bytes_total)"), "a scrape")
    assert scraped == [first["origin_bytes"]] == [sum(path.stat().st_size for path in shards)]


def test_promtool_accepts_every_metric(weir):
    with weir.start("demo", "--images", 600) as running:
        running.wait_for("Ctrl-C")
        metrics = fetch(f"http://{running.address}/metrics")
        running.process.send_signal(signal.SIGINT)
        assert running.process.wait(60) == 0
    assert b"weir_op_duration_seconds_bucket" in metrics
    subprocess.run([find("promtool"), "check", "metrics"], input=metrics, check=True)
