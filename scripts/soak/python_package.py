"""Programs that use the Python package, over the node's socket."""

import random
import subprocess
import sys
from itertools import cycle, islice

import tensorweir
from soak.client import READ_LENGTHS, Client, Context, Refused
from soak.files import LARGE, SMALL, content, url_of

PLAN_FOLLOWED = "plans that the node was seen to follow"
KILLED_WITH_LOAN = "killed while holding the node's memory"


class PythonClient(Client):
    def __init__(self, context: Context, door: str, index: int) -> None:
        super().__init__(context, door, index)
        self._abandoned: tensorweir.Plan | None = None

    def close(self) -> None:
        if self._abandoned is not None:
            self._abandoned.close()

    def read(self) -> None:
        key, part = self._pick_part()
        self.check_one_version(key, tensorweir.read(url_of(key), part.start, part.stop), part)

    def read_many(self) -> None:
        wanted = [self._pick_part() for _ in range(random.randint(2, 12))]
        results = tensorweir.read_many([(url_of(key), part.start, part.stop) for key, part in wanted])
        for (key, part), got in zip(wanted, results, strict=True):
            self.check_one_version(key, got, part)

    def open_and_read(self) -> None:
        key = self.pick_key()
        with tensorweir.open(url_of(key)) as file:
            self.check_open_file(key, file, parts=random.choice([0, 3]))

    def read_slowly(self) -> None:
        """Keeps a hot file open for long enough that it may be overwritten meanwhile."""
        key = random.choice(LARGE[:3])
        with tensorweir.open(url_of(key)) as file:
            self.check_open_file(key, file, parts=4, pause_seconds=1)

    def write(self) -> None:
        self._write("written")

    def write_multipart(self) -> None:
        self._write("multipart")

    def read_dataset(self) -> None:
        prefix = f"small/0{random.randrange(100):02}"
        dataset = tensorweir.Dataset(url_of(f"{prefix}*"))
        # As a loop reads it, which makes a plan, and as PyTorch's workers do.
        samples = list(dataset) if random.random() < 0.5 else dataset.__getitems__(range(len(dataset)))
        keys = [f"small/{sample.key}" for sample in samples]
        if keys != [key for key in SMALL if key.startswith(prefix)]:
            raise ValueError(f"the dataset {prefix}* held {keys}")
        for key, sample in zip(keys, samples, strict=True):
            self.check_one_version(key, sample.data)

    def follow_plan(self) -> None:
        keys, name = [self.pick_key() for _ in range(16)], f"followed-{self.index}"
        with tensorweir.plan(map(url_of, keys), name=name):
            self._read_all(keys[:8])
            if any(plan["name"] == name and plan["done"] for plan in tensorweir.status()["plans"]):
                self.count(PLAN_FOLLOWED)
            self._read_all(keys[8:])

    def abandon_plan(self) -> None:
        """Leaves a plan open and unread until the next, so that its prefetched blocks lie in the way."""
        self.close()
        keys = [self.pick_key() for _ in range(40)]
        # Some take more than one request to hand over.
        urls = islice(cycle(map(url_of, keys)), random.choice([40, 1500]))
        self._abandoned = tensorweir.plan(urls, name="abandoned")
        self._read_all(keys[: random.randrange(3)])

    def be_killed(self) -> None:
        """Kills a process that holds a loan, a plan and a half-written file. See `victim.py`."""
        key = random.choice(LARGE)
        target, _ = self.begin_write("multipart")
        # Some get as far as to upload a part. The origin would refuse these zeros, if they were published.
        length = random.choice([1 << 20] * 3 + [17 << 19])
        plan = map(url_of, random.sample(SMALL, 20))
        command = [sys.executable, "-m", "soak.victim", url_of(key), url_of(target), str(length), *plan]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as victim:
            try:
                self._check_victim(key, victim)
            finally:
                victim.kill()

    def _check_victim(self, key: str, victim: subprocess.Popen[bytes]) -> None:
        assert victim.stdin
        assert victim.stdout
        state = victim.stdout.readline().strip()
        if state == b"refused":
            raise Refused
        if state not in (b"lent", b"copied"):
            raise ValueError(f"the victim said {state!r}")
        # Meanwhile the other clients turn the cache over, which must leave the loan as it is.
        self.sleep(random.uniform(0, 4))
        victim.stdin.write(b"\n")
        if not (held := victim.stdout.read()):
            raise ValueError("the victim ended before it was killed")
        self.check_one_version(key, held, slice(len(held)))
        if state == b"lent":
            self.count(KILLED_WITH_LOAN)

    def _pick_part(self) -> tuple[str, slice]:
        key, length = self.pick_key(), random.choice(READ_LENGTHS)
        start = random.randrange(len(content(key, self.ledger.at_origin[key])))
        return key, random.choice([slice(None), slice(start, start + length), slice(-length, None)])

    def _read_all(self, keys: list[str]) -> None:
        for key in keys:
            self.check_one_version(key, tensorweir.read(url_of(key)))

    def _write(self, kind: str) -> None:
        key, version = self.begin_write(kind)
        with tensorweir.open(url_of(key), "wb") as file:
            file.write(content(key, version))
        self.check_acknowledged(key, version)
        got = tensorweir.read(url_of(key))
        self.check_bytes(f"{key} after v{version} was written", got, content(key, version))
