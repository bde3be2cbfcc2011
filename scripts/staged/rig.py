"""A fresh `weir serve` before a scripted origin, and a training loop that reads through it."""

import json
import os
import random
import subprocess
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from processes import PATIENCE_SECONDS, fetch, free_address
from product import Running, Weir
from staged.origin import Origin, Script, run_origin

Json = dict[str, Any]

BUCKET = "data"
# Longer than `tensorweir.watch` holds a step back.
SETTLE_SECONDS = 0.6


class StagingError(Exception):
    """The job could not be run, so nothing is known of its diagnosis."""


@dataclass(frozen=True)
class Outcome:
    epoch_seconds: list[float]
    diagnosis: Json


@dataclass(frozen=True)
class Rig:
    origin: Origin
    weir: Running
    s3_address: str
    folder: Path

    def diagnosis(self) -> Json:
        return dict(self.jobs()[0]["diagnosis"])

    def jobs(self) -> list[Json]:
        time.sleep(SETTLE_SECONDS)
        return list(json.loads(fetch(f"http://{self.weir.address}/api/v1/jobs"))["jobs"])

    @contextmanager
    def start(self, *command: object, **variables: str) -> Iterator[subprocess.Popen[str]]:
        """A job that reads from this node."""
        env = os.environ | {"WEIR_SOCKET": str(self.folder / "socket"), "WEIR_LISTEN": self.weir.address}
        arguments = list(map(str, command))
        with subprocess.Popen(arguments, env=env | variables, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *command: object) -> list[float]:
        with self.start(*command) as process:
            return epochs_of(process)


def epochs_of(process: subprocess.Popen[str]) -> list[float]:
    """Waits for a job, which prints the seconds of each epoch."""
    text, _ = process.communicate(timeout=300)
    if process.returncode:
        raise StagingError(f"{process.args!r} failed")
    return [float(line) for line in text.split()]


@contextmanager
def run_rig(script: Script, flags: Sequence[str]) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as folder, run_origin(script) as origin:
        env = {
            "HOME": folder,
            "WEIR_SOCKET": f"{folder}/socket",
            "AWS_ENDPOINT_URL": origin.url,
            "AWS_ACCESS_KEY_ID": "staged",
            "AWS_SECRET_ACCESS_KEY": "staged",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        s3_address = free_address()
        with Weir(Path(folder), env).start(
            "serve", f"s3://{BUCKET}", "--s3-listen", s3_address, *flags
        ) as weir:
            weir.wait_for(s3_address)
            yield Rig(origin, weir, s3_address, Path(folder))


def output_of(*command: object) -> str:
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StagingError(str(error)) from error
    if done.returncode:
        raise StagingError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


class Loader:
    """Yields each file once a pass, in a new order. Like PyTorch's, each worker keeps two reads ahead."""

    def __init__(self, rig: Rig, files: int, num_workers: int) -> None:
        self.num_workers = num_workers
        self._rig = rig
        self._keys = [f"{index:05}.bin" for index in range(files)]
        self._random = random.Random(0)

    def __iter__(self) -> Iterator[bytes]:
        self._random.shuffle(self._keys)
        with ExitStack() as stack:
            local = threading.local()

            def read(key: str) -> bytes:
                if not hasattr(local, "connection"):
                    connection = HTTPConnection(self._rig.s3_address, timeout=PATIENCE_SECONDS)
                    local.connection = stack.enter_context(closing(connection))
                return self._read(local.connection, key)

            if not self.num_workers:
                yield from map(read, self._keys)
                return
            with ThreadPoolExecutor(self.num_workers) as pool:
                ahead: deque[Future[bytes]] = deque()
                for key in self._keys:
                    ahead.append(pool.submit(read, key))
                    if len(ahead) > 2 * self.num_workers:
                        yield ahead.popleft().result()
                yield from (pending.result() for pending in ahead)

    def _read(self, connection: HTTPConnection, key: str) -> bytes:
        connection.request("GET", f"/{BUCKET}/{key}")
        reply = connection.getresponse()
        body = reply.read()
        if reply.status != 200 or len(body) != self._rig.origin.script.file_bytes:
            raise StagingError(f"reading {key} gave {reply.status}: {body[:300]!r}")
        return body
