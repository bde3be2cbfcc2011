"""Judges a run by its samples and its counts."""

from collections.abc import Iterator

from soak.client import BYTES_CHECKED, REFUSED, WRITES_CHECKED
from soak.doors import DOORS
from soak.faulty_origin import FAULTS, UPLOAD_COMPLETED
from soak.files import WRITING_DOORS
from soak.ledger import LOST_WRITE, WRONG_BYTES, Ledger
from soak.python_package import KILLED_WITH_LOAN, PLAN_FOLLOWED

PERIODS = 6
# How far the last period's median may lie above the fourth's. Before that, the dashboard's history is
# filling. Threads and connections come and go with the load.
ALLOWED_GROWTH = {"memory, MiB": 6, "threads": 4, "descriptors": 12}
MOST_REFUSED_SHARE = 0.02


def growth(periods: list[dict[str, float]]) -> Iterator[str]:
    for name, allowed in ALLOWED_GROWTH.items():
        if periods[-1][name] > periods[3][name] + allowed:
            yield f"{name} grew from {periods[3][name]:.1f} to {periods[-1][name]:.1f}"


def missing_work(ledger: Ledger) -> Iterator[str]:
    """A door that does nothing, or refuses what it is asked, gets no byte wrong either."""
    required = [("origin", event) for event in [*FAULTS, UPLOAD_COMPLETED, "overwrites"]]
    required += [(door, event) for door in WRITING_DOORS for event in [BYTES_CHECKED, WRITES_CHECKED]]
    required += [("python", KILLED_WITH_LOAN), ("python", PLAN_FOLLOWED)]
    for door, groups in DOORS.items():
        actions = [(door, action) for group in groups for action in group.mix]
        required += actions
        if ledger.counts[door, REFUSED] > MOST_REFUSED_SHARE * sum(ledger.counts[each] for each in actions):
            yield f"{door}: too many actions were {REFUSED}"
    for who, event in required:
        if not ledger.counts[who, event]:
            yield f"{who}: this never happened: {event}"


def unnoticed_corruption(ledger: Ledger) -> list[str]:
    """The checks that `--corrupt` has not tripped yet."""
    tripped = {(failure.who, failure.kind) for failure in ledger.failures}
    checks = [(door, kind) for door in WRITING_DOORS for kind in [WRONG_BYTES, LOST_WRITE]]
    return [": ".join(check) for check in checks if check not in tripped]
