"""Whose reads are whose through every door, and what is said of each job."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from browser import open_page
from processes import PATIENCE_SECONDS, eventually, fetch, free_address
from product import BINARY, ROOT

expect.set_options(timeout=30_000)


@pytest.fixture
def served(weir, bucket, mnt, tmp_path):
    """Starts a node with all three doors, and gives it with a way to run Python jobs on it."""
    for name in "abc":
        bucket.put(name, name.encode() * 1000)
    s3, socket = free_address(), str(tmp_path / "socket")
    flags = ("--s3-listen", s3, "--mount", f"{mnt}={bucket.url()}", "--cache-dir", tmp_path / "cache")

    class Served:
        endpoint, folder = f"http://{s3}/data/", mnt

        @contextmanager
        def start(self):
            with weir.start(
                "start", "--foreground", f"data={bucket.url()}", *flags, WEIR_SOCKET=socket
            ) as running:
                try:
                    yield running
                finally:
                    weir.output("stop", WEIR_SOCKET=socket)

        def run(self, running, name, code, **env):
            script = tmp_path / name
            script.write_text("import os, time, urllib.request, tensorweir\n" + textwrap.dedent(code))
            env |= {"PYTHONPATH": str(ROOT / "python"), "WEIR_SOCKET": socket, "WEIR_LISTEN": running.address}
            return subprocess.run([sys.executable, script], env=env, timeout=4 * PATIENCE_SECONDS).returncode

    return Served()


def jobs_of(running):
    return {job["name"]: job for job in json.loads(fetch(f"http://{running.address}/api/v1/jobs"))["jobs"]}


def test_reads_through_every_door_and_by_workers_are_the_callers(served, bucket):
    job = f"""
        tensorweir.read("{bucket.url("a")}")
        if not os.fork():
            urllib.request.urlopen("{served.endpoint}b").read()
            os._exit(0)
        os.wait()
        open("{served.folder}/c").read()
    """
    with served.start() as running:
        assert served.run(running, "train.py", job, RANK="3", WORLD_SIZE="4") == 0
        loop = f"for _ in 1 2 3; do cat {served.folder}/c; done"
        subprocess.run(["sh", "-c", loop], check=True, capture_output=True)
        jobs = jobs_of(running)
        [rank] = jobs["train.py"]["ranks"]
        assert (rank["rank"], rank["missed_bytes"], jobs["train.py"]["end"]) == (3, 3000, "finished")
        # The kernel has served these, and tells of a close only afterwards.
        eventually(lambda: jobs_of(running)["cat"]["ranks"][0]["read_bytes"] == 3000, "three reads by cat")
        series = b'weir_rank_missed_bytes_total{job_name="train.py",rank="3"} 3000'
        eventually(lambda: series in fetch(f"http://{running.address}/metrics"), "the rank's metric")


def test_a_job_that_raises_has_failed_and_a_later_node_knows_it_and_its_files(served, weir, bucket, chromium):
    job = f"""
        for step in tensorweir.watch(range(5), "<b>fit</b>"):
            tensorweir.read("{bucket.url("a")}")
            tensorweir.report(loss=float("nan"), large=1.2e10, **{{f"m{{n}}": n for n in range(20)}})
            assert step < 4
    """
    with served.start() as running:
        assert served.run(running, "train.py", job) == 1
        assert jobs_of(running)["<b>fit</b>"]["end"] == "failed"
        with open_page(chromium, f"http://{running.address}/#runtime") as page:
            expect(page.get_by_role("region", name="loss").locator(".latest")).to_have_text("NaN")
            expect(page.get_by_role("region", name="large").locator(".latest")).to_have_text("1.20e+10")
            expect(page.get_by_role("region", name="Ops by time")).to_be_hidden()
    assert 'Job "<b>fit</b>", failed' in weir.output("status", "--history").decode()

    with served.start() as running, open_page(chromium, f"http://{running.address}/") as page:
        page.get_by_role("link", name="<b>fit</b>").click()
        expect(page.get_by_role("region", name="Verdict")).to_contain_text("The job has failed.")
        page.get_by_role("link", name="Cache", exact=True).click()
        expect(page.locator(".files td:first-child")).to_have_text([bucket.url("a")])


def test_two_runs_are_compared_and_a_chart_is_read_by_touch(served, chromium):
    with served.start() as running:
        for name, seconds in [("slow.py", 0.2), ("fast.py", 0.05)]:
            served.run(running, name, f"for _ in tensorweir.watch(range(8)): time.sleep({seconds})")
        with open_page(chromium, f"http://{running.address}/", has_touch=True) as page:
            page.get_by_role("link", name="Compare with slow.py").click()
            expect(page.get_by_role("region", name="Side by side")).to_contain_text("as fast")
            page.get_by_role("group", name="Step time").tap()
            expect(page.locator(".readout")).to_contain_text("computing")


def test_a_double_click_evicts_one_file(served, chromium):
    with served.start() as running, open_page(chromium, f"http://{running.address}/#cache") as page:
        for name in "abc":
            fetch(served.endpoint + name)
        expect(names := page.locator(".files td:first-child")).to_have_count(3)
        page.get_by_role("button", name="Evict").first.dblclick(delay=200)
        page.wait_for_timeout(1500)
        expect(names).to_have_count(2)


@pytest.mark.parametrize("source", ["dataset", "generator", "Sequence()"])
def test_keras_fit_tells_waiting_from_working(served, source):
    job = f"""
        import keras, numpy as np, tensorflow as tf, tensorweir.keras
        def batch():
            time.sleep(0.1)
            return np.ones((2, 3), "float32"), np.ones((2, 1), "float32")
        class Sequence(keras.utils.PyDataset):
            num_batches = 10
            def __getitem__(self, index):
                return batch()
        generator = (batch() for _ in range(100))
        shapes = (tf.TensorSpec((2, 3)), tf.TensorSpec((2, 1)))
        dataset = tf.data.Dataset.from_generator(lambda: generator, output_signature=shapes)
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        options = dict(epochs=3, steps_per_epoch=10, validation_data=batch(), verbose=0)
        tensorweir.keras.fit(model, {source}, **options)
    """
    with served.start() as running:
        assert served.run(running, "fit.py", job) == 0
        [rank] = jobs_of(running)["fit.py"]["ranks"]
    assert [(one["name"], one["steps"]) for one in rank["loaders"]] == [("train", 30), ("validation", 3)]
    assert (rank["diagnosis"]["state"], "val_loss" in rank["values"]) == ("slow", True)


def test_the_staged_jobs_get_their_verdicts():
    """Those that have no prediction to time."""
    names = ["crowded_out", "unknown_size", "checkpoints", "checkpoints_between", "no_reads", "hung"]
    command = [ROOT / "scripts/stage-jobs", *names]
    done = subprocess.run(command, env=os.environ | {"WEIR": str(BINARY)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
