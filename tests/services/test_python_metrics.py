"""A job's own counters, gauges and samplers, as its node exports them."""

import json
import math
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import Request

import pytest

import tensorweir
from collectors import samples, scrape
from processes import PATIENCE_SECONDS, eventually, fetch, free_address, serve
from product import BINARY, ROOT


@contextmanager
def run_node(folder, address):
    command = [BINARY, "start", "--foreground", "--listen", address]
    env = {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    with serve(command, ready_url=f"http://{address}/healthz", log=folder / "weir.log", env=env):
        yield address


@pytest.fixture
def node(tmp_path):
    with run_node(tmp_path, free_address()) as address:
        yield address


def start_job(folder, address, code, **env):
    script = folder / "train.py"
    script.write_text("import multiprocessing, sys, tensorweir\n" + textwrap.dedent(code))
    env |= {"PYTHONPATH": str(ROOT / "python"), "WEIR_LISTEN": address}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, script], env=env, text=True, **pipes)


def finish(job):
    _, stderr = job.communicate("\n", timeout=PATIENCE_SECONDS)
    assert job.returncode == 0, stderr
    return stderr


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_add_to_their_rank_and_ranks_stay_apart(node, tmp_path, method):
    code = f"""
        def work(counter):
            for _ in range(1000):
                counter.increment(split='a "b"\\n')

        if __name__ == "__main__":
            counter = tensorweir.Counter("train/samples", "Samples.", ["split"])
            counter.increment(0.5, split='a "b"\\n')
            context = multiprocessing.get_context("{method}")
            workers = [context.Process(target=work, args=[counter]) for _ in range(3)]
            [worker.start() for worker in workers]
            [worker.join() for worker in workers]
    """
    ranks = [start_job(tmp_path, node, code, RANK=rank, WORLD_SIZE="2") for rank in "01"]
    assert not any("cannot export" in finish(job) for job in ranks)
    for rank in "01":
        assert scrape(node, "train_samples_total", job_name="train.py", rank=rank, split='a "b"\n') == [
            3000.5
        ]


def test_a_pool_that_is_left_keeps_its_counts(node, tmp_path):
    code = """
        for _ in range(20):
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.map(tensorweir.Counter("c").increment, [1] * 200)
    """
    finish(start_job(tmp_path, node, code))
    assert scrape(node, "c_total") == [4000]


def test_a_pool_still_ends_a_worker_that_never_lets_go_of_the_interpreter(node, tmp_path):
    code = """
        import re

        def work():
            tensorweir.Counter("c").increment()
            has_begun.set()
            re.fullmatch("(a*)*b", "a" * 100)

        context = multiprocessing.get_context("fork")
        has_begun = context.Event()
        with context.Pool(1) as pool:
            result = pool.apply_async(work)
            has_begun.wait()
            result.wait(0.1)
    """
    assert finish(start_job(tmp_path, node, code)) == ""


def test_gauges_and_samplers_arrive_and_a_changed_script_starts_afresh(node, tmp_path):
    code = """
        gauge, sampler = tensorweir.Gauge("g", labels="k"), tensorweir.Sampler("s", buckets={})
        gauge.set(1, k="last"), gauge.set(-2.5, k="last"), gauge.set(float("inf"), k="odd")
        for sample in [1, 1.5, 5, float("nan")]:
            sampler.add(sample)
    """
    for buckets in [[7], [1, 2], [1, 2]]:
        finish(start_job(tmp_path, node, code.format(buckets)))
    text = fetch(f"http://{node}/metrics").decode()
    assert samples(text, "g", k="last") == [-2.5]
    assert math.isnan(*samples(text, "g", k="odd"))
    assert (samples(text, "s_bucket"), samples(text, "s_sum")) == ([2, 4, 8], [15])


def test_counts_wait_for_a_node_that_starts_late(tmp_path):
    code = """
        import time
        counter = tensorweir.Counter("c", labels=["id"])
        for id in range(12_000):
            counter.increment(id=id)
        time.sleep(1.5)
        counter.increment(5, id=0)
        print(flush=True)
        sys.stdin.readline()
    """
    address = free_address()
    job = start_job(tmp_path, address, code)
    job.stdout.readline()
    with run_node(tmp_path, address):
        eventually(lambda: sum(scrape(address, "c_total")) == 12_005, "all counts")
        assert scrape(address, "c_total", id="__overflow__") == [2000]
        finish(job)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: tensorweir.Counter("weir/reads"),
        lambda: tensorweir.Counter("durée"),
        lambda: tensorweir.Gauge("g", labels=["rank"]),
        lambda: tensorweir.Sampler("s", buckets=[2, 1]),
        lambda: tensorweir.Counter("c").increment(-1),
        lambda: tensorweir.Counter("c", labels=["a"]).increment(b=1),
    ],
)
def test_a_mistake_is_raised_where_it_is_made(mistake):
    with pytest.raises(ValueError, match=r"reserved|ASCII|rise|labels"):
        mistake()


@pytest.mark.parametrize(
    "bad",
    [
        {"name": "weir_build_info", "type": "gauge", "value": 7},
        {"name": "c", "type": "counter", "increase": -1},
        {"name": "s", "type": "sampler", "limits": [1], "counts": [1], "sum": 1},
    ],
)
def test_the_node_refuses_a_bad_series_and_keeps_the_others(node, bad):
    body = {"sender": 1, "sequence": 1, "series": [bad, {"name": "good", "type": "gauge", "value": 1}]}
    headers = {"Content-Type": "application/json"}
    with pytest.raises(HTTPError, match="400"):
        fetch(Request(f"http://{node}/api/v1/metrics", json.dumps(body).encode(), headers))
    assert scrape(node, "good") == scrape(node, "weir_build_info") == [1]
