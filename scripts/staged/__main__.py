"""Stages real jobs, and checks each diagnosis and what its advice was predicted to gain."""

import argparse
import json
import re
import sys
from dataclasses import astuple, dataclass

from product import ROOT
from staged.jobs import Job, Torch, all_jobs, torch_jobs
from staged.rig import Json, StagingError

TOLERANCE = 0.15
DOC = ROOT / "docs/performance.md"
HEADINGS = ("Job", "Verdict", "Waiting", "Advice", "Epoch before", "Predicted", "Measured")


@dataclass
class Row:
    job: str
    verdict: str = ""
    waiting: str = ""
    advice: str = ""
    before: str = ""
    predicted: str = ""
    measured: str = ""


def advice_of(change: Json | None) -> str:
    if not change:
        return ""
    return (
        f"`{change['flag']}`"
        if change["flag"]
        else "a plan"
        if change["setting"] == "plan"
        else f"{change['setting']}: {change['value']:g}"
    )


def check_prediction(job: Job, finding: Json, row: Row) -> str | None:
    """Runs the job afresh as the finding advises. Its last epoch is the steady one."""
    predicted = finding["epoch_seconds"]
    if not finding["change"] or not predicted or isinstance(job.work, Torch):
        return "there is no change with a predicted epoch to try"
    measured = job.work.changed(finding["change"]).run().epoch_seconds[-1]
    error = measured / predicted - 1
    row.predicted, row.measured = f"{predicted:.2f} s", f"{measured:.2f} s ({error:+.0%})"
    return f"predicted {row.predicted}, measured {row.measured}" if abs(error) > TOLERANCE else None


def stage(job: Job, row: Row, *, verbose: bool) -> str | None:
    """Fills in `row`, and returns what was wrong, if anything."""
    outcome = job.work.run()
    diagnosis = outcome.diagnosis
    finding = next(iter(diagnosis["findings"]), None) if diagnosis["state"] == "slow" else None
    verdict = finding["cause"] if finding else diagnosis["state"]
    row.verdict, row.waiting = f"`{verdict}`", f"{diagnosis['wait_share']:.0%}"
    row.advice = advice_of(finding and finding["change"])
    row.before = f"{outcome.epoch_seconds[-1]:.2f} s" if outcome.epoch_seconds else ""
    print(f"{job.name}: {diagnosis['verdict']}", file=sys.stderr)

    miss = None
    if verdict != job.expected:
        miss = f"expected {job.expected}, got {verdict}"
    elif finding and job.follows_advice:
        miss = check_prediction(job, finding, row)
    if miss or verbose:
        epochs = ", ".join(f"{seconds:.2f} s" for seconds in outcome.epoch_seconds)
        print(f"Epochs: {epochs}\n{json.dumps(diagnosis)}", file=sys.stderr)
    return miss


def table_of(rows: list[Row]) -> str:
    lines = [HEADINGS, ("---",) * len(HEADINGS), *map(astuple, rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def write(table: str) -> None:
    between_marks = r"(?s)(?<=<!-- staged -->).*?(?=<!-- /staged -->)"
    text, count = re.subn(between_marks, lambda _: f"\n{table}", DOC.read_text())
    if count != 1:
        sys.exit(f"{DOC} needs one <!-- staged --> and one <!-- /staged -->")
    DOC.write_text(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/stage-jobs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the jobs to run; by default, all")
    parser.add_argument("--write", action="store_true", help="if all is right, put the table in the docs")
    parser.add_argument("--torch", metavar="PYTHON", help="add jobs for this Python, with PyTorch and boto3")
    parser.add_argument("--verbose", action="store_true", help="print every diagnosis, not only the wrong")
    args = parser.parse_args()
    jobs = {job.name: job for job in all_jobs() + (torch_jobs(args.torch) if args.torch else [])}
    if unknown := [name for name in args.names if name not in jobs]:
        parser.error(f"no job is named {unknown[0]}; there are {', '.join(jobs)}")

    rows, misses = [], []
    for name in args.names or jobs:
        rows.append(Row(f"`{name}`"))
        try:
            miss = stage(jobs[name], rows[-1], verbose=args.verbose)
        except (StagingError, OSError) as error:
            miss = f"could not be staged: {error}"
        if miss:
            misses.append(f"MISS {name}: {miss}")
    print(table_of(rows), end="", flush=True)
    if misses:
        print(*misses, sep="\n", file=sys.stderr)
        return 1
    if args.write:
        write(table_of(rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
