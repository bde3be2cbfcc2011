"""TensorFlow's side of the suite `cluster`. It answers each line of stdin with a rate."""

import functools
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext

import tensorflow as tf

# As in `src/main.rs`.
ROUND, WARM_UP, CHAIN = 0.4, 0.15, 500
DEVICE = "/job:worker/replica:0/task:0/device:CPU:0"
# The elements that one call of a `tf.function` takes.
LOOP = 50


def rate(units: int, work: Callable[[], object]) -> float:
    def repeat(seconds: float) -> float:
        work()
        started, done = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            work()
            done += units
        return done / (time.perf_counter() - started)

    repeat(WARM_UP)
    return repeat(ROUND)


@functools.cache
def connect(worker: str) -> None:
    tf.config.experimental_connect_to_cluster(tf.train.ClusterSpec({"worker": [worker]}))


def additions(count: int, mode: str) -> float:
    def work() -> None:
        total = one
        for _ in range(count):
            total = tf.raw_ops.AddV2(x=total, y=one)
        assert total.numpy() == count + 1

    with tf.experimental.async_scope() if mode == "async" else nullcontext(), tf.device(DEVICE):
        one = tf.add(0.0, 1.0)
        return rate(count, work)


def take(iterator: tf.data.Iterator) -> None:
    for _ in tf.range(LOOP):
        next(iterator)


def elements(dispatcher: str, dataset: str, mode: str) -> float:
    spec, service = tf.TensorSpec([None], tf.uint8), tf.data.experimental.service
    iterator = iter(service.from_dataset_id("parallel_epochs", f"grpc://{dispatcher}", dataset, spec))
    if mode == "eager":
        return rate(1, functools.partial(next, iterator))
    return rate(LOOP, functools.partial(tf.function(take), iterator))


def main() -> None:
    for line in sys.stdin:
        match line.split():
            case ["latency" | "chain" as work, worker, mode]:
                connect(worker)
                print(additions(CHAIN if work == "chain" else 1, mode), flush=True)
            case ["elements", dispatcher, dataset, mode]:
                print(elements(dispatcher, dataset, mode), flush=True)
            case order:
                sys.exit(f"no work is called {order}")


if __name__ == "__main__":
    main()
