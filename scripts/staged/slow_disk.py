"""A really slow disk: a loop device whose reads the kernel throttles. It needs Linux and root."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from staged.rig import StagingError, output_of

CGROUPS = Path("/sys/fs/cgroup")
IMAGE_BYTES = 256 << 20


@dataclass(frozen=True)
class SlowDisk:
    folder: Path
    cgroup: Path

    def throttle(self, pid: int) -> None:
        """The process must end before the disk is taken down."""
        (self.cgroup / "cgroup.procs").write_text(str(pid))

    def drop_page_cache(self) -> None:
        """Of this disk's files alone, as reading a dataset larger than memory would."""
        for path in self.folder.rglob("*.pack"):
            with path.open("rb") as file:
                os.fdatasync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def mount_slow_disk(bytes_per_second: int) -> Iterator[SlowDisk]:
    if os.geteuid() != 0:
        raise StagingError("a throttled loop device needs root")
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="weir-staged-")))
        image, folder = scratch / "image", scratch / "disk"
        folder.mkdir()
        with image.open("wb") as file:
            file.truncate(IMAGE_BYTES)
        output_of("mkfs.ext4", "-q", image)
        output_of("mount", "-o", "loop", image, folder)
        stack.callback(output_of, "umount", folder)

        device = f"{os.major(folder.stat().st_dev)}:{os.minor(folder.stat().st_dev)}"
        if (CGROUPS / "blkio").is_dir():
            parent, setting, limit = _own_blkio_cgroup(), "blkio.throttle.read_bps_device", ""
        else:
            # In version 2, only the root may both hold processes and limit its children.
            parent, setting, limit = CGROUPS, "io.max", "rbps="
        cgroup = parent / scratch.name
        cgroup.mkdir()
        stack.callback(cgroup.rmdir)
        (cgroup / setting).write_text(f"{device} {limit}{bytes_per_second}")
        yield SlowDisk(folder, cgroup)


def _own_blkio_cgroup() -> Path:
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = next((line.split(":", 2)[2] for line in lines if ":blkio:" in line), "/")
    return CGROUPS / "blkio" / own.lstrip("/")
