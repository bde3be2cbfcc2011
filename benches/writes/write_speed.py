"""Saves a checkpoint through a mount, and syncs folders, to MinIO. `scripts/bench writes` starts it."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import page
from processes import eventually
from servers import ACCESS_KEY, REGION, SECRET_KEY, Bucket, run_minio

WEIR, MIB, ROUNDS = sys.argv[1], 1 << 20, 3
CHECKPOINT_MIB, SMALL_FILES, SMALL_BYTES = 1024, 20_000, 4096


class Bench:
    """One MinIO, and a new bucket for each turn."""

    def __init__(self, folder: Path, endpoint: str) -> None:
        self.folder, self.endpoint, self.turns = folder, endpoint, 0
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
        self.env |= {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
        }
        self.env |= dict.fromkeys(["AWS_ENDPOINT_URL", "S3_ENDPOINT_URL"], endpoint)

    def new_bucket(self) -> Bucket:
        """An empty bucket. It waits for the disk, so that no program pays for the writes of another."""
        self.turns += 1
        os.sync()
        return Bucket(self.endpoint, f"turn-{self.turns}")

    def mounts(self, bucket: str, at: str) -> dict[str, list[str]]:
        """The command of each program that mounts."""
        remote = f":s3,provider=Minio,env_auth=true,endpoint='{self.endpoint}':{bucket}"
        return {
            "ours": [WEIR, "mount", f"s3://{bucket}", at, "--allow-writes", "--listen=127.0.0.1:0"],
            "rclone": ["rclone", "mount", remote, at, "--s3-chunk-size=8M"],
            "s3fs": ["s3fs", bucket, at, "-f", "-o", f"url={self.endpoint},use_path_request_style"],
        }

    def save(self, program: str) -> tuple[float, int]:
        """The seconds until the origin has the file, and the mount's peak memory in MiB."""
        bucket, piece = self.new_bucket(), os.urandom(MIB)
        (at := self.folder / bucket.name).mkdir()
        command, quiet = self.mounts(bucket.name, str(at))[program], subprocess.DEVNULL
        with subprocess.Popen(command, env=self.env, stdout=quiet, stderr=quiet) as mount:
            try:
                eventually(at.is_mount, f"the mount of {program}")
                began = time.perf_counter()
                with (at / "checkpoint").open("wb", buffering=0) as file:
                    for _ in range(CHECKPOINT_MIB):
                        file.write(piece)
                eventually(lambda: has_size(bucket, "checkpoint", CHECKPOINT_MIB * MIB), "the upload")
                seconds = time.perf_counter() - began
                peak = Path(f"/proc/{mount.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
            finally:
                subprocess.run(["fusermount3", "-uz", at], check=False)
                mount.terminate()
        bucket.delete("checkpoint")
        return seconds, int(peak) // 1024

    def sync(self, program: str, source: Path) -> tuple[float, float]:
        """The seconds of a first run, and of a second that has nothing to do."""
        bucket = self.new_bucket()
        command = [WEIR if program == "ours" else program, "sync", f"{source}/", bucket.url()]

        def once() -> float:
            began = time.perf_counter()
            subprocess.run(command, env=self.env, check=True, capture_output=True)
            return time.perf_counter() - began

        seconds = once(), once()
        if len(bucket.keys()) != sum(path.is_file() for path in source.rglob("*")):
            sys.exit(f"{program} left files out")
        return seconds


def has_size(bucket: Bucket, key: str, size: int) -> bool:
    """Whether the origin has all of it."""
    found = bucket.client.list_objects_v2(Bucket=bucket.name, Prefix=key).get("Contents", [])
    return [entry["Size"] for entry in found] == [size]


def medians(
    programs: list[str], turn: Callable[[str], tuple[float, float]], rounds: int
) -> dict[str, list[float]]:
    """Lets the programs take turns, and gives the median of each figure."""
    figures = [{program: turn(program) for program in programs} for _ in range(rounds)]
    return {name: [statistics.median(one[name][at] for one in figures) for at in (0, 1)] for name in programs}


def row(work: str, ours: float, name: str, rival: float, target: float | None) -> str:
    """A line of the table."""
    goal = f"{target:g}x" + (", **missed**" if rival / ours < target else "") if target else ""
    line = f"| {work} | {ours:.2f} s | {name}, {rival:.2f} s | {rival / ours:.2f}x | {goal} |"
    print(line, flush=True)
    return line


def main() -> None:
    """Prints the table, and with `--write` puts it in the page."""
    rows = ["| Work | Ours | Rival | Ratio | Target |", "| --- " * 5 + "|"]
    with tempfile.TemporaryDirectory() as scratch, run_minio(folder := Path(scratch)) as endpoint:
        bench = Bench(folder, endpoint)
        saves = medians(["ours", "rclone", "s3fs"], bench.save, ROUNDS)
        for name in ["rclone", "s3fs"]:
            rows.append(row("Saving 1 GiB through a mount", saves["ours"][0], name, saves[name][0], 2))

        for number in range(SMALL_FILES):
            (path := folder / f"small/{number % 100}/{number}").parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(os.urandom(SMALL_BYTES))
        (folder / "large").mkdir()
        (folder / "large/a").write_bytes(os.urandom(MIB) * CHECKPOINT_MIB)
        large = medians(["ours", "s5cmd"], lambda name: bench.sync(name, folder / "large"), ROUNDS)
        rows.append(row("`sync` of 1 GiB", large["ours"][0], "s5cmd", large["s5cmd"][0], 1))
        small = medians(["ours", "s5cmd"], lambda name: bench.sync(name, folder / "small"), 1)
        rows.append(row("`sync` of 20,000 files of 4 KiB", small["ours"][0], "s5cmd", small["s5cmd"][0], 1))
        rows.append(row("The same, with nothing to do", small["ours"][1], "s5cmd", small["s5cmd"][1], None))
    peaks = ", ".join(f"{name} {figures[1]:.0f} MiB" for name, figures in saves.items())
    rows += ["", f"Peak memory of the mount: {peaks}. Our target is 256 MiB."]
    print(rows[-1])
    page.finish("writes", rows)


if __name__ == "__main__":
    main()
