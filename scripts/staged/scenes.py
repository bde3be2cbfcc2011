"""Jobs in processes of their own: several at once, with long steps, checkpoints or ranks, or a bad end.

A scene checks what only it can know, and gives the outcome of the job whose verdict goes into the table.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from product import BINARY
from staged.origin import Script
from staged.rig import Json, Outcome, Rig, StagingError, epochs_of, output_of, run_rig

KIB, MIB = 1 << 10, 1 << 20
NEAR = Script(64 * KIB)
FAR = Script(MIB, latency_seconds=0.005, bytes_per_second=25 * MIB)
LOOP = (sys.executable, Path(__file__).with_name("loop.py"))


@dataclass(frozen=True)
class Scene:
    play: Callable[[Rig], Outcome]
    script: Script = NEAR
    cache_memory: str = "256MiB"
    # What is run in its place once the advice has been taken, if that is something else.
    sequel: Callable[[Rig], Outcome] | None = None

    def run(self) -> Outcome:
        with run_rig(self.script, ["--stat-ttl=1h", f"--cache-memory={self.cache_memory}"]) as rig:
            return self.play(rig)

    def changed(self, change: Json) -> "Scene":
        memory = change["flag"].split()[1] if change["setting"] == "cache_memory" else self.cache_memory
        return replace(self, play=self.sequel or self.play, cache_memory=memory)


def expect(is_so: object, what: str, seen: object) -> None:
    if not is_so:
        raise StagingError(f"expected {what}: {json.dumps(seen)}")


def alone(flags: str) -> Callable[[Rig], Outcome]:
    def play(rig: Rig) -> Outcome:
        epochs, diagnosis = rig.run(*LOOP, "train", *flags.split()), rig.diagnosis()
        is_close = not epochs or abs(diagnosis["epoch_seconds"] / epochs[-1] - 1) < 0.15
        expect(is_close or epochs[-1] < 1, f"an epoch of {epochs}", diagnosis)
        return Outcome(epochs, diagnosis)

    return play


def two_jobs(rig: Rig) -> Outcome:
    """One job's data would fit, but another keeps a larger set in memory by reading it more often."""
    with rig.start(*LOOP, "busy", "--files=80", "--epochs=1000", "--compute=0.002") as busy:
        assert busy.stdout
        busy.stdout.readline()
        epochs = rig.run(*LOOP, "starved", "--files=60", "--epochs=4", "--compute=0.015")
        jobs = {job["name"]: job for job in rig.jobs()}
    expect(jobs["busy"]["is_running"] and not jobs["starved"]["is_running"], "one to be running", jobs)
    expect("`busy`" in jobs["starved"]["diagnosis"]["verdict"], "the other to be named", jobs)
    return Outcome(epochs, jobs["starved"]["diagnosis"])


def waiting_and_not(rig: Rig) -> Outcome:
    with (
        rig.start(*LOOP, "waiting", "--files=100", "--compute=0.007") as waiting,
        rig.start(*LOOP, "computing", "--files=1", "--epochs=40", "--compute=0.1") as computing,
    ):
        epochs, _ = epochs_of(waiting), epochs_of(computing)
    jobs = {job["name"]: job["diagnosis"] for job in rig.jobs()}
    expect(
        jobs["computing"]["wait_share"] < 0.1 and jobs["waiting"]["wait_share"] > 0.7, "a verdict each", jobs
    )
    return Outcome(epochs, jobs["waiting"])


def second_job(rig: Rig) -> Outcome:
    rig.run(*LOOP, "train", "--files=40")
    epochs = rig.run(*LOOP, "train", "--files=40", "--compute=0.04")
    jobs = rig.jobs()
    expect([job["ranks"][0]["missed_bytes"] for job in jobs] == [0, 40 * MIB], "each its own bytes", jobs)
    return Outcome(epochs, jobs[0]["diagnosis"])


def two_loaders(rig: Rig) -> Outcome:
    outcome = alone("--files=50 --test-files=10 --epochs=3 --compute=0.03")(rig)
    loaders = rig.jobs()[0]["ranks"][0]["loaders"]
    expect([loader["epoch_steps"] for loader in loaders] == [50, 10], "each loader by itself", loaders)
    return outcome


def killed(rig: Rig) -> Outcome:
    with rig.start(*LOOP, "train", "--compute=0.2", "--stop-after=8", "--then=die") as process:
        process.wait()
    job = rig.jobs()[0]
    expect(job["end"] == "interrupted" and "has ended" in job["diagnosis"]["verdict"], "its end", job)
    saved = json.loads(
        output_of("env", f"XDG_STATE_HOME={rig.folder}/.local/state", BINARY, "status", "--history", "--json")
    )
    told = [(each["id"], each["end"], each["diagnosis"]["verdict"]) for each in (job, *saved["jobs"])]
    expect(told[1:] == told[:1], "its summary on disk", saved)
    return Outcome([], job["diagnosis"])


def hung(rig: Rig) -> Outcome:
    with rig.start(*LOOP, "train", "--compute=0.02", "--stop-after=30", "--then=hang"):
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline and not any(
            job["diagnosis"]["state"] == "stalled" for job in rig.jobs()
        ):
            pass
        return Outcome([], rig.diagnosis())


def unknown_size(rig: Rig) -> Outcome:
    rig.run(*LOOP, "train", "--files=120", "--unsized", "--compute=0.015", "--stop-after=40")
    finding = (diagnosis := rig.diagnosis())["findings"][0]
    expect("at least" in finding["advice"] and not finding["change"], "no size", finding)
    return Outcome([], diagnosis)


def two_ranks(
    python: str, flags: str, *, slowest: int | None, apart: bool = False
) -> Callable[[Rig], Outcome]:
    """Rank 1 is given `flags`. With `apart`, it has a node of its own."""

    def play(rig: Rig) -> Outcome:
        program = (python, Path(__file__).with_name("ddp_loop.py"), rig.folder / "store")
        variables = {"GLOO_SOCKET_IFNAME": "lo"}
        with ExitStack() as stack:
            other = stack.enter_context(run_rig(rig.origin.script, ["--stat-ttl=1h"])) if apart else rig
            first = stack.enter_context(rig.start(*program, 0, **variables))
            second = stack.enter_context(other.start(*program, 1, *flags.split(), **variables))
            epochs, _ = epochs_of(first), epochs_of(second)
            status = output_of(BINARY, "status", "--json", rig.weir.address, other.weir.address)
        (job,) = json.loads(status)["jobs"]
        expect(len(job["ranks"]) == 2 and job["slowest_rank"] == slowest, f"the slowest to be {slowest}", job)
        return Outcome(epochs, job["diagnosis"])

    return play


def all_cores(python: str, workers: int) -> Callable[[Rig], Outcome]:
    """A PyTorch loader whose decoding keeps a core busy for each worker."""

    def play(rig: Rig) -> Outcome:
        program = (
            python,
            Path(__file__).with_name("torch_loop.py"),
            f"http://{rig.s3_address}",
            rig.weir.address,
        )
        epochs = rig.run(*program, 96, 3, 0.03, 0.005, f"--workers={workers}", "--spin")
        diagnosis = rig.diagnosis()
        advised = [finding["change"]["value"] for finding in diagnosis["findings"] if finding["change"]]
        expect(sum(advised) <= len(os.sched_getaffinity(0)), "no more workers than cores", diagnosis)
        return Outcome(epochs, diagnosis)

    return play
