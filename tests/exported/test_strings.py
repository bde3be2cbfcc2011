"""Models that prepare their own text, ids and records."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from agreement import assert_agrees, assert_gives

CORPUS = ["The cat sat on the mat.", "A dog, a CAT & the naïve fox!", "the the end"]
TEXTS = ["The  dog sat; the CAT didn't", "", "naïve 日本 fox\tend", "?!"]
WORDS = [["cat", "dog"], ["", "emu"], ["fox", "cat"]]
IDS = np.int64([[3, 40], [-1, 7], [2**40, 3]])


def parts(name, value):
    """A dict of dense tensors that says all about a dense, sparse or ragged one."""
    if isinstance(value, tf.SparseTensor):
        return {f"{name}_{part}": getattr(value, part) for part in ["indices", "values", "dense_shape"]}
    if isinstance(value, tf.RaggedTensor):
        return {f"{name}_splits": value.row_splits, f"{name}_padded": value.to_tensor()}
    return {name: value}


def all_parts(values):
    return {key: part for name, value in values.items() for key, part in parts(name, value).items()}


def assert_layers_agree(tmp_path, layers, x):
    def model(x):
        return all_parts({f"out{index}": layer(x) for index, layer in enumerate(layers)})

    assert_agrees(tmp_path, model, {"x": x}, layers=layers)


def test_text_vectorization(tmp_path):
    options = [
        {},
        {"output_sequence_length": 4},
        {"ragged": True, "ngrams": 2},
        {"split": "character", "standardize": "lower"},
        {"split": None, "standardize": None},
        {"output_mode": "multi_hot", "max_tokens": 20, "pad_to_max_tokens": True},
        {"output_mode": "count", "ngrams": (1, 3)},
        {"output_mode": "tf_idf"},
    ]
    layers = [keras.layers.TextVectorization(**option) for option in options]
    for layer in layers:
        layer.adapt(CORPUS)
    assert_layers_agree(tmp_path, layers, TEXTS)


@pytest.mark.parametrize(
    ("lookup", "vocabulary", "x"),
    [(keras.layers.StringLookup, ["cat", "dog"], WORDS), (keras.layers.IntegerLookup, [3, 7], IDS)],
)
def test_lookup_and_hashing_layers(tmp_path, lookup, vocabulary, x):
    layers = [
        *(
            lookup(vocabulary=vocabulary, output_mode=mode)
            for mode in ["int", "one_hot", "multi_hot", "count"]
        ),
        lookup(vocabulary=vocabulary, num_oov_indices=5),
        keras.layers.Hashing(1000),
        keras.layers.Hashing(1000, salt=[133, 137], mask_value=vocabulary[0]),
        keras.layers.Hashing(8, salt=7, output_mode="multi_hot"),
    ]
    assert_layers_agree(tmp_path, layers, x)


def test_crossing_and_encoding_layers(tmp_path):
    def model(word, number):
        buckets = tf.cast(keras.layers.Discretization([0.0, 5.0])(tf.cast(number, tf.float32)), tf.int64)
        return all_parts(
            {
                "crossed": keras.layers.HashedCrossing(100)((word[:, 0], number[:, 0])),
                "hot": keras.layers.HashedCrossing(5, output_mode="one_hot")((word[:, :1], number[:, :1])),
                "counts": keras.layers.CategoryEncoding(3, output_mode="count")(buckets),
                "present": keras.layers.CategoryEncoding(3, output_mode="multi_hot")(buckets),
            }
        )

    assert_agrees(tmp_path, model, {"word": WORDS, "number": IDS})


def test_hashes_of_every_length(tmp_path):
    # A .npy file cannot hold a string that ends in NUL.
    rng = np.random.default_rng(0)
    texts = [rng.integers(1, 256, length, np.uint8).tobytes() for length in [*range(301), 1000, 4096]]

    def model(x):
        return {
            "murmur": tf.strings.to_hash_bucket(x, 2**63 - 1),
            "farm": tf.strings.to_hash_bucket_fast(x, 2**63 - 1),
            "sip": tf.strings.to_hash_bucket_strong(x, 2**63 - 1, [1, 2]),
            "fingerprint": tf.fingerprint(x),
        }

    assert_agrees(tmp_path, model, {"x": texts})


def test_string_functions(tmp_path):
    def model(x):
        words, codes = tf.strings.split(x), tf.strings.unicode_decode(x, "UTF-8")
        lengths = tf.strings.length(x, unit="UTF8_CHAR")
        return all_parts(
            {
                "joined": tf.strings.reduce_join(tf.strings.upper(words, "utf-8"), axis=1, separator="_"),
                "ngrams": tf.strings.ngrams(words, [2, 3], pad_values=("<", ">")),
                "characters": tf.strings.unicode_split(x, "UTF-8"),
                "bytes": tf.strings.bytes_split(x),
                "next": tf.strings.unicode_encode(codes + 1, "UTF-8"),
                "swapped": tf.strings.regex_replace(x, r"(\w+)\s+(\w+)", r"\2 \1"),
                "matches": tf.strings.regex_full_match(x, r"[[:punct:]]*"),
                "start": tf.strings.substr(tf.strings.strip(x), 0, 4, unit="UTF8_CHAR") + "...",
                "number": tf.strings.to_number(tf.strings.as_string(lengths / 3, precision=2)),
                "base64": tf.io.decode_base64(tf.io.encode_base64(x)),
            }
        )

    assert_agrees(tmp_path, model, {"x": TEXTS})


def feature(values):
    kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
    return {kind: {"value": values}}


def features(**values):
    return {"feature": {name: feature(value) for name, value in values.items()}}


# Each ends in a string, since a .npy file would drop a NUL at the end.
EXAMPLES = [
    tf.train.Example(features=values).SerializeToString(deterministic=True)
    for values in [
        features(age=[31.0], ids=[4, 9, 2], weights=[0.5, 1.0, 2.0], zone=[b"north", b"east"]),
        features(age=[7.5], zone=[b"south"]),
        features(ids=[1], weights=[3.0], zone=[b"east"]),
    ]
]


def test_examples_in_every_layout(tmp_path):
    spec = {
        "age": tf.io.FixedLenFeature([], tf.float32, -1.0),
        "zone": tf.io.RaggedFeature(tf.string),
        "both": tf.io.SparseFeature("ids", "weights", tf.float32, 10),
    }

    def model(x):
        first = tf.io.parse_single_example(x[0], {"zone": tf.io.VarLenFeature(tf.string)})["zone"]
        return all_parts(tf.io.parse_example(x, spec) | {"first": first})

    assert_agrees(tmp_path, model, {"x": EXAMPLES})


def test_sequence_examples(tmp_path):
    def record(*steps):
        lists = {name: {"feature": [feature(step) for step in steps]} for name in "abc"}
        lists["b"] = {"feature": [feature(step[:1]) for step in steps]}
        message = tf.train.SequenceExample(
            context=features(user=[b"u"]), feature_lists={"feature_list": lists}
        )
        return message.SerializeToString(deterministic=True)

    context = {"user": tf.io.FixedLenFeature([], tf.string)}
    lists = {
        "a": tf.io.VarLenFeature(tf.int64),
        "b": tf.io.FixedLenSequenceFeature([], tf.int64),
        "c": tf.io.RaggedFeature(tf.int64),
    }

    def model(x):
        users, steps, lengths = tf.io.parse_sequence_example(x, context, lists)
        _, single = tf.io.parse_single_sequence_example(x[0], context, lists)
        return all_parts(
            users | steps | {"length": lengths["b"]} | {f"one_{k}": v for k, v in single.items()}
        )

    assert_agrees(tmp_path, model, {"x": [record([1, 2], [3]), record([4, 5, 6])]})


def test_feature_columns(tmp_path):
    columns, graph = tf.feature_column, tf.Graph()
    with graph.as_default(), tf.compat.v1.Session() as session:
        age = columns.numeric_column("age", default_value=0.0)
        buckets = columns.bucketized_column(age, [10.0, 30.0])
        zone = columns.categorical_column_with_vocabulary_list("zone", ["east", "north"], num_oov_buckets=2)
        ids = columns.categorical_column_with_hash_bucket("ids", 7, tf.int64)
        weighted = columns.weighted_categorical_column(ids, "weights")
        wide = [buckets, zone, weighted, columns.crossed_column([buckets, "zone"], 11)]
        deep = [
            age,
            columns.indicator_column(zone),
            columns.indicator_column(weighted),
            columns.embedding_column(zone, 3),
            columns.embedding_column(weighted, 2, combiner="sqrtn", max_norm=0.5),
        ]
        x = tf.compat.v1.placeholder(tf.string, [None])
        parsed = tf.io.parse_example(x, columns.make_parse_example_spec(wide + deep))
        outputs = {
            "wide": tf.compat.v1.feature_column.linear_model(parsed, wide),
            "deep": tf.compat.v1.feature_column.input_layer(parsed, deep),
        }
        rng, tables = np.random.default_rng(0), tf.compat.v1.tables_initializer()
        for variable in tf.compat.v1.global_variables():
            session.run(variable.assign(rng.standard_normal(variable.shape)))
        session.run(tables)
        expected = session.run(outputs, {x: EXAMPLES})
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, outputs, tables)
    assert_gives(tmp_path / "model", {"x": EXAMPLES}, expected)
