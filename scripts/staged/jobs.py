"""The jobs. Computing is a sleep, as it is for a host whose accelerator does the work."""

import json
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import tensorweir
from product import BINARY
from relay import run_relay
from staged import scenes
from staged.origin import Script
from staged.rig import Json, Loader, Outcome, Rig, StagingError, output_of, run_rig
from staged.scenes import FAR, Scene, alone
from staged.slow_disk import mount_slow_disk
from valkey_servers import run_valkey

KIB, MIB = 1 << 10, 1 << 20


@dataclass(frozen=True)
class Loop:
    """A loop that takes one file a step through `weir serve`."""

    script: Script
    files: int
    epochs: int
    compute_seconds: float
    flags: dict[str, str] = field(default_factory=dict)
    workers: int = 0
    has_steps: bool = True
    is_overwritten: bool = False
    disk_bytes_per_second: int | None = None
    shared_bytes_per_second: int | None = None

    def run(self) -> Outcome:
        # Unless a job is about revalidation, its verdict should not hang on how long it has run.
        flags = [f"{name}={value}" for name, value in ({"--stat-ttl": "1h"} | self.flags).items()]
        if self.shared_bytes_per_second is not None:
            with (
                tempfile.TemporaryDirectory() as folder,
                run_valkey(Path(folder)) as valkey,
                run_relay(valkey.port) as link,
                run_rig(self.script, [*flags, f"--shared-cache=redis://{link.address}"]) as rig,
            ):
                link.bytes_per_second = self.shared_bytes_per_second
                return self._train(rig, lambda: None)
        if self.disk_bytes_per_second is None:
            with run_rig(self.script, flags) as rig:
                return self._train(rig, rig.origin.overwrite_all if self.is_overwritten else lambda: None)
        with (
            mount_slow_disk(self.disk_bytes_per_second) as disk,
            run_rig(self.script, [*flags, f"--cache-dir={disk.folder}"]) as rig,
        ):
            disk.throttle(rig.weir.process.pid)
            return self._train(rig, disk.drop_page_cache)

    def _train(self, rig: Rig, before_epoch: Callable[[], None]) -> Outcome:
        loader: Iterable[bytes] = Loader(rig, self.files, self.workers)
        if self.has_steps:
            loader = tensorweir.watch(loader, address=rig.weir.address)
        seconds = []
        for _ in range(self.epochs):
            before_epoch()
            start = time.perf_counter()
            for _ in loader:
                time.sleep(self.compute_seconds)
            seconds.append(time.perf_counter() - start)
        return Outcome(seconds, rig.diagnosis())

    def changed(self, change: Json) -> "Loop":
        if change["setting"] != "cache_memory":
            raise StagingError(f"this job has no {change['setting']} to change")
        name, value = change["flag"].split()
        return replace(self, flags=self.flags | {name: value})


@dataclass(frozen=True)
class Pipeline:
    """The runtime's own input pipeline, with too few threads for one stage."""

    threads: int
    epochs: int

    def run(self) -> Outcome:
        text = output_of(BINARY.parent / "examples/slow_stage", self.threads, self.epochs)
        *epochs, diagnosis = text.split("\n", self.epochs)
        return Outcome([json.loads(line)["seconds"] for line in epochs], json.loads(diagnosis))

    def changed(self, change: Json) -> "Pipeline":
        if change["setting"] != "parallelism":
            raise StagingError(f"this job has no {change['setting']} to change")
        return replace(self, threads=round(change["value"]))


@dataclass(frozen=True)
class Torch:
    """A PyTorch `DataLoader` with four worker processes."""

    python: str
    script: Script
    cache_memory: str
    decode_seconds: float
    compute_seconds: float
    files: int = 96
    epochs: int = 4

    def run(self) -> Outcome:
        with run_rig(self.script, ["--stat-ttl=1h", f"--cache-memory={self.cache_memory}"]) as rig:
            program = (self.python, Path(__file__).with_name("torch_loop.py"))
            addresses = (f"http://{rig.s3_address}", rig.weir.address)
            work = (self.files, self.epochs, self.decode_seconds, self.compute_seconds)
            text = output_of(*program, *addresses, *work)
            return Outcome([float(line) for line in text.split()], rig.diagnosis())


@dataclass(frozen=True)
class Job:
    name: str
    expected: str  # The first finding's cause, or the state of a job that is not slow.
    work: Loop | Pipeline | Torch | Scene
    follows_advice: bool = False


def all_jobs() -> list[Job]:
    small = Script(64 * KIB, latency_seconds=0.04)
    near = replace(small, latency_seconds=0.002)
    large = Script(16 * MIB, latency_seconds=0.005, bytes_per_second=40 * MIB)
    medium = Script(MIB, latency_seconds=0.01, bytes_per_second=40 * MIB)
    small_cache = Loop(medium, 96, 4, 0.015, {"--cache-memory": "32MiB"})
    throttled = replace(near, throttled_share=0.25)
    unsigned = replace(small, has_validators=False)
    changing = Loop(medium, 40, 4, 0.01, {"--stat-ttl": "500ms"}, is_overwritten=True)
    on_disk = Loop(Script(MIB), 64, 3, 0.01, {"--cache-memory": "16MiB"}, disk_bytes_per_second=20 * MIB)
    in_fleet = replace(on_disk, disk_bytes_per_second=None, shared_bytes_per_second=20 * MIB)
    cold = "--files=200 --compute=0.02"
    unplanned = Scene(alone(cold), small, sequel=alone(f"{cold} --plan"))
    long_steps = Scene(alone("--files=200 --batch=50 --epochs=3 --compute=0.7"), FAR, "32MiB")
    first = "--files=120 --compute=0.015"
    first_epoch = Scene(alone(f"{first} --stop-after=40"), FAR, "32MiB", sequel=alone(f"{first} --epochs=2"))
    return [
        Job("first_reads", "first_reads", Loop(large, 12, 1, 0.1)),
        Job("small_cache", "small_cache", small_cache, follows_advice=True),
        Job("small_cache_no_steps", "small_cache", replace(small_cache, has_steps=False)),
        Job("origin_latency", "origin_latency", unplanned, follows_advice=True),
        Job("origin_errors", "origin_errors", Loop(throttled, 100, 1, 0.01)),
        Job("revalidation", "revalidation", Loop(small, 30, 4, 0.01, {"--stat-ttl": "0s"})),
        Job("changing_files", "changing_files", changing),
        Job("uncacheable", "uncacheable", Loop(unsigned, 30, 3, 0.01)),
        Job("slow_disk", "slow_disk", on_disk),
        Job("slow_shared", "slow_shared", in_fleet),
        Job("slow_stage", "slow_stage", Pipeline(threads=1, epochs=3), follows_advice=True),
        Job("healthy", "healthy", Loop(near, 50, 10, 0.01, has_steps=False)),
        Job("compute_bound", "compute_bound", Loop(near, 50, 3, 0.03, workers=2)),
        Job("waiting_and_not", "origin_latency", Scene(scenes.waiting_and_not, small)),
        Job("crowded_out", "small_cache", Scene(scenes.two_jobs, FAR, "100MiB")),
        Job("second_job", "compute_bound", Scene(scenes.second_job, FAR)),
        Job("long_steps", "small_cache", long_steps, follows_advice=True),
        Job("short_steps", "compute_bound", Scene(alone("--files=2000 --bypass --compute=0.001"))),
        Job("first_epoch", "first_reads", first_epoch, follows_advice=True),
        Job("unknown_size", "first_reads", Scene(scenes.unknown_size, FAR, "32MiB")),
        Job("checkpoints", "checkpoints", Scene(alone("--compute=0.015 --save=0.085"))),
        Job("checkpoints_between", "checkpoints", Scene(alone("--epochs=2 --compute=0.01 --save-between=2"))),
        Job("no_reads", "no_reads", Scene(alone("--bypass --decode=0.04 --compute=0.01"))),
        Job("two_loaders", "compute_bound", Scene(scenes.two_loaders)),
        Job("killed", "compute_bound", Scene(scenes.killed)),
        Job("hung", "stalled", Scene(scenes.hung)),
    ]


def torch_jobs(python: str) -> list[Job]:
    far = Script(MIB, latency_seconds=0.02, bytes_per_second=30 * MIB)
    near = Script(64 * KIB)
    one_worker = Scene(scenes.all_cores(python, 1), sequel=scenes.all_cores(python, 2))

    def ranks(flags: str, slowest: int | None = 1, *, apart: bool = False) -> Scene:
        return Scene(scenes.two_ranks(python, flags, slowest=slowest, apart=apart))

    return [
        Job("torch_small_cache", "small_cache", Torch(python, far, "32MiB", 0, 0.01)),
        Job("torch_slow_decoding", "slow_stage", Torch(python, near, "256MiB", 0.08, 0.01)),
        Job("torch_compute_bound", "compute_bound", Torch(python, near, "256MiB", 0, 0.04)),
        Job("torch_one_worker", "slow_stage", one_worker, follows_advice=True),
        Job("ddp_even", "compute_bound", ranks("", None)),
        Job("ddp_slow_loader", "slow_stage", ranks("--decode=0.04")),
        Job("ddp_slow_compute", "slow_rank", ranks("--compute=0.07")),
        Job("ddp_checkpoints", "checkpoints", ranks("--save=0.08")),
        Job("ddp_two_nodes", "slow_stage", ranks("--decode=0.04", apart=True)),
    ]
