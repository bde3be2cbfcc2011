"""The place of a suite's table in the docs, for the suites in Python. `src/report.rs` serves the others."""

import os
import platform
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"


def machine() -> str:
    """The cores, memory and kernel that the figures come from."""
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    cpu = next((value.strip() for name, _, value in fields if name.strip() == "model name"), "an unnamed CPU")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores, kernel = len(os.sched_getaffinity(0)), platform.release().partition("-")[0]
    return f"{cores} cores of {cpu}, with {memory:.0f} GiB of memory and Linux {kernel}"


def finish(suite: str, rows: list[str], rival: str | None = None) -> None:
    """Prints what `rows` were measured on. With `--write`, puts both between the suite's markers."""
    measured = f"Measured {f'with {rival} ' if rival else ''}on {machine()}."
    print(f"\n{measured}\n")
    if "--write" in sys.argv:
        before, start, rest = PAGE.read_text().partition(f"<!-- bench {suite} -->\n")
        _, end, after = rest.partition("<!-- /bench -->")
        if not end:
            sys.exit(f"{PAGE} lacks the markers of the suite `{suite}`")
        PAGE.write_text("\n".join([before + start, *rows, "", measured, "", end + after]))
