"""Models that compute with sparse and ragged tensors."""

import numpy as np
import tensorflow as tf

from agreement import assert_agrees
from test_strings import all_parts

# Rows of ids, padded with zeros.
IDS = np.int64([[3, 1, 4, 0], [0, 0, 0, 0], [5, 0, 0, 0], [2, 6, 2, 7]])
TABLE = np.random.default_rng(0).standard_normal((8, 3)).astype(np.float32)


def test_embeddings_of_bags_of_ids(tmp_path):
    table, shards = tf.Variable(TABLE), [tf.Variable(TABLE[:4]), tf.Variable(TABLE[4:])]

    def model(x):
        ids, ragged = tf.sparse.from_dense(x), tf.RaggedTensor.from_tensor(x, padding=0)
        weights = ids.with_values(tf.cast(ids.values, tf.float32) - 1.5)
        outputs = {
            "sharded": tf.nn.safe_embedding_lookup_sparse(shards, ids, default_id=1),
            "ragged": tf.nn.safe_embedding_lookup_sparse(table, ragged),
            "pooled": tf.reduce_sum(tf.gather(table, ragged), axis=1),
        }
        for combiner in ["sum", "mean", "sqrtn"]:
            outputs[combiner] = tf.nn.embedding_lookup_sparse(table, ids, None, combiner)
            outputs[f"safe_{combiner}"] = tf.nn.safe_embedding_lookup_sparse(table, ids, weights, combiner)
        return outputs

    assert_agrees(tmp_path, model, {"x": IDS}, variables=[table, *shards])


def test_sparse_functions(tmp_path):
    def model(x):
        ids, floats = tf.sparse.from_dense(x), tf.sparse.from_dense(tf.cast(x, tf.float32))
        return all_parts(
            {
                "product": tf.sparse.sparse_dense_matmul(floats, TABLE[:4]),
                "sum": tf.sparse.add(floats, tf.sparse.transpose(floats)),
                "scaled": tf.sparse.softmax(floats * TABLE[:4, 0] / 2.0),
                "joined": tf.sparse.concat(1, [ids, tf.sparse.slice(ids, [0, 1], [4, 2])]),
                "reshaped": tf.sparse.expand_dims(tf.sparse.reshape(ids, [2, -1]), 1),
                "totals": tf.sparse.reduce_sum(floats, 1),
                "retained": tf.sparse.reset_shape(tf.sparse.retain(ids, ids.values > 2)),
                "indicator": tf.sparse.to_indicator(ids, 8),
                "counts": tf.math.bincount(ids, axis=-1),
                "crossed": tf.sparse.cross([ids, tf.strings.as_string(x[:, :1])]),
                "hashed": tf.sparse.cross_hashed([ids, ids], 100),
                "halves": tf.sparse.split(ids, 3, axis=1)[1],
                "shared": tf.sets.intersection(x, tf.sparse.from_dense(x + 1)),
                "distinct": tf.sets.size(ids),
            }
        )

    assert_agrees(tmp_path, model, {"x": IDS})


def test_ragged_functions(tmp_path):
    def model(x):
        rows = tf.RaggedTensor.from_tensor(x, padding=0)
        row_spec = tf.RaggedTensorSpec([None], tf.int64, ragged_rank=0)
        return all_parts(
            {
                "picked": tf.gather(rows, [3, 1, 0]),
                "sliced": rows[1:, :2],
                "joined": tf.concat([rows, rows * 2], axis=1),
                "stacked": tf.stack([rows, rows]),
                "masked": tf.ragged.boolean_mask(rows, rows > 2),
                "broadcast": rows + x[:, :1],
                "ranges": tf.ragged.range(rows.row_lengths()),
                "largest": tf.reduce_max(rows, axis=0),
                "sparse": rows.to_sparse(),
                "back": tf.RaggedTensor.from_sparse(rows.to_sparse()),
                "counts": tf.math.bincount(rows, axis=-1),
                "crossed": tf.ragged.cross_hashed([rows, x], 50),
                "totals": tf.map_fn(tf.reduce_sum, rows, fn_output_signature=tf.int64),
                "mapped": tf.map_fn(lambda row: tf.unique(row).y, rows, fn_output_signature=row_spec),
                "nested": tf.map_fn(
                    tf.ragged.range, rows, fn_output_signature=tf.RaggedTensorSpec([None, None], tf.int64)
                ),
            }
        )

    assert_agrees(tmp_path, model, {"x": IDS})
