"""Exports a model with TensorFlow, and checks that `weir run` computes what TensorFlow does."""

import numpy as np
import tensorflow as tf

from product import Weir

MODES = ([], ["--no-optimize"])


def export(folder, function, inputs, **resources):
    """Saves `function` as the default signature, with an open first axis for each array of `inputs`.

    `resources` are the variables, tables and layers that it uses.
    """
    specs = {name: spec_of(name, value) for name, value in inputs.items()}
    root = tf.Module()
    root.resources = resources
    tf.saved_model.save(root, str(folder), signatures=tf.function(function).get_concrete_function(**specs))
    return folder


def spec_of(name, value):
    tensor = tf.constant(value)
    return tf.TensorSpec([None, *tensor.shape[1:]] if tensor.shape.rank else [], tensor.dtype, name)


def as_array(value):
    """Strings become fixed-width bytes, since a .npy file holds objects only as a pickle."""
    array = np.asarray(tf.constant(value).numpy())
    return array.astype(np.bytes_) if array.dtype == object else array


def run(model, inputs, outputs, *flags):
    """The named outputs of `weir run`."""
    scratch, args = model.parent, []
    for index, (name, value) in enumerate(inputs.items()):
        np.save(scratch / f"in{index}.npy", as_array(value))
        args += ["--input", f"{name}={scratch}/in{index}.npy"]
    for index, name in enumerate(outputs):
        args += ["--output", f"{name}={scratch}/out{index}.npy"]
    Weir(scratch, {}).output("run", model, *args, *flags)
    return {name: np.load(scratch / f"out{index}.npy") for index, name in enumerate(outputs)}


def assert_gives(model, inputs, expected, *flags, rtol=1e-4, atol=1e-5):
    """With and without the optimizer, the model at that path gives the arrays of `expected`."""
    assert expected
    for mode in MODES:
        for name, got in run(model, inputs, expected, *flags, *mode).items():
            want = as_array(expected[name])
            assert (got.dtype.kind, got.shape) == (want.dtype.kind, want.shape), (name, mode)
            if want.dtype.kind in "fc":
                np.testing.assert_allclose(got, want, rtol, atol, err_msg=f"{name} {mode}", strict=True)
            else:
                np.testing.assert_array_equal(got, want, f"{name} {mode}", strict=want.dtype.kind != "S")


def assert_agrees(tmp_path, function, inputs, *, rtol=1e-4, atol=1e-5, **resources):
    """Exports `function`, which gives a dict of tensors, and compares us with TensorFlow on `inputs`."""
    model = export(tmp_path / "model", function, inputs, **resources)
    loaded = tf.saved_model.load(str(model))
    tensors = {name: tf.constant(value) for name, value in inputs.items()}
    assert_gives(model, inputs, loaded.signatures["serving_default"](**tensors), rtol=rtol, atol=atol)
