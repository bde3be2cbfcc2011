"""The `weir` lines in the shell examples of the README and docs/cli.md, with only their addresses changed."""

import re
import subprocess

import numpy as np
import pytest

from processes import PATIENCE_SECONDS
from product import BINARY, ROOT

MODEL = """
node { name: 'image' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
node { name: 'logits' op: 'Relu' input: 'image' attr { key: 'T' value { type: DT_FLOAT } } }
"""


def examples(page):
    """All but `serve` and `mount`, which never end. Their own tests run them."""
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    return re.findall(r"^weir (?!serve|mount).*", "".join(blocks), re.M)


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md"])
def test_the_examples_succeed(page, weir, bucket, shards, tmp_path):
    for path in shards[0].parent.iterdir():
        bucket.put(f"data/fashion/{path.name}", path.read_bytes())
    bucket.put("data/train-0.tfrecord", shards[0].read_bytes() * 2)
    bucket.put("data/runs/2024-01/log", b"old")
    bucket.put("google/data/fashion/README", b"copied")
    bucket.put("models/classifier", MODEL.encode())
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/last.pt").write_bytes(b"weights")
    np.save(tmp_path / "x.npy", np.float32([-1, 2]))
    env = weir.env | {"PATH": f"{BINARY.parent}:/usr/bin:/bin"}

    assert examples(page)
    with weir.start("serve", bucket.url(), "--s3-listen=127.0.0.1:0") as running:
        for example in examples(page):
            line = example.replace("s3://", bucket.url()).replace("gs://", bucket.url("google/"))
            assert set(re.findall(r"(\w+)://", line)) <= {"s3"}, f"no server stands in for {example}"
            line = re.sub(r"^weir status( \S+:\d+)?", f"weir status {running.address}", line)
            line = re.sub(r"--listen \S+", "--listen 127.0.0.1:0", line)
            # The product's output is under test, and not these programs, which a machine may lack.
            line = re.sub(r"\| (jq|xxd)\b.*", "| grep -ac ''", line)
            short = {"WEIR_EXIT": "1", "WEIR_EPOCHS": "1", "WEIR_LISTEN": "127.0.0.1:0"}
            short |= {} if "--data" in line else {"WEIR_IMAGES": "600"}
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-c", line],
                cwd=tmp_path,
                env=env | short if line.startswith("weir demo") else env,
                capture_output=True,
                timeout=2 * PATIENCE_SECONDS,
            )
            assert done.returncode == 0, f"{example}\n{done.stderr.decode()}"
