"""What a process uses, from /proc."""

import os
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """With that of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def sample(pid: int) -> dict[str, float]:
    folder = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    # Not the program's own pages, which the kernel drops and reads again as other programs need room.
    # A process that has just died has neither field.
    kib = sum(int(status.get(field, "0").split()[0]) for field in ["RssAnon", "RssShmem"])
    return {
        "memory, MiB": kib / 1024,
        "threads": int(status["Threads"]),
        "descriptors": len(list((folder / "fd").iterdir())),
    }
