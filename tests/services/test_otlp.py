"""Metrics and spans by OTLP, read by OpenTelemetry's own messages."""

from urllib.request import Request

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from collectors import attributes, run_grpc_collector, run_http_collector
from processes import eventually, fetch, free_address

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_command_sends_both_signals_at_exit(weir, bucket, protocol, compression):
    with (run_grpc_collector if protocol == "grpc" else run_http_collector)() as collector:
        collector.refusals = 1
        done = weir.run(
            "cat",
            bucket.put("a", bytes(1000)),
            OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
            OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
            OTEL_EXPORTER_OTLP_COMPRESSION=compression,
            OTEL_EXPORTER_OTLP_HEADERS="api-key = a%20b, other=1",
            OTEL_RESOURCE_ATTRIBUTES="team=vision,host.name=given",
        )
    assert (done.returncode, done.stderr, collector.headers["api-key"]) == (0, b"", "a b")
    assert {
        "service.name": "weir",
        "team": "vision",
        "host.name": "given",
    }.items() <= collector.resource.items()

    total = collector.metrics["weir_origin_bytes_total"].sum
    assert (total.is_monotonic, [point.as_double for point in total.data_points]) == (True, [1000])
    durations = collector.metrics["weir_origin_request_duration_seconds"].histogram.data_points
    (get,) = (point for point in durations if attributes(point)["operation"] == "get")
    assert (get.count, sum(get.bucket_counts), len(get.bucket_counts)) == (1, 1, len(get.explicit_bounds) + 1)
    (span,) = (span for span in collector.spans if span.span_id == get.exemplars[0].span_id)
    assert (span.name, attributes(span)["url"]) == ("origin", bucket.url("a"))


def test_a_request_continues_its_trace_and_an_exemplar_leads_to_it(weir, bucket):
    bucket.put("a", bytes(1000))
    endpoint = free_address()
    with run_http_collector() as collector:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_TRACES_SAMPLER": "parentbased_always_off",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
            "OTEL_METRIC_EXPORT_INTERVAL": "100",
            "OTEL_SERVICE_NAME": "cache",
        }
        with weir.start("serve", f"data={bucket.url()}", "--s3-listen", endpoint, **env) as node:
            fetch(Request(f"http://{endpoint}/data/a", headers={"traceparent": f"00-{TRACE}-{PARENT}-01"}))
            fetch(f"http://{endpoint}/data/a")
            eventually(lambda: {"endpoint", "origin"} <= {span.name for span in collector.spans}, "the spans")
            eventually(lambda: "weir_gateway_requests_total" in collector.metrics, "the metrics")
            openmetrics = {"Accept": "application/openmetrics-text"}
            text = fetch(Request(f"http://{node.address}/metrics", headers=openmetrics)).decode()

    assert collector.resource["service.name"] == "cache"
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}
    assert [span.parent_span_id.hex() for span in collector.spans if span.name == "endpoint"] == [PARENT]
    families = text_string_to_metric_families(text)
    assert {(f.name, s.exemplar.labels["trace_id"]) for f in families for s in f.samples if s.exemplar} == {
        ("weir_gateway_request_duration_seconds", TRACE),
        ("weir_origin_request_duration_seconds", TRACE),
    }


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({}, b"cannot send metrics"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "pigeon"}, b"OTEL_EXPORTER_OTLP_PROTOCOL"),
    ],
)
def test_a_collector_that_is_down_or_a_wrong_variable_fails_no_command(weir, bucket, variables, warning):
    endpoint = f"http://{free_address()}"
    done = weir.run("cat", bucket.put("a", b"bytes"), OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, **variables)
    assert (done.returncode, done.stdout) == (0, b"bytes")
    assert warning in done.stderr
