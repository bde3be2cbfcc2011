"""Times our clients beside TensorFlow's on the same servers. `scripts/bench cluster` starts it."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import page
from tensorflow_servers import Namespace, run_namespace

HERE = Path(__file__).parent
ROUNDS = 5
SIZES = {"100 B": 100, "1 MiB": 1 << 20}
# Half of an element is random and half is zeros, so Snappy halves it.
REGISTER = """
import numpy as np
element = np.random.default_rng(0).integers(0, 256, {size}, np.uint8)
element[{size} // 2 :] = 0
dataset = tf.data.Dataset.from_tensors(element).repeat()
tf.data.experimental.service.register_dataset(
    "grpc://{dispatcher}", dataset, compression={compression!r}, dataset_id={name!r}
)
"""


def ask(client: subprocess.Popen[str], order: str) -> float:
    print(order, file=client.stdin, flush=True)
    assert client.stdout is not None
    return float(client.stdout.readline() or sys.exit(f"A client ended during `{order}`."))


@dataclass(frozen=True)
class Clients:
    ours: subprocess.Popen[str]
    theirs: subprocess.Popen[str]

    def row(self, title: str, order: str, modes: Sequence[str], show: Callable[[float], str]) -> str:
        turns = {"ours": self.ours} | dict.fromkeys(modes, self.theirs)
        rounds = [{mode: ask(one, f"{order} {mode}") for mode, one in turns.items()} for _ in range(ROUNDS)]
        rates = {mode: statistics.median(one[mode] for one in rounds) for mode in turns}
        best = max(modes, key=lambda mode: rates[mode])
        ratio = rates["ours"] / rates[best]
        target = "1x" if ratio >= 1 else "1x, **missed**"
        row = f"| {title} | {show(rates['ours'])} | {show(rates[best])} | {best} | {ratio:.2f}x | {target} |"
        print(row, flush=True)
        return row


@contextmanager
def run_clients(namespace: Namespace) -> Iterator[Clients]:
    rival = namespace.start(
        sys.executable, HERE / "cluster_rival.py", TF_CPP_MIN_LOG_LEVEL="3", NO_GCE_CHECK="true"
    )
    with namespace.start(sys.argv[1]) as ours, rival as theirs:
        yield Clients(ours, theirs)


def op_rows(namespace: Namespace) -> list[str]:
    (worker,), modes = namespace.workers(1), ["sync", "async"]
    worker.start()
    works: dict[str, tuple[str, Callable[[float], str]]] = {
        "latency": ("Remote op, then a read", lambda rate: f"{1e6 / rate:,.0f} µs"),
        "chain": ("Chain of 500 remote ops", lambda rate: f"{rate:,.0f} ops/s"),
    }
    with run_clients(namespace) as clients:
        rows = [
            clients.row(title, f"{work} {worker.address}", modes, show)
            for work, (title, show) in works.items()
        ]
    worker.kill()
    return rows


def throughput(size: int, rate: float) -> str:
    return f"{rate:,.0f} elements/s" if size < 1000 else f"{rate * size / 1e6:,.0f} MB/s"


def element_rows(namespace: Namespace) -> Iterator[str]:
    dispatcher = namespace.dispatcher()
    dispatcher.start()
    for _ in range(2):
        namespace.data_worker(dispatcher).start()
    with run_clients(namespace) as clients:
        for label, size in SIZES.items():
            for kind, compression in {"uncompressed": None, "Snappy": "SNAPPY"}.items():
                name, address = f"{kind}-{size}", dispatcher.address
                source = REGISTER.format(size=size, dispatcher=address, compression=compression, name=name)
                namespace.python(source).output()
                title, order = f"Elements of {label}, {kind}", f"elements {address} {name}"
                yield clients.row(title, order, ["eager", "`tf.function`"], partial(throughput, size))


def main() -> None:
    rows = ["| Work | Ours | TensorFlow | Its best mode | Ratio | Target |", "| --- " * 6 + "|"]
    print(*rows, sep="\n")
    with tempfile.TemporaryDirectory() as folder, run_namespace(Path(folder)) as namespace:
        rows += [*op_rows(namespace), *element_rows(namespace)]
    page.finish("cluster", rows, f"TensorFlow {version('tensorflow-cpu')}")


if __name__ == "__main__":
    main()
