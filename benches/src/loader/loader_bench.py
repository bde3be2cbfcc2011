"""Prints the tables of the suite `loader`. Every job is a new process, and ours start with no node."""

import itertools
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier
from pathlib import Path
from statistics import median
from typing import ParamSpec, TypeVar
from urllib.request import urlopen

import torch
from torch.utils.data import DataLoader

import loaders
import tensorweir
import tensorweir.torch

P = ParamSpec("P")
T = TypeVar("T")

FILES, FILE_BYTES = 8000, 110_000
DATASET_BYTES = FILES * FILE_BYTES
ROUNDS, LATER_EPOCHS = 3, 5
STEP_SECONDS = 0.05
MIB = 1 << 20
FORK = multiprocessing.get_context("fork")


@dataclass
class Epoch:
    samples: int
    seconds: float
    origin_bytes: int
    checksum: int
    compute_seconds: float

    @property
    def speed(self) -> float:
        return self.samples / self.seconds


def take_traffic() -> int:
    with urlopen(f"{os.environ['AWS_ENDPOINT_URL']}/traffic") as reply:
        return int(reply.read())


def in_child(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    with ProcessPoolExecutor(1, FORK) as pool:
        return pool.submit(work, *args, **kwargs).result()


@contextmanager
def node(**settings: object) -> Iterator[None]:
    """Settings for the node that the next job starts. It is stopped at the end."""
    variables = {f"WEIR_{name.upper()}": str(value) for name, value in settings.items()}
    os.environ.update(variables)
    try:
        yield
    finally:
        subprocess.run(["weir", "stop"], check=True, capture_output=True)
        for name in variables:
            del os.environ[name]


def job(name: str, epochs: int, step_seconds: float = 0, steps: int | None = None) -> list[Epoch]:
    """The first epoch includes making the dataset, and so its listing."""
    make_loader, found = loaders.LOADERS[name](), []
    take_traffic()
    began, loader = time.perf_counter(), None
    for _ in range(epochs):
        loader, samples, checksum, computed = loader or make_loader(), 0, 0, 0.0
        for batch in itertools.islice(loader, steps):
            samples, checksum = samples + len(batch), checksum + int(batch.sum())
            if step_seconds:
                computed -= time.perf_counter()
                time.sleep(step_seconds)
                computed += time.perf_counter()
        found.append(Epoch(samples, time.perf_counter() - began, take_traffic(), checksum, computed))
        began = time.perf_counter()
    return found


def copy_to_local_files() -> None:
    def store(sample: tensorweir.Sample) -> None:
        (path := loaders.LOCAL / sample.key).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(sample.data)

    assert len(list(tensorweir.Dataset(loaders.SOURCE, store))) == FILES
    os.sync()


def sharing_job(seed: int, barrier: Barrier) -> None:
    torch.manual_seed(seed)
    loader = loaders.ours()
    for epoch in range(5):
        if epoch < 2:
            barrier.wait()
        if epoch == 1:
            barrier.wait()
        for _ in loader:
            time.sleep(STEP_SECONDS / 2)


def shared_hits() -> float:
    """Of the four epochs that follow each job's first."""
    barrier = FORK.Barrier(5)
    jobs = [FORK.Process(target=sharing_job, args=(seed, barrier)) for seed in range(4)]
    for each in jobs:
        each.start()
    barrier.wait(), barrier.wait()
    take_traffic()
    barrier.wait()
    for each in jobs:
        each.join()
        assert each.exitcode == 0
    return 1 - take_traffic() / (4 * 4 * DATASET_BYTES)


def own_memory(pid: int | None) -> int:
    """What no other process shares."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Private_"))


def worker_memory(loader: loaders.Loader) -> tuple[float, int]:
    """The seconds until the first batch, and the most that a worker holds after 500."""
    began, batches = time.perf_counter(), iter(loader)
    next(batches)
    seconds = time.perf_counter() - began
    list(itertools.islice(batches, 500))
    return seconds, max(own_memory(worker.pid) for worker in multiprocessing.active_children())


def million_files() -> tuple[float, int]:
    _, least = worker_memory(DataLoader(range(10**6), **loaders.SETTINGS))
    seconds, memory = worker_memory(loaders.ours(f"s3://{loaders.BUCKET}/million/"))
    return seconds, memory - least


def verdict(target: str, is_met: bool) -> str:
    return target if is_met else f"{target}, **missed**"


def main() -> None:
    with node():
        in_child(copy_to_local_files)
    folder = Path.home() / "cache"
    runs: dict[str, list[list[Epoch]]] = {}

    def run(label: str, name: str, epochs: int, step_seconds: float = 0, **settings: object) -> None:
        # At its pace, a whole epoch would take minutes.
        steps = 4 if name == "s3torchconnector" else None
        with node(**settings):
            runs.setdefault(label, []).append(in_child(job, name, epochs, step_seconds, steps))
        shutil.rmtree(folder, ignore_errors=True)
        print(label, [round(epoch.speed) for epoch in runs[label][-1]], file=sys.stderr)

    for _ in range(ROUNDS):
        run("Ours", "ours", 1 + LATER_EPOCHS)
        run("Ours, from the disk tier", "ours", 4 + LATER_EPOCHS, cache_dir=folder, cache_memory="64MiB")
        run("Local files", "local", 1 + LATER_EPOCHS)
        run("obstore, fetching each batch concurrently", "obstore", 2)
        run("steps", "ours", 1, STEP_SECONDS)
    run("litdata's `StreamingRawDataset`", "litdata", 2)
    run("s3torchconnector", "s3torchconnector", 2)
    run("Ours, with room for a tenth", "ours", 3, cache_memory=DATASET_BYTES // 10)
    whole = [
        epoch for rounds in runs.values() for epochs in rounds for epoch in epochs if epoch.samples == FILES
    ]
    assert len({epoch.checksum for epoch in whole}) == 1, "the loaders read different bytes"
    with node(cache_memory=DATASET_BYTES // 2):
        hits = shared_hits()
    with node():
        first_batch, memory = in_child(million_files)

    stepping = median(first.seconds / first.compute_seconds for first, *_ in runs["steps"])
    del runs["steps"]
    first = {label: median(epochs[0].speed for epochs in rounds) for label, rounds in runs.items()}
    later = {
        label: median(each.speed for epochs in rounds for each in epochs[1:][-LATER_EPOCHS:])
        for label, rounds in runs.items()
    }
    print("| Samples a second | First epoch | Later epochs |\n| --- | --- | --- |")
    for label in sorted(runs, key=lambda label: not label.startswith("Ours")):
        print(f"| {label} | {first[label]:,.0f} | {later[label]:,.0f} |")

    ours = [epoch for label in runs if label.startswith("Ours") for epochs in runs[label] for epoch in epochs]
    traffic = max(epoch.origin_bytes for epoch in ours) / DATASET_BYTES
    cold = first["Ours"] / first["obstore, fetching each batch concurrently"]
    warm, disk = (later[label] / later["Local files"] for label in ("Ours", "Ours, from the disk tier"))
    print("\n| Work | Ours | Target |\n| --- | --- | --- |")
    for row in [
        ("First epoch, the node's start included", f"{cold:.2f}x obstore", verdict("1.5x", cold >= 1.5)),
        (
            "First epoch with steps of 50 ms",
            f"{stepping:.2f}x its compute time",
            verdict("1.1x", stepping <= 1.1),
        ),
        ("Later epochs, from memory", f"{warm:.2f}x local files", verdict("1.5x", warm >= 1.5)),
        ("Later epochs, from the disk tier", f"{disk:.2f}x local files", verdict("0.8x", disk >= 0.8)),
        (
            "Most origin bytes in any epoch above",
            f"{traffic:.3f}x the dataset",
            verdict("1.05x", traffic <= 1.05),
        ),
        ("Four jobs on the same data, with room for half", f"{hits:.1%} hits", verdict("70%", hits >= 0.7)),
        (
            "A million files: from the listing's end to a batch",
            f"{first_batch:.2f} s",
            verdict("2 s", first_batch <= 2),
        ),
        (
            "A million files: more memory for each worker",
            f"{memory / MIB:.0f} MiB",
            verdict("50 MiB", memory < 50 * MIB),
        ),
    ]:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
