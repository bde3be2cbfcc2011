"""Starts the node, and ends it without leaving its mount behind."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from processes import PATIENCE_SECONDS, find, free_address
from product import Running, Weir

MEMORY_BYTES = 32 << 20
FLAGS = ["--cache-memory", MEMORY_BYTES, "--cache-disk", "64MiB", "--stat-ttl", "1s", "--allow-writes"]


@dataclass(frozen=True)
class Doors:
    s3_address: str
    dashboard_address: str
    mount: Path
    environment: dict[str, str]

    def adopt_environment(self) -> None:
        """Points this process's package at the node, and at nothing of the developer's.

        Without a PATH the package finds no `weir`, so it cannot hide a node's death by starting another.
        """
        python_path = os.environ["PYTHONPATH"]
        os.environ.clear()
        os.environ.update(self.environment, PYTHONPATH=python_path, PATH="")


@contextmanager
def start_node(folder: Path, bucket_url: str, origin_url: str) -> Iterator[tuple[Running, Doors]]:
    environment = {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],  # For fusermount3.
        "WEIR_SOCKET": str(folder / "node.sock"),
        "AWS_ENDPOINT_URL": origin_url,
        "AWS_ACCESS_KEY_ID": "soak",
        "AWS_SECRET_ACCESS_KEY": "soak",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    s3_address, mount = free_address(), folder / "mount"
    mount.mkdir()
    doors = [bucket_url, "--s3-listen", s3_address, "--mount", f"{mount}={bucket_url}"]
    command = ["start", "--foreground", *doors, "--cache-dir", folder / "cache", *FLAGS]
    # Looked up now, since `adopt_environment` empties the PATH.
    unmount = [find("umount"), "-l"] if os.geteuid() == 0 else [find("fusermount3"), "-uz"]
    try:
        with Weir(folder, environment).start(*command) as weir:
            weir.wait_for(s3_address)
            weir.wait_for("Mounted")
            yield weir, Doors(s3_address, weir.address, mount, environment)
    finally:
        # A node that was killed has not unmounted.
        if f" {mount.resolve()} " in Path("/proc/mounts").read_text():
            subprocess.run([*unmount, mount], check=True)


def stop_node(weir: Running) -> int | None:
    """Its exit code after SIGTERM, or None if it does not end."""
    weir.process.terminate()
    with suppress(subprocess.TimeoutExpired):
        weir.process.wait(2 * PATIENCE_SECONDS)
    return weir.process.returncode
