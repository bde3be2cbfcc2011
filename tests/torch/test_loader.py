"""Our loader beside PyTorch's: the same batches and the same random numbers, with the files fetched ahead."""

import copy
import itertools
import multiprocessing
import os
import pickle
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data

import tensorweir
import tensorweir.torch
from processes import eventually, fetch

pytestmark = pytest.mark.usefixtures("node")

FILES, SIZE = 48, 40_000
MODULE_RNG = random.Random()


@pytest.fixture
def urls(bucket):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda n: bucket.put(f"set/{n:02}", bytes([n]) * SIZE), range(FILES)))


def augment(sample):
    return sample.data[-1], torch.rand(()).item()


class Resumable(data.Sampler):
    """Counts what it has given, and draws from a generator that it does not own."""

    def __init__(self, start=0):
        self.given = start

    def __iter__(self):
        for index in MODULE_RNG.sample(range(FILES), FILES)[self.given % FILES :]:
            self.given += 1
            yield index


class Endless(data.Sampler):
    """Its order depends on the numbers that the loop draws between its steps."""

    def __iter__(self):
        while True:
            yield (int(torch.randint(FILES, ())) + np.random.randint(2) + random.randrange(2)) % FILES


class Eager(data.Sampler):
    def __iter__(self):
        return iter(torch.randperm(FILES).split(7))


class FromFile(data.Sampler):
    """Shares its file's position with any forked process."""

    def __init__(self):
        self.file = tempfile.NamedTemporaryFile("w")  # noqa: SIM115
        self.file.writelines(f"{index * 5 % FILES:<2000}\n" for index in range(FILES))
        self.file.flush()
        self.lines = Path(self.file.name).open()  # noqa: SIM115

    def __iter__(self):
        self.lines.seek(0)
        return map(int, self.lines)


class FromQueue(data.Sampler):
    def __init__(self):
        self.queue = multiprocessing.SimpleQueue()

    def __iter__(self):
        for index in range(FILES):
            self.queue.put(index)
        return (self.queue.get() for _ in range(FILES))


class CountsOutside(data.Sampler):
    """Keeps its place in shared memory or in a file."""

    def __init__(self, in_file):
        self.in_file, self.count, self.folder = (
            in_file,
            multiprocessing.RawValue("i"),
            tempfile.TemporaryDirectory(),
        )

    def __iter__(self):
        for _ in range(FILES):
            if self.in_file:
                with Path(self.folder.name, "count").open("ab") as file:
                    index = file.write(b"x") and file.tell()
            else:
                index = self.count.value = self.count.value + 1
            yield index % FILES


def own_generator():
    return torch.Generator().manual_seed(5)


ARGUMENTS = {
    "in order": lambda _: {"batch_size": 5},
    "shuffled": lambda _: {"batch_size": 5, "shuffle": True, "drop_last": True},
    "own generator": lambda _: {"batch_size": 5, "shuffle": True, "generator": own_generator()},
    "unbatched": lambda _: {"batch_size": None, "shuffle": True},
    "replacement": lambda d: {"batch_size": 5, "sampler": data.RandomSampler(d, True, 200, own_generator())},
    "weighted": lambda _: {"batch_size": 5, "sampler": data.WeightedRandomSampler(range(FILES), 30)},
    "subset": lambda _: {"batch_size": 5, "sampler": data.SubsetRandomSampler(range(0, FILES, 2))},
    "distributed": lambda d: {"batch_size": 5, "sampler": data.DistributedSampler(d, 2, 1)},
    "resumed": lambda _: {"batch_size": 5, "sampler": Resumable(13)},
    "endless": lambda _: {"batch_size": 5, "sampler": Endless()},
    "from a file": lambda _: {"batch_size": 5, "sampler": FromFile()},
    "from a queue": lambda _: {"batch_size": 5, "sampler": FromQueue()},
    "counts in memory": lambda _: {"batch_size": 5, "sampler": CountsOutside(False)},
    "counts in a file": lambda _: {"batch_size": 5, "sampler": CountsOutside(True)},
    "eager batches": lambda _: {"batch_sampler": Eager()},
}
UNFORESEEABLE = {"endless", "from a queue", "counts in memory", "counts in a file"}
WORKERS = {
    "none": {},
    "two": {"num_workers": 2},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}


def seed():
    torch.manual_seed(1), random.seed(1), np.random.seed(1), MODULE_RNG.seed(1)


def history(loader):
    """Everything that a job could see of three epochs, the second of which it leaves early."""
    seen = []
    for epoch, steps in enumerate([50, 2, 50]):
        getattr(loader.sampler, "set_epoch", int)(epoch)
        for batch in itertools.islice(loader, steps):
            drawn = (
                torch.rand(()).item(),
                random.random(),
                np.random.rand(),
                getattr(loader.sampler, "given", 0),
            )
            seen.append(([torch.as_tensor(part).tolist() for part in batch], drawn))
    return seen, MODULE_RNG.random(), loader.generator and loader.generator.get_state().tolist()


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("arguments", ARGUMENTS)
def test_batches_and_random_numbers_are_pytorchs(arguments, workers, urls, caplog):
    dataset, histories = tensorweir.Dataset(urls, augment), []
    for loader in (data.DataLoader, tensorweir.torch.DataLoader):
        seed()
        histories.append(history(loader(dataset, **ARGUMENTS[arguments](dataset), **WORKERS[workers])))
    assert histories[0] == histories[1]
    assert not caplog.records


@pytest.mark.parametrize("arguments", sorted(set(ARGUMENTS) - UNFORESEEABLE))
def test_after_one_step_just_what_the_pass_will_read_is_fetched(arguments, urls, node):
    dataset = tensorweir.Dataset(urls, lambda sample: sample.data[0])
    seed()
    whole = data.DataLoader(range(FILES), **ARGUMENTS[arguments](dataset))
    expected = SIZE * len({index for batch in whole for index in torch.as_tensor(batch).flatten().tolist()})
    seed()
    batches = iter(tensorweir.torch.DataLoader(dataset, **ARGUMENTS[arguments](dataset)))
    next(batches)
    eventually(lambda: node.downloaded() == expected, "the prefetch")
    list(itertools.islice(batches, 100))
    assert (node.downloaded(), tensorweir.status()["plans"]) == (expected, [])


def test_without_a_forecast_a_batch_is_planned_before_its_first_item_is_read(urls, node):
    def wait_for_the_others(sample):
        eventually(lambda: node.downloaded() == 5 * SIZE, "the prefetch")
        return sample.data[0]

    joined = data.ConcatDataset([tensorweir.Dataset(urls, wait_for_the_others)])
    assert next(iter(tensorweir.torch.DataLoader(joined, 5, sampler=CountsOutside(False)))).tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_an_endless_sampler_whose_items_read_nothing_gets_going():
    assert (
        next(iter(tensorweir.torch.DataLoader(range(5), sampler=itertools.repeat(3), urls=lambda _: None)))
        == 3
    )


@pytest.mark.parametrize("workers", WORKERS)
def test_a_break_ends_the_plan_and_the_process_that_ran_ahead(workers, urls):
    class Cycle(data.Sampler):
        def __iter__(self):
            return itertools.cycle(range(FILES))

    loader = tensorweir.torch.DataLoader(
        tensorweir.Dataset(urls), sampler=Cycle(), name="cycle", **WORKERS[workers]
    )
    for _ in loader:
        assert [plan["name"] for plan in tensorweir.status()["plans"]] == ["cycle"]
        break
    eventually(lambda: not tensorweir.status()["plans"], "the plan's end")
    children = [*Path("/proc/self/task").glob("*/children")]
    ours = Path("/proc/self/cmdline").read_bytes()

    def forks():
        pids = " ".join(path.read_text() for path in children if path.exists()).split()
        return [pid for pid in pids if Path(f"/proc/{pid}/cmdline").read_bytes() in (ours, b"")]

    eventually(lambda: len(forks()) == (2 if workers == "persistent" else 0), "the child's end")


def test_a_pass_is_planned_again_on_a_new_node(urls, node):
    batches = iter(
        tensorweir.torch.DataLoader(tensorweir.Dataset(urls, lambda sample: sample.data[0]), batch_size=4)
    )
    first = next(batches).tolist()
    node.kill()
    some = [index for batch in itertools.islice(batches, 3) for index in batch.tolist()]
    eventually(lambda: node.downloaded() == (FILES - 4) * SIZE, "the prefetch")
    assert first + some + [index for batch in batches for index in batch.tolist()] == list(range(FILES))


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_a_missing_file_fails_its_own_batch_only(context, urls, bucket):
    dataset = tensorweir.Dataset([*urls, bucket.url("set/10-missing")])
    workers = {"num_workers": 1, "multiprocessing_context": context} if context else {}
    batches = iter(tensorweir.torch.DataLoader(dataset, batch_size=10, **workers))
    assert next(batches).key[0] == "00"
    with pytest.raises(FileNotFoundError, match="10-missing"):
        next(batches)
    assert [batch.key[0] for batch in batches] == ["19", "29", "39"]


def test_splits_and_joins_of_our_datasets_are_planned(urls, node):
    train, _ = data.random_split(tensorweir.Dataset(urls[:30], augment), [20, 10])
    joined = data.ConcatDataset([train, [(0, 0.0)] * 5, tensorweir.Dataset(urls[30:], augment)])
    batches = iter(tensorweir.torch.DataLoader(joined))
    next(batches)
    eventually(lambda: node.downloaded() == (FILES - 10) * SIZE, "the prefetch")


def test_urls_plans_for_a_folder_on_a_mount_and_for_ranges(urls, bucket, node, weir, tmp_path):
    import torchvision

    (mount := tmp_path / "mount").mkdir()
    weir.output("start", f"--mount={mount}={bucket.url()}")
    folder = torchvision.datasets.DatasetFolder(
        mount, lambda path: Path(path).read_bytes()[0], is_valid_file=bool
    )
    loader = tensorweir.torch.DataLoader(
        folder, 4, True, num_workers=1, urls=lambda index: folder.samples[index][0]
    )
    batches = iter(loader)
    eventually(lambda: node.downloaded() == FILES * SIZE, "the prefetch")
    assert sorted(index for batch, _ in batches for index in batch.tolist()) == list(range(FILES))

    large = bucket.put("large", bytes(range(256)) * 200_000)

    class Records:
        def __len__(self):
            return 20

        def __getitem__(self, index):
            return tensorweir.read(*self.where(index))[0]

        def where(self, index):
            return large, index * 2_000_001, index * 2_000_001 + 100

    batches = iter(tensorweir.torch.DataLoader(Records(), urls=Records().where))
    next(batches)
    eventually(lambda: tensorweir.status()["plans"][0]["prefetched_to"] == 20, "the prefetch")
    assert [int(batch) for batch in batches] == [index * 2_000_001 % 256 for index in range(1, 20)]
    assert node.downloaded() < FILES * SIZE + 21 * 66_000


def test_steps_are_marked_once_also_under_watch_which_keeps_persistent_workers(urls):
    dataset = tensorweir.Dataset(urls, lambda _: os.getpid())
    loader = tensorweir.torch.DataLoader(dataset, batch_size=8, num_workers=1, persistent_workers=True)
    metrics = f"{tensorweir.status()['address']}metrics"
    workers = {
        int(batch[0])
        for each in (tensorweir.watch(loader), loader, tensorweir.watch(loader))
        for batch in each
    }
    assert len(workers) == 1
    assert len(list(tensorweir.torch.DataLoader(dataset, batch_size=24))) == 2, "as for validation"
    eventually(lambda: b"weir_step_duration_seconds_count 20\n" in fetch(metrics), "the steps")

    plain = tensorweir.watch(data.DataLoader(range(6), batch_size=2))
    for each in (copy.copy(plain), pickle.loads(pickle.dumps(plain))):
        assert (isinstance(each, data.DataLoader), len(each), len(list(each))) == (True, 3, 3)
    eventually(lambda: b"weir_step_duration_seconds_count 26\n" in fetch(metrics), "the steps")
