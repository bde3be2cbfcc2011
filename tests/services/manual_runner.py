"""Runs a page's examples as a reader would: in order, in one folder, and each in a new shell or interpreter.

A page gets namespaces of its own, with only loopback, and real MinIO and Valkey servers. So its buckets and
ports stay as they are written, it cannot meet the developer's nodes, and its processes and mounts end with
it. Only `/mnt` and the placeholders for other hosts are changed.
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np
from PIL import Image

import tensorweir
from manual import Block
from processes import PATIENCE_SECONDS, find
from product import BINARY, ROOT, Weir
from servers import ACCESS_KEY, REGION, SECRET_KEY, Bucket, run_minio
from tensorflow_launcher import raise_loopback
from valkey_servers import run_valkey

MODEL = """
node { name: 'image' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
node { name: 'logits' op: 'Relu' input: 'image' attr { key: 'T' value { type: DT_FLOAT } } }
"""

# The two functions that the pages leave to the reader. Nothing else is defined or imported for an example.
READERS_FUNCTIONS = """
def decode(sample):
    return float(len(sample.data))

def train(batch):
    return batch if isinstance(batch, float) else batch.mean()
"""


def make_buckets(folder: Path) -> Path:
    """Fills `folder` with a folder for each bucket that the examples may use."""
    for name in ("data/train/cat", "data/train/dog", "models", "runs"):
        (folder / name).mkdir(parents=True)
    for number in range(8):
        label = ("cat", "dog")[number % 2]
        Image.new("RGB", (8, 8), (number, 0, 0)).save(folder / f"data/train/{label}/{number}.png")
    (folder / "models/classifier").write_text(MODEL)
    demo = ["demo", "--images=60", "--epochs=1", "--latency=0s", "--listen=127.0.0.1:0", "--exit"]
    Weir(folder.parent, {"HOME": str(folder.parent)}).output(*demo, "--save", folder / "data/fashion")
    return folder


def run(blocks: Sequence[Block], buckets: Path, folder: Path) -> str:
    """All that the blocks printed. Raises an `AssertionError` with that if one fails."""
    user = ["--map-root-user"] if os.geteuid() else []
    isolated = [find("unshare"), *user, "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    modules = [Path(__file__).parent, Path(tensorweir.__file__).parents[1]]
    env = {"PATH": os.environ["PATH"], "WEIR": str(BINARY), "PYTHONPATH": os.pathsep.join(map(str, modules))}
    env["HOME"] = str(folder)
    # A file and not a pipe, which a server in the background would hold open.
    with (log := folder / "examples.log").open("wb") as output:
        done = subprocess.run(
            [*isolated, sys.executable, "-u", __file__, buckets, folder],
            input=json.dumps([asdict(block) for block in blocks]).encode(),
            env=env,
            stdout=output,
            stderr=output,
            timeout=5 * PATIENCE_SECONDS,
        )
    printed = log.read_text(errors="replace")
    assert done.returncode == 0, printed
    return printed


def _install(folder: Path) -> dict[str, str]:
    """What `pip install` would give: `weir` on the path, and the package with its entry points."""
    (programs := folder / "bin").mkdir()
    (programs / "weir").symlink_to(BINARY)
    modules = [Path(tensorweir.__file__).parents[1]]
    if "site-packages" not in tensorweir.__file__:
        (metadata := folder / "site/tensorweir-0.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: tensorweir\nVersion: 0\n")
        groups = tomllib.loads((ROOT / "python/pyproject.toml").read_text())["project"]["entry-points"]
        with (metadata / "entry_points.txt").open("w") as file:
            for group, entries in groups.items():
                print(f"[{group}]", *map(" = ".join, entries.items()), sep="\n", file=file)
        modules.append(metadata.parent)
    return {
        "PATH": f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(map(str, modules)),
    }


def _command(block: Block, code: str, home: Path) -> list[str]:
    shell = ["bash", "-euxo", "pipefail", "-c"]
    if block.language == "python":
        (script := home / "example.py").write_text(READERS_FUNCTIONS + code)
        return [sys.executable, str(script)]
    if block.language == "toml":
        (home / "weir.toml").write_text(code)
        for mount in re.findall(r'^mount = "(.*)"', code, re.M):
            Path(mount).mkdir(parents=True, exist_ok=True)
        return [*shell, "weir start --config weir.toml; weir status; weir stop"]
    return [*shell, code]


def _run_in_namespaces(blocks: Sequence[Block], buckets: Path, folder: Path) -> None:
    assert os.getpid() == 1, "call run(), which makes the namespaces"
    raise_loopback()
    (folder / "minio").mkdir()
    (home := folder / "home").mkdir()
    np.save(home / "x.npy", np.array([-1, 2], np.float32))

    with ExitStack() as servers:
        endpoint = servers.enter_context(run_minio(folder / "minio"))
        for source in buckets.iterdir():
            bucket = Bucket(endpoint, source.name)
            for path in filter(Path.is_file, source.rglob("*")):
                bucket.put(str(path.relative_to(source)), path.read_bytes())
        env = _install(folder) | {
            "HOME": str(home),
            "XDG_RUNTIME_DIR": str(folder),
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        for block in blocks:
            print(f"== {block}")
            code = block.quick_code().replace("/mnt/", f"{folder}/mnt/")
            if "redis://HOST" in code:
                code = code.replace("redis://HOST", servers.enter_context(run_valkey(folder)).url)
            if "http://PUSHGATEWAY" in code or "http://COLLECTOR" in code:
                # Here, because PyTorch's environment, which also runs pages, lacks what this imports.
                from collectors import run_http_collector, run_pushgateway

                code = code.replace("PUSHGATEWAY", servers.enter_context(run_pushgateway(folder)))
                code = code.replace("http://COLLECTOR", servers.enter_context(run_http_collector()).url)
            stores = set(re.findall(r"\b(gs|az|abfss|hf)://", code))
            assert not stores, f"{block} names a store that no server stands in for: {stores}"
            done = subprocess.run(
                _command(block, code, home), cwd=home, env=env, timeout=2 * PATIENCE_SECONDS
            )
            if done.returncode:
                sys.exit(f"The example at {block} failed with exit code {done.returncode}.")


if __name__ == "__main__":
    _run_in_namespaces([Block(**fields) for fields in json.load(sys.stdin)], *map(Path, sys.argv[1:]))
