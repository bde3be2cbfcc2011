"""Remote devices on stock TensorFlow workers: the example, and the tests of `cluster/tests/tensorflow`."""

import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

from product import BINARY, ROOT

EXAMPLE = BINARY.parent / "examples/data_parallel"
RUST_TESTS = [
    f"{path.stem}::{name}"
    for path in sorted((ROOT / "cluster/tests/tensorflow").glob("*.rs"))
    for name in re.findall(r"#\[ignore.*\nfn (\w+)", path.read_text())
]


def weights(namespace, folder):
    """Those of the last checkpoint, as TensorFlow reads them."""
    prefix = max(folder.glob("*.index"), key=lambda path: path.stat().st_mtime_ns).with_suffix("")
    reader = namespace.python(f"""
        checkpoint = tf.train.load_checkpoint({str(prefix)!r})
        print([float(value) for name in ("hidden", "output") for value in checkpoint.get_tensor(name).flat])
    """)
    return np.array(json.loads(reader.output().splitlines()[-1]))


def losses(output):
    return [float(loss) for loss in re.findall(r"^epoch \d+: loss ([\d.]+)", output, re.MULTILINE)]


@pytest.fixture(scope="module")
def local(namespace, tmp_path_factory):
    """The losses and weights of the example on local devices."""
    folder = tmp_path_factory.mktemp("local")
    trained = losses(namespace.run(EXAMPLE, folder))
    assert trained[-1] < trained[0] / 3
    return trained, weights(namespace, folder)


def config(workers):
    return json.dumps({"cluster": {"worker": [worker.address for worker in workers]}})


def assert_matches(local, output, trained):
    np.testing.assert_allclose(losses(output), local[0], rtol=1e-3, atol=2e-5)
    np.testing.assert_allclose(trained, local[1], atol=1e-4)


def test_two_workers_train_as_local_devices_do(tensorflow, local, tmp_path):
    workers = tensorflow.workers(2)
    for worker in workers:
        worker.start()
    output = tensorflow.run(EXAMPLE, tmp_path, TF_CONFIG=config(workers))
    assert "lost" not in output
    assert_matches(local, output, weights(tensorflow, tmp_path))


@pytest.mark.parametrize("victim", [0, 1])
def test_training_survives_a_worker_that_is_killed_and_restarted(tensorflow, local, tmp_path, victim):
    workers = tensorflow.workers(2)
    with tensorflow.start(EXAMPLE, tmp_path, TF_CONFIG=config(workers)) as job:
        # They start after the job, which waits for them.
        for worker in workers:
            worker.start()
        output = job.stdout.readline() + job.stdout.readline()
        workers[victim].kill()
        while not (line := job.stdout.readline()).startswith("lost a worker"):
            assert line, output
            output += line
        assert f"task:{victim}" in line
        workers[victim].start()
        rest = job.stdout.read()
        assert job.wait() == 0, rest
    assert rest.startswith("resuming from")
    assert_matches(local, output + rest, weights(tensorflow, tmp_path))


def resident_bytes(server):
    return int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


ORDERS = {
    "address": lambda server: server.address,
    "memory": resident_bytes,
    "start": lambda server: server.start(),
    "kill": lambda server: server.kill(),
    "freeze": lambda server: server.freeze(),
    "thaw": lambda server: server.signal(signal.SIGCONT),
}


@pytest.mark.parametrize("name", RUST_TESTS)
def test_in_rust(tensorflow, name):
    servers = tensorflow.workers(3)
    spare = [servers[0].address, tensorflow.free_address(), servers[2].address]
    servers.append(tensorflow.worker({"worker": spare}, 1))
    for server in servers:
        server.start()
    built = (path for path in BINARY.parent.glob("deps/tensorflow-*") if not path.suffix)
    program, output = max(built, key=lambda path: path.stat().st_mtime_ns), ""
    with tensorflow.start(program, "--ignored", "--exact", "--nocapture", name) as test:
        for line in test.stdout:
            output += line
            if order := re.fullmatch(r"order: (\w+) (\d)\n", line):
                print(ORDERS[order[1]](servers[int(order[2])]), file=test.stdin, flush=True)
    if "1 passed" not in output:
        pytest.fail(output, pytrace=False)
