"""examples/data_service.rs as a consumer of a stock dispatcher and its workers."""

import json
import signal
from collections import Counter

import pytest

from product import BINARY

EXAMPLE = BINARY.parent / "examples/data_service"
COUNT = 200
# A worker spends 10 ms on each of these, so an epoch lasts long enough to be disturbed.
SLOW = f"tf.data.Dataset.range({COUNT}).apply(testing.sleep(10_000))"
DATASETS = f"""
    from tensorflow.python.data.experimental.ops import testing

    def register(name, dataset, compression="AUTO"):
        tf.data.experimental.service.register_dataset(address, dataset, compression, name)

    def kinds(n):
        text = tf.stack([tf.strings.as_string(n), "", "text"])
        nothing = tf.zeros([0, 3]), tf.constant([], tf.string)
        return n, text, *nothing, tf.fill([2], tf.cast(n, tf.float16)), n > 0, tf.fill([300_000], n)

    for compression in ["AUTO", "SNAPPY", None]:
        register(f"numbers-{{compression}}", tf.data.Dataset.range({COUNT}), compression)
        register(f"kinds-{{compression}}", tf.data.Dataset.range(2).map(kinds), compression)
        register(f"slow-{{compression}}", {SLOW}, compression)
    register("kinds-disabled", tf.data.Dataset.range(2).map(kinds))
    register("empty", tf.data.Dataset.from_tensor_slices(["", ""]), "SNAPPY")
    register("faulty", tf.data.Dataset.from_tensor_slices(["1", "two"]).map(tf.strings.to_number))
"""
EVERY = list(range(COUNT))


def start_service(tensorflow, datasets, workers, **config):
    dispatcher = tensorflow.dispatcher(**config)
    servers = [dispatcher, *(tensorflow.data_worker(dispatcher) for _ in range(workers))]
    for server in servers:
        server.start()
    tensorflow.python(f"    address = 'grpc://{dispatcher.address}'{datasets}").output()
    return servers


def start_slow_service(tensorflow, workers, **config):
    datasets = f"""
    from tensorflow.python.data.experimental.ops import testing
    tf.data.experimental.service.register_dataset(address, {SLOW}, dataset_id="slow")
    """
    return start_service(tensorflow, datasets, workers, **config)


@pytest.fixture(scope="module")
def address(namespace):
    with namespace.scope():
        yield f"grpc://{start_service(namespace, DATASETS, workers=2)[0].address}"


def numbers(lines, epoch=0):
    elements = (json.loads(line) for line in lines)
    scalars = (element["components"][0] for element in elements if element["epoch"] == epoch)
    return sorted(json.loads(scalar.removeprefix("int64 [] "))[0] for scalar in scalars)


def read(namespace, *arguments):
    return namespace.run(EXAMPLE, *arguments).splitlines()


def failure(namespace, *arguments):
    with pytest.raises(AssertionError) as failed:
        read(namespace, *arguments)
    return str(failed.value)


def disturbed(tensorflow, dispatcher, disturb, *options):
    """The numbers and the exit code of an epoch in which `disturb` is called."""
    with tensorflow.start(EXAMPLE, dispatcher.address, "slow", *options) as consumer:
        lines = [consumer.stdout.readline() for _ in range(20)]
        disturb()
        return numbers([*lines, *consumer.stdout]), consumer.wait()


@pytest.mark.parametrize("compression", ["AUTO", "SNAPPY", None])
def test_dynamic_sharding_delivers_each_element_once_in_each_epoch(namespace, address, compression):
    lines = read(namespace, address, f"numbers-{compression}", "--dynamic", "--epochs=2")
    assert numbers(lines, epoch=0) == numbers(lines, epoch=1) == EVERY


@pytest.mark.parametrize("compression", ["SNAPPY", None])
def test_two_consumers_share_each_epoch_of_a_job(namespace, address, compression):
    command = [EXAMPLE, address, f"slow-{compression}", "--dynamic", "--epochs=2", f"--job=j-{compression}"]
    with namespace.start(*command) as one, namespace.start(*command) as other:
        shares = [consumer.communicate()[0].splitlines() for consumer in (one, other)]
        assert (one.returncode, other.returncode) == (0, 0)
    for epoch in range(2):
        assert all(numbers(share, epoch) for share in shares)
        assert numbers(shares[0] + shares[1], epoch) == EVERY


def test_a_job_is_shared_with_the_python_client(namespace, address):
    python = namespace.python(f"""
        service = tf.data.experimental.service
        spec = tf.TensorSpec([], tf.int64)
        dataset = service.from_dataset_id("distributed_epoch", {address!r}, "slow-AUTO", spec, "mixed")
        seen = []
        for number in dataset:
            seen.append(int(number))
            print("reading")
        print(seen)
    """)
    python.wait_for("reading")
    ours = numbers(read(namespace, address, "slow-AUTO", "--dynamic", "--job=mixed"))
    assert ours
    assert sorted(ours + json.loads(python.output().splitlines()[-1])) == EVERY


def test_without_sharding_each_worker_yields_everything(namespace, address):
    assert numbers(read(namespace, address, "numbers-AUTO")) == sorted(2 * EVERY)


@pytest.mark.parametrize("dataset", ["kinds-SNAPPY", "kinds-None", "kinds-disabled --uncompressed"])
def test_numbers_strings_and_empty_tensors(namespace, address, dataset):
    lines = read(namespace, address, *dataset.split(), "--dynamic")
    assert sorted(json.loads(line)["components"] for line in lines) == [
        [
            f"int64 [] [{n}]",
            f'string [3] [b"{n}", b"", b"text"]',
            "float32 [0, 3] []",
            "string [0] []",
            f"float16 [2] [{n}.0, {n}.0]",
            f"bool [] [{json.dumps(n > 0)}]",
            f"int64 [300000] [{16 * f'{n}, '}..]",
        ]
        for n in range(2)
    ]


def test_an_element_of_no_bytes(namespace, address):
    lines = read(namespace, address, "empty", "--dynamic")
    assert [json.loads(line)["components"] for line in lines] == 2 * [['string [] [b""]']]


def test_errors_name_their_cause(namespace, address):
    assert "not found" in failure(namespace, address, "no-such-dataset")
    assert "could not correctly convert string: two" in failure(namespace, address, "faulty")


def test_a_worker_that_joins_is_read(tensorflow):
    dispatcher, first = start_slow_service(tensorflow, workers=1)

    def join():
        # Held still, so that the epoch cannot end before the newcomer is there.
        first.signal(signal.SIGSTOP)
        tensorflow.data_worker(dispatcher).start()
        first.signal(signal.SIGCONT)

    assert disturbed(tensorflow, dispatcher, join, "--dynamic") == (EVERY, 0)
    dispatcher, first = start_slow_service(tensorflow, workers=1)
    assert disturbed(tensorflow, dispatcher, join) == (sorted(2 * EVERY), 0)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_lost_worker_costs_only_what_it_held(tensorflow, how):
    dispatcher, _, victim = start_slow_service(tensorflow, workers=2)
    flags = ["--dynamic", "--timeout=2s", "--allow-loss"]
    seen, code = disturbed(tensorflow, dispatcher, lambda: victim.signal(how), *flags)
    assert code == 0
    assert set(Counter(seen).values()) == {1}
    assert len(seen) >= COUNT - 20


def test_by_default_a_pass_that_loses_elements_fails(tensorflow, capfd):
    dispatcher, worker = start_slow_service(tensorflow, workers=1)
    assert disturbed(tensorflow, dispatcher, worker.kill, "--dynamic")[1] == 1
    assert "a worker is lost, with the elements that it held" in capfd.readouterr().err


def test_later_epochs_are_whole_without_a_dead_worker(tensorflow):
    datasets = f"""
    tf.data.experimental.service.register_dataset(address, tf.data.Dataset.range({COUNT}), dataset_id="fast")
    """
    dispatcher, _, victim = start_service(tensorflow, datasets, workers=2)
    victim.kill()
    lines = read(tensorflow, dispatcher.address, "fast", "--dynamic", "--epochs=3", "--timeout=1s")
    assert [numbers(lines, epoch) for epoch in range(3)] == 3 * [EVERY]


def test_losing_the_last_worker_is_an_error(tensorflow, capfd):
    dispatcher, worker = start_slow_service(tensorflow, workers=1)
    assert disturbed(tensorflow, dispatcher, worker.kill, "--dynamic", "--timeout=1s", "--allow-loss")[1] == 1
    assert "no worker is left" in capfd.readouterr().err


@pytest.mark.parametrize("journal", [True, False])
def test_a_restarted_dispatcher_goes_on_only_from_a_journal(tensorflow, tmp_path, capfd, journal):
    config = {"work_dir": str(tmp_path), "fault_tolerant_mode": True} if journal else {}
    dispatcher, _ = start_slow_service(tensorflow, workers=1, **config)

    def restart():
        dispatcher.kill()
        dispatcher.start()

    seen, code = disturbed(tensorflow, dispatcher, restart, "--dynamic")
    assert set(Counter(seen).values()) == {1}
    if journal:
        assert code == 0
        # The reply that carried a split may have died with the dispatcher.
        assert len(seen) >= COUNT - 1
    else:
        assert code == 1
        assert "tf.data service" in capfd.readouterr().err
