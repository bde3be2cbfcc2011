"""Saves the models that `tests/cli/models.rs` runs. Needs TensorFlow."""

import shutil
from pathlib import Path

import tensorflow as tf

HERE = Path(__file__).parent


class Modern(tf.Module):  # type: ignore[misc]
    """Reads variables in a loop, a branch and a lookup, and writes one."""

    def __init__(self) -> None:
        self.table = tf.Variable([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
        self.scale = tf.Variable(2.0)
        self.calls = tf.Variable(10)

    def embed(self, ids: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = tf.gather(self.table, ids)
        _, rows = tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, x * self.scale), (0, rows))
        return {"rows": tf.cond(tf.size(ids) > 0, lambda: rows + self.scale, lambda: rows)}

    def count(self) -> dict[str, tf.Tensor]:
        return {"calls": self.calls.assign_add(1)}

    def parse(self, examples: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"id": tf.io.parse_example(examples, {"ids": tf.io.FixedLenFeature([], tf.int64)})["ids"]}

    def read(self) -> dict[str, tf.Tensor]:
        return {"text": tf.io.read_file(tf.strings.lower("SECRET"))}


def save_modern(folder: Path) -> None:
    model = Modern()
    signatures = {
        "serving_default": tf.function(model.embed).get_concrete_function(tf.TensorSpec([None], tf.int32)),
        "count": tf.function(model.count).get_concrete_function(),
        "parse": tf.function(model.parse).get_concrete_function(tf.TensorSpec([None], tf.string)),
        "read": tf.function(model.read).get_concrete_function(),
    }
    tf.saved_model.save(model, str(folder), signatures)
    (folder / "fingerprint.pb").unlink()


def save_classic(folder: Path) -> None:
    """A reference variable, an init op and a fixed batch size."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        image = v1.placeholder(tf.float32, [2, 2, 2], "image")
        weight = v1.Variable(0.0, use_resource=False)
        offset = v1.Variable(0.0, use_resource=True, collections=[v1.GraphKeys.LOCAL_VARIABLES])
        total = tf.reduce_sum(image, [1, 2]) * weight + offset
        session.run(weight.assign(3.0))
        init = offset.assign(0.5).op
        v1.saved_model.simple_save(session, str(folder), {"image": image}, {"total": total}, tf.group(init))


if __name__ == "__main__":
    for name, save in [("modern", save_modern), ("classic", save_classic)]:
        shutil.rmtree(HERE / name, ignore_errors=True)
        save(HERE / name)
