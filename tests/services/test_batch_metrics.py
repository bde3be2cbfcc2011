"""`--metrics-file`, `--metrics-push` and `--log-format`: what is left of a command once it has ended."""

import json
import signal
from datetime import datetime

import pytest

from collectors import run_node_exporter, run_pushgateway, samples, scrape
from processes import free_address

BYTES = "weir_origin_bytes_total"


def test_node_exporter_serves_the_files_of_two_commands(weir, bucket, tmp_path):
    for name, size in [("first", 1000), ("second", 2000)]:
        weir.output("cat", bucket.put(name, bytes(size)), "--metrics-file", tmp_path / f"{name}.prom")
    assert (tmp_path / "first.prom").stat().st_mode & 0o044 == 0o044
    with run_node_exporter(tmp_path) as exporter:
        assert scrape(exporter, BYTES, metrics_file="first") == [1000]
        assert scrape(exporter, BYTES, metrics_file="second") == [2000]
        assert scrape(exporter, "node_textfile_scrape_error") == [0]
    assert "level=error" not in (tmp_path / "node_exporter.log").read_text()


def test_a_failure_and_a_signal_leave_the_metrics_too(weir, bucket, shards, tmp_path):
    file = tmp_path / "job.prom"
    weir.failure("cat", bucket.url("missing"), "--metrics-file", file)
    assert sum(samples(file.read_text(), "weir_origin_requests_total", outcome="not_found")) >= 1

    scan = ["scan", bucket.url("digits/train-*"), "--json", "--epochs", 1_000_000]
    with weir.start(*scan, WEIR_METRICS_FILE=str(file)) as running:
        running.wait_for('"epoch":2,')
        running.process.send_signal(signal.SIGTERM)
        running.process.wait(60)
    assert samples(file.read_text(), BYTES) == [sum(path.stat().st_size for path in shards)]


def test_commands_beside_a_node_leave_its_file_alone(weir, bucket, tmp_path):
    url, file = bucket.put("a", bytes(1000)), tmp_path / "node.prom"
    # A node that does not write the file cannot stand in for one that does.
    plain = weir.output("start", "--listen=127.0.0.1:0")
    assert weir.output("start", WEIR_METRICS_FILE=str(file)) != plain
    weir.output("stop")
    weir.env["WEIR_METRICS_FILE"] = str(file)
    weir.output("start", "--listen=127.0.0.1:0")
    for command in [["warm", url], ["stop"], ["ls", bucket.url()], ["stop"]]:
        weir.output(*command)
    assert samples(file.read_text(), BYTES) == [1000]


@pytest.mark.parametrize("path", ["missing/a.prom", ".", "/dev/stdout"])
def test_a_file_that_cannot_be_written_is_refused_at_once(weir, bucket, path):
    done = weir.run("cat", bucket.put("a", b"a"), "--metrics-file", weir.folder / path)
    assert (done.returncode, done.stdout) == (2, b"")
    assert b"--metrics-file" in done.stderr


def test_a_pushgateway_keeps_each_group(weir, bucket, tmp_path):
    with run_pushgateway(tmp_path) as gateway:
        weir.output("cat", bucket.put("a", bytes(1000)), "--metrics-push", gateway)
        own_group = f"http://{gateway}/metrics/job/etl/shard/3"
        weir.output("cat", bucket.put("b", bytes(2000)), "--metrics-push", own_group)
        assert scrape(gateway, BYTES, job="weir-cat") == [1000]
        assert scrape(gateway, BYTES, job="etl", shard="3") == [2000]
        assert scrape(gateway, "weir_origin_request_duration_seconds_count", job="etl", operation="get") == [
            1
        ]


def test_a_label_that_also_names_the_group_is_kept(weir, bucket, tmp_path):
    with run_pushgateway(tmp_path) as gateway:
        weir.output("cat", bucket.put("a", b"a"), "--metrics-push", f"{gateway}/metrics/job/j/outcome/done")
        assert scrape(gateway, "weir_origin_requests_total", operation="get", exported_outcome="ok") == [1]


def test_a_wrong_url_is_not_repeated(weir, bucket):
    done = weir.run("ls", bucket.url(), "--metrics-push", "me:ses/ame@127.0.0.1:port")
    assert (done.returncode, b"--metrics-push" in done.stderr, b"ame" in done.stderr) == (2, True, False)


def test_a_push_that_fails_fails_the_command_and_shows_no_password(weir, bucket):
    line = weir.failure(
        "cat", bucket.put("empty", b""), "--metrics-push", f"http://me:sesame@{free_address()}"
    )
    assert "cannot push" in line
    assert "sesame" not in line


def test_every_line_of_a_json_log_is_an_object(weir, bucket):
    url = bucket.url('no "such"\nfile')
    done = weir.run("cat", url, "--log=debug", "--listen=127.0.0.1:0", WEIR_LOG_FORMAT="JSON")
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert all(datetime.fromisoformat(line["timestamp"]) and line["target"] for line in lines)
    assert any(line["message"].startswith("Dashboard: ") for line in lines)
    assert any(span["name"] == "origin" for line in lines for span in line.get("spans", []))
    assert (done.returncode, lines[-1]["level"]) == (1, "ERROR")
    assert '"such"' in lines[-1]["message"]
