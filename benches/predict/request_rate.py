"""Loads `weir predict` and TensorFlow behind a Python server with wrk. `scripts/bench predict` starts it."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import Request

import numpy as np
import tensorflow as tf
import zoo

import page
from processes import fetch, free_address, serve

CLIENTS, SECONDS = 32, 10
SCRIPT = """
wrk.method = "POST"
wrk.body = [==[%s]==]
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
"""


def measure(command: list[object], address: str, model: Path, scratch: Path) -> tuple[float, float, float]:
    """Requests a second, and the median and 99th percentile of their times in milliseconds."""
    url, body = (
        f"http://{address}/v1/models/mlp",
        json.dumps({"instances": np.load(model / "x.npy").tolist()}),
    )
    (scratch / "post.lua").write_text(SCRIPT % body)
    with serve(command, ready_url=url, log=scratch / "server.log", env=dict(os.environ)):
        reply = json.loads(fetch(Request(f"{url}:predict", body.encode())))
        np.testing.assert_allclose(reply["predictions"], np.load(model / "y.npy"), atol=1e-4)
        load = [
            "wrk",
            "-t1",
            f"-c{CLIENTS}",
            f"-d{SECONDS}s",
            "-s",
            str(scratch / "post.lua"),
            f"{url}:predict",
        ]
        output = subprocess.run(load, capture_output=True, text=True, check=True).stdout
    rate, median, p99, errors = map(float, output.splitlines()[-1].split())
    assert not errors, output
    return rate, median / 1e3, p99 / 1e3


def main() -> None:
    model, address = zoo.export("MLP", Path(sys.argv[2])), free_address()
    ours: list[object] = [sys.argv[1], "predict", f"mlp={model}/saved_model", f"--rest-listen={address}"]
    ours += ["--grpc-listen=127.0.0.1:0", "--listen=127.0.0.1:0"]
    rival = Path(__file__).with_name("python_server.py")
    servers: dict[str, list[object]] = {
        "TensorFlow behind Python's `http.server`": [sys.executable, rival, model / "saved_model", address],
        "`weir predict --max-batch-size 1`": [*ours, "--max-batch-size=1"],
        "`weir predict`": ours,
    }
    with tempfile.TemporaryDirectory() as scratch:
        results = {name: measure(command, address, model, Path(scratch)) for name, command in servers.items()}
    base = next(iter(results.values()))[0]
    rows = [
        "| Server | Requests a second | Ratio | Median | 99th percentile |",
        "| --- | --- | --- | --- | --- |",
    ]
    for name, (rate, median, p99) in results.items():
        rows.append(f"| {name} | {rate:,.0f} | {rate / base:.1f}x | {median:.1f} ms | {p99:.1f} ms |")
    print(*rows, sep="\n")
    page.finish("predict", rows, f"TensorFlow {tf.__version__}")


if __name__ == "__main__":
    main()
