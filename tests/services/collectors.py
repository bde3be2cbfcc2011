"""Receivers of metrics and spans: the real Pushgateway and node_exporter, and an OTLP collector made of
OpenTelemetry's own messages and Google's gRPC server."""

import gzip
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import HistogramDataPoint, Metric
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from prometheus_client.parser import text_string_to_metric_families

from processes import fetch, free_address, serve


def samples(text: str, name: str, **labels: str) -> list[float]:
    """The values of the series of `name` that have these labels, in Prometheus's text format."""
    found = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return [
        sample.value for sample in found if sample.name == name and labels.items() <= sample.labels.items()
    ]


def scrape(address: str, name: str, **labels: str) -> list[float]:
    return samples(fetch(f"http://{address}/metrics").decode(), name, **labels)


@contextmanager
def run_pushgateway(folder: Path) -> Iterator[str]:
    address = free_address()
    command = ["prometheus-pushgateway", f"--web.listen-address={address}", "--persistence.file="]
    with serve(command, ready_url=f"http://{address}/-/ready", log=folder / "pushgateway.log"):
        yield address


@contextmanager
def run_node_exporter(folder: Path) -> Iterator[str]:
    """With only the textfile collector, which reads `folder`."""
    address = free_address()
    textfiles = [
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={folder}",
    ]
    command = ["prometheus-node-exporter", f"--web.listen-address={address}", *textfiles]
    with serve(command, ready_url=f"http://{address}/", log=folder / "node_exporter.log"):
        yield address


@dataclass
class Collector:
    url: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    resource: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, Metric] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    # How many requests to answer with "try again".
    refusals: int = 0

    def take(self, request: object, headers: Iterable[tuple[str, str]]) -> bool:
        if self.refusals > 0:
            self.refusals -= 1
            return False
        self.headers = {name.lower(): value for name, value in headers}
        for resource in getattr(request, "resource_metrics", []):
            self.resource = attributes(resource.resource)
            self.metrics = {
                metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics
            }
        for resource in getattr(request, "resource_spans", []):
            self.spans += [span for scope in resource.scope_spans for span in scope.spans]
        return True


def attributes(message: Resource | Span | HistogramDataPoint) -> dict[str, str]:
    return {pair.key: pair.value.string_value for pair in message.attributes}


@contextmanager
def run_http_collector() -> Iterator[Collector]:
    collector = Collector()
    messages: dict[str, type[ExportMetricsServiceRequest | ExportTraceServiceRequest]] = {
        "/v1/metrics": ExportMetricsServiceRequest,
        "/v1/traces": ExportTraceServiceRequest,
    }

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            assert self.headers["Content-Type"] == "application/x-protobuf"
            body = self.rfile.read(int(self.headers["Content-Length"]))
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            is_taken = collector.take(messages[self.path].FromString(body), self.headers.items())
            self.send_response(200 if is_taken else 503)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        collector.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield collector
        finally:
            server.shutdown()


@contextmanager
def run_grpc_collector() -> Iterator[Collector]:
    collector, server = Collector(), grpc.server(ThreadPoolExecutor(2))

    def export(request: object, context: grpc.ServicerContext) -> bytes:
        if not collector.take(request, context.invocation_metadata()):
            context.abort(grpc.StatusCode.UNAVAILABLE, "try again")
        return b""

    for service, parse in [
        ("opentelemetry.proto.collector.metrics.v1.MetricsService", ExportMetricsServiceRequest.FromString),
        ("opentelemetry.proto.collector.trace.v1.TraceService", ExportTraceServiceRequest.FromString),
    ]:
        methods = {"Export": grpc.unary_unary_rpc_method_handler(export, parse)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    collector.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield collector
    finally:
        server.stop(None).wait()
