"""The place of a suite's table in the docs, for the suites in Python. `src/report.rs` serves the others."""

import os
import platform
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"
# By their flags in /proc/cpuinfo, the widest first.
VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2", "avx": "AVX", "sse2": "SSE2", "sve": "SVE", "asimd": "NEON"}


def processor() -> str:
    """A cloud gives many generations one name, so the numbers and the vector extension go with it."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    fields = {name.strip(): value.strip() for name, _, value in lines}
    numbers = {"cpu family": "family", "model": "model", "CPU implementer": "maker", "CPU part": "part"}
    details = [f"{word} {fields[name]}" for name, word in numbers.items() if name in fields]
    flags = fields.get("flags", fields.get("Features", "")).split()
    details += [title for flag, title in VECTORS.items() if flag in flags][:1]
    name = fields.get("model name", "an unnamed CPU")
    return f"{name} ({', '.join(details)})" if details else name


def machine() -> str:
    """The cores, memory and kernel that the figures come from."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores, kernel = len(os.sched_getaffinity(0)), platform.release().partition("-")[0]
    return f"{cores} cores of {processor()}, with {memory:.0f} GiB of memory and Linux {kernel}"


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
