"""Lookup tables, assets and printing."""

import json
import shutil
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from agreement import as_array, assert_agrees, assert_gives, export, run
from product import Weir

tf1 = tf.compat.v1
Mutable, Dense = tf.lookup.experimental.MutableHashTable, tf.lookup.experimental.DenseHashTable
WORDS = {"x": ["b", "zebra", "a", "", "c"]}
WORD_SPEC = tf.TensorSpec([None], tf.string, "x")
WHOLE_LINE, LINE_NUMBER = -2, -1


def longs(values):
    return tf.constant(values, tf.int64)


def file_table(path, text=b"a\nb\nc\n"):
    path.write_bytes(text)
    initializer = tf.lookup.TextFileInitializer(str(path), tf.string, WHOLE_LINE, tf.int64, LINE_NUMBER)
    return tf.lookup.StaticHashTable(initializer, -1)


def weir(model, command, *args):
    return Weir(model.parent, {}).run(command, model, *args)


def blocked(model):
    return json.loads(weir(model, "inspect", "--json").stdout)["blocked"]


def feed(model, value):
    np.save(model.parent / "x.npy", as_array(value))
    return "--input", f"x={model.parent}/x.npy"


def assert_refused(model, reason, *args):
    result = weir(model, "run", *args)
    assert (result.returncode, reason in result.stderr.decode()) == (1, True), result.stderr


@pytest.mark.parametrize("anonymous", [False, True])
def test_every_kind_of_table_is_filled_or_restored(tmp_path, anonymous):
    kind = {"experimental_is_anonymous": anonymous}
    ids = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], longs([7, 8])), 9, **kind)
    names = Mutable(tf.int64, tf.string, "none", **kind)
    names.insert(longs([7, 8, 9]), ["seven", "eight", "nine"])
    names.remove(longs([8]))
    vectors = Mutable(tf.string, tf.float32, [0.0, -1.0], **kind)
    vectors.insert(["a", "c"], [[1.0, 2.0], [3.0, 4.0]])
    dense = Dense(tf.int64, tf.float64, 0.5, empty_key=0, deleted_key=1, initial_num_buckets=8, **kind)
    dense.insert(longs([7, 8, 9]), tf.constant([1, 2, 3], tf.float64))
    dense.remove(longs([9]))
    pairs = Dense(
        tf.int64, tf.int32, [5, 6], empty_key=[0, 0], deleted_key=[1, 1], initial_num_buckets=4, **kind
    )
    pairs.insert(longs([[7, 8]]), [[1, 2]])

    def look_up(x):
        found = ids.lookup(x)
        keys, values = vectors.export()
        return {
            "ids": found,
            "names": names.lookup(found, dynamic_default_values=x),
            "vectors": vectors.lookup(x),
            "dense": dense.lookup(found),
            "pairs": pairs.lookup(tf.stack([found, found + 1], axis=1)),
            "sizes": tf.stack([table.size() for table in (ids, names, vectors, dense, pairs)]),
            "exported": vectors.lookup(keys) - values,
        }

    assert_agrees(tmp_path, look_up, WORDS, tables=[ids, names, vectors, dense, pairs])


def test_a_table_keeps_what_runs_put_in(tmp_path):
    counts = Mutable(tf.string, tf.int64, 0)
    counts.insert(["a", "gone"], longs([10, 1]))

    def count(x):
        counts.remove(tf.constant(["gone"]))
        counts.insert(x, counts.lookup(x) + 1)
        return {"counts": counts.lookup(x), "size": counts.size()}

    model = export(tmp_path / "model", count, WORDS, counts=counts)
    assert_gives(model, WORDS, {"counts": longs([3, 3, 13, 3, 3]), "size": longs(5)}, "--repeat", "3")


def test_vocabulary_files_are_read_as_tensorflow_reads_them(tmp_path):
    columns = b"a, 4,0.5\r\nb,+5 ,1e3,more\r\nc,-6,-inf"
    files = [
        (
            b"\xef\xbb\xbfa\nb\r\nc \nze\rbra\nzebra\r",
            WHOLE_LINE,
            tf.int64,
            LINE_NUMBER,
            {"value_index_offset": 3},
        ),
        (b"a\nb\nc\n\n", WHOLE_LINE, tf.int64, LINE_NUMBER, {"vocab_size": 2}),
        (b"one\ta\ntwo\t\none\ta\n", 1, tf.string, 0, {}),
        (columns, 0, tf.int32, 1, {"delimiter": ",", "value_index_offset": 100}),
        (columns, 0, tf.int64, 1, {"delimiter": ",", "value_index_offset": 100}),
        (columns, 0, tf.float32, 2, {"delimiter": ","}),
    ]
    tables = {}
    for index, (text, key, dtype, value, options) in enumerate(files):
        path = tmp_path / f"{index}.txt"
        path.write_bytes(text)
        initializer = tf.lookup.TextFileInitializer(str(path), tf.string, key, dtype, value, **options)
        tables[f"t{index}"] = tf.lookup.StaticHashTable(initializer, tf.zeros([], dtype))
    assert_agrees(tmp_path, lambda x: {name: table[x] for name, table in tables.items()}, WORDS, **tables)


def test_keras_exports_its_vocabularies(tmp_path):
    (tmp_path / "words.txt").write_text("c\nb\n")
    words = keras.Input([], dtype="string", name="x")
    ids = keras.layers.StringLookup(vocabulary=str(tmp_path / "words.txt"))(words)
    ids = keras.layers.IntegerLookup(vocabulary=[2, 0])(ids)
    keras.Model(words, {"y": keras.layers.Embedding(3, 2)(ids)}).export(tmp_path / "model", verbose=False)
    loaded = tf.saved_model.load(str(tmp_path / "model"))
    assert_gives(tmp_path / "model", WORDS, loaded.signatures["serving_default"](tf.constant(WORDS["x"])))


@pytest.mark.parametrize("init", ["main_op", "legacy_init_op", None])
def test_tensorflow_1_tables_and_assets(tmp_path, init):
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.string, [None])
        table, saved = file_table(tmp_path / "words.txt"), Mutable(tf.string, tf.int64, 0)
        # The first generation of ops refers to a table by its name.
        old = tf.raw_ops.HashTable(key_dtype=tf.string, value_dtype=tf.float32)
        fill = tf.raw_ops.InitializeTable(table_handle=old, keys=["c"], values=[2.5])
        tf1.add_to_collection(tf1.GraphKeys.TABLE_INITIALIZERS, fill)
        found = tf.raw_ops.LookupTableFind(table_handle=old, keys=x, default_value=0.0)
        outputs = {"file": table.lookup(x), "saved": saved.lookup(x), "old": found}
        session.run([tf1.tables_initializer(), saved.insert(["zebra"], longs([4]))])
        expected = session.run(outputs, {x: WORDS["x"]})
        builder = tf1.saved_model.Builder(str(tmp_path / "model"))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": tf1.saved_model.predict_signature_def({"x": x}, outputs)},
            assets_collection=tf1.get_collection(tf1.GraphKeys.ASSET_FILEPATHS),
            **({init: tf1.tables_initializer()} if init else {}),
        )
        builder.save()
    (tmp_path / "words.txt").unlink()
    assert_gives(tmp_path / "model", WORDS, expected)


def test_a_frozen_graph_fills_its_tables(tmp_path):
    with tf.Graph().as_default() as graph:
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0)
        tf.identity(table.lookup(tf1.placeholder(tf.string, [None], "x")), "y")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert_gives(tmp_path / "graph.pb", WORDS, {"y": [2, 0, 1, 0, 0]})


class FromDataset(tf.lookup.KeyValueTensorInitializer):
    """An initializer with ops that we lack."""

    def initialize(self, table):
        pairs = tf.data.Dataset.from_tensor_slices((["a"], longs([1])))
        dataset = tf.data.experimental.to_variant(pairs)
        return tf.raw_ops.InitializeTableFromDataset(table_handle=table.resource_handle, dataset=dataset)


@pytest.fixture(scope="module")
def several(tmp_path_factory):
    """A model whose signatures each need something else."""
    folder = tmp_path_factory.mktemp("several")
    root = tf.Module()
    root.first, root.second = file_table(folder / "first.txt"), file_table(folder / "second.txt")
    (folder / "note.txt").write_text("hello")
    root.note = tf.saved_model.Asset(str(folder / "note.txt"))
    root.unused = tf.lookup.StaticHashTable(FromDataset(["a"], longs([1])), -1)
    functions = {
        "first": root.first.lookup,
        "second": root.second.lookup,
        "note": lambda x: tf.io.read_file(root.note),
        "named": lambda x: tf.io.read_file(x[0]),
        "outside": lambda x: tf.io.read_file(str(folder / "note.txt")),
    }
    trace = lambda function: tf.function(lambda x: {"y": function(x)}).get_concrete_function(WORD_SPEC)  # noqa: E731
    tf.saved_model.save(root, str(folder / "model"), {name: trace(each) for name, each in functions.items()})
    return folder / "model"


@pytest.fixture
def model(several, tmp_path):
    return shutil.copytree(several, tmp_path / "model")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (None, "assets/second.txt is missing"),
        ("a\n\nb", "line 2 is empty"),
        ("a\na", "repeats"),
        ("", "no entries"),
    ],
)
def test_a_bad_vocabulary_blocks_only_its_signature(model, text, reason):
    (model / "assets/second.txt").unlink()
    if text is not None:
        (model / "assets/second.txt").write_text(text)
    assert_gives(model, WORDS, {"y": longs([1, -1, 0, -1, 2])}, "--signature", "first")
    assert_refused(model, reason, "--signature", "second", *feed(model, ["a"]))
    reasons = blocked(model)
    assert (reasons.keys(), reason in reasons["second"]) == ({"second", "outside"}, True)


def test_a_model_reads_only_its_own_assets(model):
    assert_gives(model, {"x": [""]}, {"y": "hello"}, "--signature", "note")
    assert run(model, {"x": ["assets/./note.txt"]}, ["y"], "--signature", "named")["y"] == b"hello"
    secret = model.parent / "secret.txt"
    secret.write_text("secret")
    (model / "assets/link").symlink_to(secret)
    (model / "assets/up").symlink_to("..")
    outside = [
        secret,
        f"file://{secret}",
        "saved_model.pb",
        "assets/../saved_model.pb",
        model / "assets/note.txt",
    ]
    for name in [*outside, "assets/link", "assets/up/saved_model.pb"]:
        assert_refused(model, "not in the model's assets/", "--signature", "named", *feed(model, [str(name)]))
    assert_refused(model, "not in the model's assets/", "--signature", "outside", *feed(model, [""]))
    (model / "assets/note.txt").unlink()
    assert "assets/note.txt is missing" in blocked(model)["note"]
    (model / "assets").rename(model.parent / "moved")
    (model / "assets").symlink_to(model.parent / "moved")
    assert "symlink" in blocked(model)["first"]


def test_printing_goes_to_stderr_alone(tmp_path):
    def chatty(x):
        tf.print("words:", x, output_stream=f"file://{tmp_path}/written.txt")
        tf.print("\x1b[2Jat", tf.timestamp() > 1e9, output_stream=sys.stdout)
        return {"y": tf.raw_ops.Print(input=tf.size(x), data=[x], message="old ")}

    model = export(tmp_path / "model", chatty, WORDS)
    result = weir(model, "run", *feed(model, ["a", "b"]))
    assert json.loads(result.stdout) == {"y": 2}
    lines = result.stderr.decode().splitlines()
    assert {'words: ["a" "b"]', "\ufffd[2Jat 1", 'old ["a" "b"]'} <= set(lines)
    assert not (tmp_path / "written.txt").exists()


def test_tensors_are_formatted_as_tensorflow_does(tmp_path):
    numbers = [0.0, -0.0, 1.0, 0.1, 1e-4, 1e-5, 1e6, 123456789.0, 1e15, 1e300, np.nan, -np.inf, 1 / 3]
    tensors = [tf.cast(np.array(numbers), dtype) for dtype in (tf.float64, tf.float32, tf.half)]
    tensors += [
        tf.reshape(tf.range(60), [3, 4, 5]),
        tf.zeros([2, 0]),
        tf.zeros([0, 2]),
        [True, False],
        "é\"'\n\x01",
    ]

    def show(x):
        template = "{} and {}"
        texts = [tf.strings.format(template, (each, x), summarize=n) for each in tensors for n in (-1, 1, 2)]
        return {"y": tf.stack(texts)}

    assert_agrees(tmp_path, show, WORDS)
