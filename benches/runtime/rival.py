"""TensorFlow's side of the suite `runtime`, on the shards in the folder that it is given.

It prints its version, and then answers each line `WORK/MODE` with how much of that work it did in a second.
"""

import itertools
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import tensorflow as tf

BATCH = 128
RECORDS = 60_000
STEP_BATCHES = 64
ROUND_SECONDS = 0.2
FEATURES = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}

# Does some work, and returns how much.
Work = Callable[[], float]


def add(mode: str) -> Work:
    a, b = tf.constant(1.0), tf.constant(2.0)
    once: Callable[[], object] = (lambda: a + b) if mode == "`a + b`" else partial(tf.raw_ops.AddV2, x=a, y=b)

    def work() -> float:
        for _ in range(100):
            once()
        return 100

    return work


def matmul(size: int, _mode: str) -> Work:
    a, b = tf.random.normal([2, size, size])

    def work() -> float:
        tf.matmul(a, b)
        return 2 * size**3

    return work


def batches(parallel_reads: int | None = None) -> tf.data.Dataset:
    shards = sorted(str(path) for path in Path(sys.argv[1]).iterdir())
    return tf.data.TFRecordDataset(shards, num_parallel_reads=parallel_reads).batch(BATCH)


def parse(batch: tf.Tensor) -> object:
    return tf.io.parse_example(batch, FEATURES)


def step(mode: str) -> Work:
    initial = [tf.random.normal([784, 256], stddev=0.05), tf.zeros(256)]
    initial += [tf.random.normal([256, 10], stddev=0.05), tf.zeros(10)]
    weights = [tf.Variable(value) for value in initial]
    moments = [[tf.Variable(tf.zeros_like(value)) for _ in "mv"] for value in initial]
    count = tf.Variable(0.0)

    def train(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            hidden = tf.nn.relu(tf.nn.bias_add(images @ weights[0], weights[1]))
            logits = tf.nn.bias_add(hidden @ weights[2], weights[3])
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        steps = count.assign_add(1.0)
        adam = partial(tf.raw_ops.ResourceApplyAdam, lr=1e-3, beta1=0.9, beta2=0.999, epsilon=1e-7)
        adam = partial(adam, beta1_power=0.9**steps, beta2_power=0.999**steps)
        for weight, (m, v), gradient in zip(weights, moments, tape.gradient(loss, weights), strict=True):
            adam(var=weight.handle, m=m.handle, v=v.handle, grad=gradient)
        return loss

    run = train if mode == "eager" else tf.function(train, jit_compile=mode == "XLA")
    inputs = itertools.cycle(
        [
            (tf.cast(tf.io.decode_raw(batch["image"], tf.uint8), tf.float32) / 255, batch["label"])
            for batch in batches().map(parse).take(STEP_BATCHES)
        ]
    )

    def work() -> float:
        assert run(*next(inputs)).numpy() >= 0
        return 1

    return work


def pipeline(mode: str) -> Work:
    auto = tf.data.AUTOTUNE
    dataset = batches(auto if mode == "parallel reads" else None)
    dataset = dataset.map(parse) if mode == "plain" else dataset.map(parse, auto).prefetch(auto)

    def work() -> float:
        # Counted inside the runtime, so that Python's loop is left out.
        assert dataset.reduce(0, lambda total, batch: total + tf.size(batch["label"])) == RECORDS
        return RECORDS

    return work


WORKS: dict[str, Callable[[str], Work]] = {
    "add": add,
    "matmul 512": partial(matmul, 512),
    "matmul 1024": partial(matmul, 1024),
    "step": step,
    "pipeline": pipeline,
}


@cache
def warmed_up(order: str) -> Work:
    name, mode = order.split("/")
    work = WORKS[name](mode)
    work()
    work()
    return work


def rate(work: Work) -> float:
    done, started = 0.0, time.perf_counter()
    while (seconds := time.perf_counter() - started) < ROUND_SECONDS:
        done += work()
    return done / seconds


if __name__ == "__main__":
    tf.get_logger().setLevel("ERROR")
    print(tf.__version__, flush=True)
    for line in sys.stdin:
        print(rate(warmed_up(line.strip())), flush=True)
