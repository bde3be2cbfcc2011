"""Versions come and go in a bucket while clients keep asking."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from browser import open_page, run_chromium
from processes import eventually
from serving import floats, predict, predict_request, save


def files_of(folder, number):
    """A model that adds its own number, by the keys of its files."""
    added = tf.Variable(float(number))
    model = save(
        folder / str(number), {"added": added}, serving_default=(lambda x: {"y": x + added}, floats(None))
    )
    return {
        f"m/{path.relative_to(folder)}": path.read_bytes()
        for path in sorted(model.rglob("*"))
        if path.is_file()
    }


def upload(bucket, files):
    for key, data in files.items():
        bucket.put(key, data)


def test_versions_are_swapped_under_load_and_no_request_fails(weir, bucket, tmp_path):
    one, two, three = (files_of(tmp_path, number) for number in [1, 2, 3])
    upload(bucket, one)
    done = threading.Event()

    def by_rest():
        return server.ok("m:predict", {"instances": [0]})["predictions"][0]

    def by_grpc():
        reply = server.stub.Predict(predict_request("m", x=[0.0]))
        assert reply.outputs["y"].float_val == [reply.model_spec.version.value]
        return reply.model_spec.version.value

    def keep_asking(ask):
        seen = set()
        while not done.is_set():
            seen.add(ask())
        return seen

    with predict(weir, bucket.url("m"), "--poll-interval=50ms") as server, ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(keep_asking, ask) for ask in [by_rest, by_grpc] * 2]
        try:
            # An upload that is half done is a broken version, which says why.
            bucket.put("m/2/saved_model.pb", two["m/2/saved_model.pb"])
            broken = eventually(lambda: server.states("m").get(2), "a broken version")
            assert (broken["state"], "variables" in broken["status"]["error_message"]) == ("END", True)
            assert by_rest() == 1
            assert 'weir_predict_version_up{model="m",version="2"} 0' in server.metrics()
            upload(bucket, two)
            eventually(lambda: by_rest() == 2, "the second version")
            assert server.states("m").keys() == {2}
            eventually(lambda: 'version="1"' not in server.metrics(), "the end of the old series")

            upload(bucket, three | {"m/3/saved_model.pb": three["m/3/saved_model.pb"][:999]})
            server.running.wait_for("cannot serve version 3")
            assert by_grpc() == 2
            # Deleting the newest versions rolls back.
            for key in two | three:
                bucket.delete(key)
            eventually(lambda: server.states("m").keys() == {1}, "the first version again")
            for key in one:
                bucket.delete(key)
            eventually(lambda: 'weir_predict_source_up{model="m"} 0' in server.metrics(), "an empty folder")
            assert by_rest() == 1
        finally:
            done.set()
        assert set().union(*(client.result() for client in clients)) == {1, 2}


def test_several_versions_and_what_the_dashboard_shows(weir, bucket, tmp_path):
    upload(bucket, files_of(tmp_path, 1) | files_of(tmp_path, 2) | {"m/3/saved_model.pb": b"<b>no</b>"})
    with predict(weir, f"sum={bucket.url('m/')}", "--keep-versions=2") as server, run_chromium() as browser:
        replies = [server.ok(f"sum{path}:predict", {"instances": [0]}) for path in ["", "/versions/1"]]
        assert replies == [{"predictions": [2]}, {"predictions": [1]}]
        assert b"not served" in weir.output("status", server.running.address)
        with open_page(browser, f"http://{server.running.address}/") as page:
            card = page.get_by_role("region", name="Serving sum")
            assert "Version 3 is not served" in card.inner_text()
            assert card.locator("tbody tr").nth(1).inner_text().split()[:4] == [
                "serving_default",
                "1",
                "1",
                "0",
            ]


def test_it_does_not_start_with_nothing_to_serve(weir, bucket):
    bucket.put("m/1/saved_model.pb", b"damaged")
    for key, words in [("m", b"m/1/saved_model.pb"), ("typo", b"typo")]:
        done = weir.run(
            "predict",
            bucket.url(key),
            "--rest-listen=127.0.0.1:0",
            "--grpc-listen=127.0.0.1:0",
            "--listen=127.0.0.1:0",
        )
        assert (done.returncode, words in done.stderr) == (1, True), done.stderr


def vocabulary_model(folder):
    (folder / "words.txt").write_text("a\nb\n")
    lines = tf.lookup.TextFileIndex
    words = tf.lookup.TextFileInitializer(
        str(folder / "words.txt"), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
    )
    table, text = tf.lookup.StaticHashTable(words, -1), tf.TensorSpec([None], tf.string, "x")
    return save(folder / "words", {"table": table}, serving_default=(lambda x: {"y": table[x]}, text))


def test_a_version_waits_for_its_vocabulary(weir, bucket, tmp_path):
    model = vocabulary_model(tmp_path)
    files = {
        f"m/2/{path.relative_to(model)}": path.read_bytes() for path in model.rglob("*") if path.is_file()
    }
    vocabulary = {"m/2/assets/words.txt": files.pop("m/2/assets/words.txt")}
    upload(bucket, files_of(tmp_path, 1) | files)
    with predict(weir, bucket.url("m"), "--poll-interval=50ms") as server:
        assert "assets/words.txt is missing" in server.states("m")[2]["status"]["error_message"]
        upload(bucket, vocabulary)
        eventually(lambda: server.states("m").keys() == {2}, "the whole version")
        assert server.ok("m:predict", {"instances": ["b", "c"]}) == {"predictions": [1, -1]}


def test_a_vocabulary_that_was_half_copied_is_read_again(weir, tmp_path):
    def ids():
        return server.ok("words:predict", {"instances": ["a", "b"]})["predictions"]

    model = vocabulary_model(tmp_path)
    (model / "assets/words.txt").write_text("a\n")
    with predict(weir, model, "--poll-interval=50ms") as server:
        assert ids() == [0, -1]
        with (model / "assets/words.txt").open("a") as words:
            words.write("b\n")
        eventually(lambda: ids() == [0, 1], "the whole vocabulary")


def times(factor):
    return lambda x: {"y": x * factor}, floats(None)


UNSUPPORTED = (lambda x: {"y": tf.raw_ops.PyFunc(input=[x], token="t", Tout=[tf.float32])[0]}, floats(None))


def publish(folder, number, **signatures):
    """The version appears all at once."""
    folder.mkdir(exist_ok=True)
    save(folder.parent / "staged", **signatures).rename(folder / str(number))


def result(server, signature="", path="m"):
    return server.ok(f"{path}:predict", {"signature_name": signature, "instances": [1]})["predictions"][0]


def test_a_signature_goes_only_with_the_folder_of_the_old_version(weir, tmp_path):
    def refusal(number):
        state = eventually(lambda: server.states("m").get(number), "a refused version")
        return state["status"]["error_message"]

    folder = tmp_path / "m"
    publish(folder, 1, a=times(1))
    with predict(weir, folder, "--poll-interval=50ms") as server:
        publish(folder, 2, a=times(2), b=times(2))
        assert "lacks a default signature" in refusal(2)
        publish(folder, 3, serving_default=times(3))
        assert "lacks the signature `a`" in refusal(3)
        assert "delete the folder of version 1" in refusal(3)
        assert (result(server), result(server, "a")) == (1, 1)
        shutil.rmtree(folder / "1")
        eventually(lambda: result(server) == 3, "the version without the signature")


def test_a_rollback_may_lose_a_signature(weir, tmp_path):
    folder = tmp_path / "m"
    publish(folder, 1, serving_default=times(1), extra=UNSUPPORTED)
    publish(folder, 2, serving_default=times(2), extra=times(2), more=times(2))
    with predict(weir, folder, "--poll-interval=50ms") as server:
        assert result(server) == 2
        shutil.rmtree(folder / "2")
        eventually(lambda: result(server) == 1, "the first version")


def test_an_unsupported_signature_does_not_let_a_version_be_overwritten(weir, tmp_path):
    folder = tmp_path / "m"
    publish(folder, 1, serving_default=times(1), extra=UNSUPPORTED)
    with predict(weir, folder, "--poll-interval=50ms", "--keep-versions=2") as server:
        other = save(tmp_path / "other", serving_default=times(100), extra=UNSUPPORTED)
        shutil.copytree(other, folder / "1", dirs_exist_ok=True)
        # The looks that find the next version have seen the new files of the first too.
        publish(folder, 2, serving_default=times(2))
        eventually(lambda: result(server) == 2, "the second version")
        assert result(server, path="m/versions/1") == 1
