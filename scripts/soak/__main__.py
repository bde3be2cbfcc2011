"""Runs the load, samples the process, and judges."""

import argparse
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from processes import free_address
from product import Running, Weir
from soak.faulty_origin import FAULTS, FaultyOrigin
from soak.ledger import BUCKET, Ledger
from soak.load import BUSY, STALLING, WATCHING, Client, pick_key

CORES = 0.25  # For weir, the origin and the clients together.
FLAGS = ["--cache-memory", "32MiB", "--cache-disk", "64MiB", "--stat-ttl", "1s", "--allow-writes"]
PERIODS = 6
# How far the last period's median may lie above the fourth's. Before that, the dashboard's history is
# filling. Threads and connections come and go with the load.
ALLOWED_GROWTH = {"memory, MiB": 6, "threads": 4, "descriptors": 12}
MOST_REFUSED_SHARE = 0.02


@dataclass(frozen=True)
class Process:
    pid: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def sample(self) -> dict[str, float]:
        folder = Path(f"/proc/{self.pid}")
        status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
        return {
            "memory, MiB": int(status["VmRSS"].split()[0]) / 1024,
            "threads": int(status["Threads"]),
            "descriptors": len(list((folder / "fd").iterdir())),
        }


def soak(weir: Running, s3_address: str, origin: FaultyOrigin, seconds: float) -> list[dict[str, float]]:
    """The medians of each period. It ends at the first failure."""
    ledger, process = origin.ledger, Process(weir.process.pid)
    stop, may_go = threading.Event(), threading.Event()
    roles = [(s3_address, BUSY, 0.02)] * 12 + [(s3_address, STALLING, 0.5)] * 4
    clients = [
        threading.Thread(target=Client(str(index), address, ledger, stop).run, args=(mix, may_go, pause))
        for index, (address, mix, pause) in enumerate([*roles, (weir.address, WATCHING, 0.5)])
    ]
    for client in clients:
        client.start()
    start, periods = time.monotonic(), list[dict[str, float]]()
    try:
        for period in range(1, PERIODS + 1):
            samples = [process.sample()]
            while (elapsed := time.monotonic() - start) < seconds * period / PERIODS:
                if weir.process.poll() is not None:
                    ledger.failures.append(f"weir ended:\n{weir.log.read_text()[-2000:]}")
                elif not all(client.is_alive() for client in clients):
                    ledger.failures.append("a client gave up")
                if ledger.failures:
                    return periods
                if process.cpu_seconds() + time.process_time() < CORES * elapsed:
                    may_go.set()
                else:
                    may_go.clear()
                if random.random() < 0.2:
                    origin.overwrite(pick_key())
                    samples.append(process.sample())
                time.sleep(0.1)
            periods.append({name: statistics.median(s[name] for s in samples) for name in ALLOWED_GROWTH})
            medians = "; ".join(f"{name}: {value:.1f}" for name, value in periods[-1].items())
            print(f"To minute {elapsed / 60:.1f}: {medians}", flush=True)
        return periods
    finally:
        stop.set()
        may_go.set()
        for client in clients:
            client.join()


def judge(periods: list[dict[str, float]], ledger: Ledger, log: str) -> Iterator[str]:
    for name, allowed in ALLOWED_GROWTH.items():
        if periods[-1][name] > periods[3][name] + allowed:
            yield f"{name} grew from {periods[3][name]:.1f} to {periods[-1][name]:.1f}"
    counts = ledger.counts()
    actions = [f"client: {action.__name__}" for action in BUSY | STALLING | WATCHING]
    for event in [*actions, *(f"origin: {fault}" for fault in FAULTS), "overwrites"]:
        if not counts[event]:
            yield f"this never happened: {event}"
    if counts["refused or broken off"] > MOST_REFUSED_SHARE * sum(counts[action] for action in actions):
        yield "too many requests were refused or broken off"
    if "panicked" in log:
        yield f"weir panicked: {log[log.index('panicked') :][:500]}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak-serve")
    parser.add_argument("minutes", nargs="?", type=float, default=30)
    parser.add_argument("--corrupt", action="store_true", help="flip a bit in 1%% of the origin's replies")
    args = parser.parse_args()
    ledger, s3_address = Ledger(), free_address()
    with tempfile.TemporaryDirectory() as folder, FaultyOrigin(ledger, 0.01 * args.corrupt) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        env = {
            "HOME": folder,
            "AWS_ENDPOINT_URL": origin.url,
            "AWS_ACCESS_KEY_ID": "soak",
            "AWS_SECRET_ACCESS_KEY": "soak",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        command = ["serve", f"s3://{BUCKET}", "--s3-listen", s3_address, "--cache-dir", f"{folder}/cache"]
        with Weir(Path(folder), env).start(*command, *FLAGS) as weir:
            weir.wait_for(s3_address)
            periods = soak(weir, s3_address, origin, args.minutes * 60)
            failures = ledger.failures or list(judge(periods, ledger, weir.log.read_text()))
        origin.shutdown()
    for event, count in sorted(ledger.counts().items()):
        print(f"{count:>16,}  {event}")
    print(*(f"FAILED: {failure}" for failure in failures[:10]) if failures else ["Passed."], sep="\n")
    return 1 if failures else 0


sys.exit(main())
