"""A job in a process of its own. It prints the seconds that each epoch took."""

import argparse
import os
import random
import signal
import time
from collections.abc import Iterator
from contextlib import nullcontext

import tensorweir


class Loader:
    """Yields each file once a pass, in a new order."""

    num_workers = 0

    def __init__(self, args: argparse.Namespace, folder: str, files: int) -> None:
        self.args = args
        self.urls = [f"s3://data/{folder}/{index:05}.bin" for index in range(files)]
        self.random = random.Random(0)

    def __len__(self) -> int:
        return len(self.urls) // int(self.args.batch)

    def __iter__(self) -> Iterator[object]:
        self.random.shuffle(self.urls)
        with tensorweir.plan(self.urls) if self.args.plan else nullcontext():
            for start in range(0, len(self.urls), self.args.batch):
                pause(self.args.decode)
                urls = [] if self.args.bypass else self.urls[start : start + self.args.batch]
                yield [tensorweir.read(url) for url in urls]


def pause(seconds: float) -> None:
    """Even a sleep of no time takes some."""
    if seconds:
        time.sleep(seconds)


def save_checkpoint(seconds: float) -> None:
    pause(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    for name, default in {"files": 40, "batch": 1, "epochs": 1, "test-files": 0, "stop-after": -1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    for name in ("compute", "decode", "save", "save-between"):
        parser.add_argument(f"--{name}", type=float, default=0.0, help="seconds")
    for name in ("plan", "bypass", "unsized"):
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--then", choices=("leave", "hang", "die"), default="leave")
    args = parser.parse_args()

    train, test = Loader(args, args.name, args.files), Loader(args, "test", args.test_files)
    for _ in range(args.epochs):
        start = time.perf_counter()
        for step, _batch in enumerate(tensorweir.watch(iter(train) if args.unsized else train, args.name)):
            time.sleep(args.compute)
            save_checkpoint(args.save)
            tensorweir.report(loss=1 / (step + 1))
            if step == args.stop_after:
                if args.then == "die":
                    os.kill(os.getpid(), signal.SIGKILL)
                time.sleep(3600 if args.then == "hang" else 0)
                return
        save_checkpoint(args.save_between)
        print(time.perf_counter() - start, flush=True)
        if args.test_files:
            for _batch in tensorweir.watch(test):
                time.sleep(args.compute / 2)


if __name__ == "__main__":
    main()
