"""Sets up the origin and the node, runs the load, and prints the verdict."""

import argparse
import sys
import tempfile
import threading
from pathlib import Path

from soak import verdict
from soak.client import Context
from soak.faulty_origin import FaultyOrigin
from soak.files import BUCKET
from soak.ledger import Ledger
from soak.leftovers import find_leftovers
from soak.load import run_load
from soak.node import start_node, stop_node


def soak(folder: Path, origin: FaultyOrigin, seconds: float, is_corrupt: bool) -> bool:
    """Whether it ran to the end. What goes wrong is entered in the ledger."""
    ledger = origin.ledger

    def ends_early() -> bool:
        return not verdict.unnoticed_corruption(ledger) if is_corrupt else bool(ledger.failures)

    with start_node(folder, f"s3://{BUCKET}", origin.url) as (weir, doors):
        periods = run_load(weir, Context(doors, ledger), origin.bucket, seconds, ends_early)
        is_complete = len(periods) == verdict.PERIODS and weir.process.poll() is None
        if is_complete:
            doors.adopt_environment()
            if leaks := [*verdict.growth(periods), *find_leftovers(origin.bucket)]:
                ledger.fail("node", "leak", "; ".join(leaks))
        status, log = stop_node(weir), weir.log.read_text()
    if status != 0:
        ledger.fail("node", "exit", f"its status was {status}, after:\n{log[-2000:]}")
    if "panicked" in log:
        ledger.fail("node", "panic", log[log.index("panicked") :][:500])
    return is_complete


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak-node")
    parser.add_argument("minutes", nargs="?", type=float, default=30)
    parser.add_argument("--corrupt", action="store_true", help="have the origin flip bits and drop writes")
    args = parser.parse_args()

    ledger = Ledger()
    collector = threading.Thread(target=ledger.collect, daemon=True)
    collector.start()
    with tempfile.TemporaryDirectory() as folder, FaultyOrigin(ledger, args.corrupt) as origin:
        threading.Thread(target=origin.serve_forever, daemon=True).start()
        is_complete = soak(Path(folder), origin, args.minutes * 60, args.corrupt)
        origin.shutdown()
    ledger.finish()
    collector.join()

    for (who, event), count in sorted(ledger.counts.items()):
        print(f"{count:>16,}  {who}: {event}")
    # One of each kind is enough, since a wrong block fails every read of it.
    firsts = {(failure.who, failure.kind): str(failure) for failure in reversed(ledger.failures)}
    failures = list(reversed(firsts.values()))
    if is_complete:
        failures += verdict.missing_work(ledger)
    elif not failures:
        failures.append("the node or a door's process ended before the run did")
    print(*([f"FAILED: {failure}" for failure in failures] or ["Passed."]), sep="\n")
    if args.corrupt and (unnoticed := verdict.unnoticed_corruption(ledger)):
        print(f"These checks did not notice the corruption: {', '.join(unnoticed)}")
        return 3
    return 1 if failures else 0


sys.exit(main())
