"""What `weir run` takes and gives, besides arrays."""

import json
from itertools import pairwise

import numpy as np
import tensorflow as tf

from serving import floats, save


def write_records(path, rows):
    with tf.io.TFRecordWriter(str(path)) as writer:
        for row in rows:
            example = tf.train.Example()
            for name, values in row.items():
                feature = example.features.feature[name]
                (feature.bytes_list if isinstance(values[0], bytes) else feature.int64_list).value.extend(
                    values
                )
            writer.write(example.SerializeToString())
    return path


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_features_of_varying_length(weir, tmp_path):
    def mean(ids):
        return {"y": tf.reduce_mean(tf.cast(ids, tf.float32), 1)}

    model = save(
        tmp_path / "m",
        open=(mean, tf.TensorSpec([None, None], tf.int64, "ids")),
        fixed=(mean, tf.TensorSpec([None, 4], tf.int64, "ids")),
    )
    ids = [[2], [1, 3, 8], [6], [4, 4], [0, 0, 3]]
    records = write_records(tmp_path / "r", [{"ids": one} for one in ids])
    run = ["run", model, "--records", records, "--signature"]
    assert [line["y"] for line in lines(weir.output(*run, "open"))] == [np.mean(one) for one in ids]
    assert "--pad" in weir.failure(*run, "fixed")
    assert [line["y"] for line in lines(weir.output(*run, "fixed", "--pad"))] == [sum(one) / 4 for one in ids]


def test_features_fill_sparse_and_ragged_inputs(weir, tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        sparse = tf.compat.v1.sparse_placeholder(tf.int64, [None, None])
        ragged = tf.compat.v1.ragged.placeholder(tf.int64, 1, [])
        outputs = {"dense": tf.sparse.to_dense(sparse), "lengths": ragged.row_lengths()}
        tf.compat.v1.saved_model.simple_save(
            session, str(tmp_path / "m"), {"ids": sparse, "more": ragged}, outputs
        )
    records = write_records(tmp_path / "r", [{"ids": [1, 2]}, {}, {"ids": [3]}])
    assert lines(weir.output("run", tmp_path / "m", "--records", records, "--feature", "more=ids")) == [
        {"dense": [1, 2], "lengths": 2},
        {"dense": [0, 0], "lengths": 0},
        {"dense": [3, 0], "lengths": 1},
    ]


def test_only_a_model_that_parses_is_given_whole_records(weir, tmp_path):
    def parse(text):
        word = tf.io.parse_example(text, {"word": tf.io.FixedLenFeature([], tf.string)})["word"]
        return {"y": tf.strings.length(word)}

    text = tf.TensorSpec([None], tf.string, "text")
    model = save(
        tmp_path / "m", parse=(parse, text), plain=(lambda text: {"y": tf.strings.length(text)}, text)
    )
    records = write_records(tmp_path / "r", [{"word": [b"a"]}, {"word": [b"abc"], "text": [b"ab"]}])
    run = ["run", model, "--records", records, "--signature"]
    assert lines(weir.output(*run, "parse")) == [{"y": 1}, {"y": 3}]
    assert "choose one with --feature text=NAME" in weir.failure(*run, "plain")
    assert lines(weir.output(*run, "plain", "--feature", "text=word")) == [{"y": 1}, {"y": 3}]


def test_scores_go_to_a_bucket_with_their_ids_past_damage(weir, bucket, tmp_path):
    model = save(tmp_path / "m", serving_default=(lambda x: {"y": 2 * x}, floats(None)))
    rows = [{"x": [index], "id": [b"r%d" % index], "tags": [index, 7]} for index in range(3)]
    records = write_records(tmp_path / "r", rows)
    records.write_bytes(records.read_bytes().replace(b"r1", b"R1"))
    run = [
        "run",
        model,
        "--records",
        records,
        "--keep",
        "id,tags,none",
        "--output-file",
        bucket.url("out.jsonl"),
    ]
    assert "offset" in weir.failure(*run)
    assert bucket.keys() == []
    done = weir.run(*run, "--skip-damaged")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"weir: damaged records skipped: 1\n")
    assert lines(bucket.get("out.jsonl")) == [
        {"id": "r0", "tags": [0, 7], "none": None, "y": 0},
        {"id": "r2", "tags": [2, 7], "none": None, "y": 4},
    ]


def test_inputs_as_json_or_as_a_files_bytes(weir, tmp_path):
    def call(x, image):
        return {"y": x + tf.cast(tf.strings.length(image), tf.float32)}

    model = save(
        tmp_path / "m", serving_default=(call, floats(None), tf.TensorSpec([None], tf.string, "image"))
    )
    (tmp_path / "cat.jpg").write_bytes(b"\xff\xd8\0\0")
    (tmp_path / "x.JSON").write_bytes(b"\xef\xbb\xbf[1,\r\n 2.5]\r\n")
    for x, image in [("[1, 2.5]", tmp_path / "cat.jpg"), (tmp_path / "x.JSON", '["four"]')]:
        assert json.loads(weir.output("run", model, "--input", f"x={x}", "--input", f"image={image}")) == {
            "y": [5, 6.5]
        }
    np.save(tmp_path / "x.npy", [1.0])
    assert 'astype("float32")' in weir.failure(
        "run", model, "--input", f"x={tmp_path}/x.npy", "--input", 'image=[""]'
    )
    assert "input `x`" in weir.failure("run", model, "--input", "x=[1, [2]]")


def test_a_profile_has_each_op_of_each_run(weir, tmp_path):
    model = save(
        tmp_path / "m", serving_default=(lambda x: {"y": tf.math.top_k(tf.sort(x)).values}, floats(None))
    )
    trace = tmp_path / "trace.json"
    done = weir.run("run", model, "--input", "x=[1, 2]", "--repeat=3", "--threads=1", "--profile", trace)
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event["name"] for event in events].count("TopKV2") == 6
    assert all(a["ph"] == "X" and a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in pairwise(events))
    assert ["TopKV2", "6"] in [line.split()[:2] for line in done.stderr.decode().splitlines()]
