#!/usr/bin/env python3
"""Has TensorFlow run the graph that the `export` example wrote, and compares the results."""

import argparse
from pathlib import Path

import numpy as np
import tensorflow as tf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder

    definition = tf.compat.v1.GraphDef.FromString((folder / "graph.pb").read_bytes())
    feeds = {f"{path.stem}:0": np.load(path) for path in folder.glob("input*.npy")}
    expected = {f"{path.stem}:0": np.load(path) for path in sorted(folder.glob("output*.npy"))}
    if not expected:
        parser.error(f"{folder} holds no results to compare")

    with tf.Graph().as_default():
        tf.import_graph_def(definition, name="")
        with tf.compat.v1.Session() as session:
            results = session.run(list(expected), feeds)
    for (name, ours), theirs in zip(expected.items(), results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-7, err_msg=name, strict=True)
        print(f"{name} {ours.shape} agrees with TensorFlow within {np.abs(ours - theirs).max():.1e}")


if __name__ == "__main__":
    main()
