"""A real Prometheus scrapes a running `weir`."""

import json
import signal
import subprocess

from processes import eventually, fetch, find
from servers import run_prometheus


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
