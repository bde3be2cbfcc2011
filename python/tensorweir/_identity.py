"""Who this process is: its job, its rank, and the process that it works for."""

from __future__ import annotations

import multiprocessing
import os
import socket
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

# As in `jobs/src/identity.rs`, which reads the same of processes that do not say who they are.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
)
_RUN_VARIABLES = ("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID", "MASTER_ADDR", "MASTER_PORT")
_MOST_RANKS = 1 << 31

_name: str | None = None
# The process that runs the loop, once one has begun, and the one that this module was loaded in.
_looping: int | None = None
_loaded_in = os.getpid()


def rename(name: str | None) -> None:
    """Names the job that this process runs from now on. None changes nothing."""
    global _name
    _name = _text(str(name)) if name else _name


def current_name() -> str | None:
    return _name


def begin_loop() -> None:
    """A process that marks steps is a rank by itself, whoever has started it."""
    global _looping
    _looping = os.getpid()


def declaration(name: str | None = None) -> dict[str, object]:
    """What a node is told. Without a `name`, it takes the job that the process has named last."""
    rank, world_size = _place()
    script = Path(sys.argv[0]) if getattr(sys, "argv", None) and sys.argv[0] not in ("", "-c", "-") else None
    default = "python" if script is None else script.parent.name if script.stem == "__main__" else script.name
    affinity = getattr(os, "sched_getaffinity", None)
    return {
        "name": name or _text(os.environ.get("WEIR_JOB", "").strip() or default),
        "is_named": name is not None,
        "rank": rank,
        "world_size": world_size,
        "run": _text(":".join(value for key in _RUN_VARIABLES if (value := os.environ.get(key, "")).strip())),
        "process": f"{_machine()}/{owner()}",
        "cores": len(affinity(0)) if affinity else os.cpu_count(),
    }


def owner() -> int:
    """This process, or the one whose loader or pool it is a worker of."""
    pid, parent = os.getpid(), multiprocessing.parent_process()
    if _looping == pid or (_group() is not None and _is_spawned_rank()):
        return pid
    return _looping or (parent.pid if parent and parent.pid else _loaded_in)


def _is_spawned_rank() -> bool:
    """A loader's forked worker inherits its rank's process group."""
    data = sys.modules.get("torch.utils.data")
    return multiprocessing.parent_process() is not None and (data is None or data.get_worker_info() is None)


def _group() -> tuple[int, int] | None:
    """The rank and the size of PyTorch's process group, which a job may have set up without any variable."""
    distributed = sys.modules.get("torch.distributed")
    with suppress(Exception):  # It may be half imported, or built without process groups.
        if distributed is not None and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
    return None


def _place() -> tuple[int | None, int | None]:
    from_variables = ((_number(rank), _number(size)) for rank, size in _RANK_VARIABLES)
    rank, size = _group() or next((pair for pair in from_variables if pair[0] is not None), (None, None))
    return (None, None) if size == 1 else (rank, size)


def _number(variable: str) -> int | None:
    with suppress(ValueError):
        if 0 <= (number := int(os.environ.get(variable, ""))) < _MOST_RANKS:
            return number
    return None


def _text(name: str) -> str:
    """A file's name may hold bytes that JSON cannot."""
    return name.encode(errors="replace").decode()


@cache
def _machine() -> str:
    """What the processes that can see each other have in common."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return socket.gethostname()
