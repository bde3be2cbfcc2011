"""Models with audio features, random ops and less common array ops."""

import json

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from agreement import assert_agrees, assert_gives, export, run
from product import Weir

RNG = np.random.default_rng(0)
SOUND = {"x": RNG.standard_normal((3, 4000)).astype(np.float32)}
ROWS = {"x": RNG.standard_normal((6, 5)).astype(np.float32)}


def test_spectra_and_their_inverses(tmp_path):
    def model(x):
        spectra = tf.signal.stft(x, 400, 160, pad_end=True)
        mel = tf.abs(spectra) @ tf.signal.linear_to_mel_weight_matrix(20, 257, 16000)
        masked = spectra * tf.cast(tf.abs(spectra) / (tf.abs(spectra) + 1), tf.complex64)
        window = tf.signal.inverse_stft_window_fn(160)
        return {
            "spectra": spectra,
            "mfcc": tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1e-6)),
            "sound": tf.signal.inverse_stft(masked, 400, 160, window_fn=window),
            "mdct": tf.signal.inverse_mdct(tf.signal.mdct(x, 64)),
            "shifted": tf.signal.fftshift(tf.signal.fft2d(tf.complex(x[:, :9], 1.0))),
            **{f"dct{kind}": tf.signal.dct(x[:, :30], kind) for kind in (1, 2, 3, 4)},
            "idct": tf.signal.idct(x[:, :31], norm="ortho"),
        }

    assert_agrees(tmp_path, model, SOUND, atol=1e-4)


def test_complex_inputs_and_variables(tmp_path):
    gain = tf.Variable([1 + 2j, -1j], dtype=tf.complex128)
    inputs = {"z": np.array([[1j, 2], [3 - 1j, 0.5]])}
    assert_agrees(tmp_path, lambda z: {"y": tf.math.conj(z * gain) + 1j}, inputs, gain=gain)


def test_features_of_a_wav_file(tmp_path):
    def model(file):
        audio, rate = tf.audio.decode_wav(file, desired_channels=1, desired_samples=4800)
        power = tf.raw_ops.AudioSpectrogram(input=audio, window_size=480, stride=160, magnitude_squared=True)
        return {"y": tf.raw_ops.Mfcc(spectrogram=power, sample_rate=rate)}

    # The last byte is not zero, which a .npy file would drop.
    file = tf.audio.encode_wav(np.vstack([SOUND["x"].T / 5, np.full((1, 3), 0.5, np.float32)]), 16000)
    assert_agrees(tmp_path, model, {"file": file.numpy()})


def test_stateless_draws_and_a_generator(tmp_path):
    generator = tf.random.Generator.from_seed(5)

    def model(x):
        seed = tf.random.fold_in([1, 2], tf.shape(x)[0])
        return {
            "dropped": tf.nn.experimental.stateless_dropout(x, 0.5, seed),
            "normal": tf.random.stateless_normal(tf.shape(x), tf.random.split(seed)[1]),
            "classes": tf.random.stateless_categorical(x, 3, seed),
            "first": generator.normal([5]),
            "second": generator.uniform([5], 0, 100, tf.int32),
        }

    assert_agrees(tmp_path, model, ROWS, generator=generator)


def test_seeded_ops_give_tensorflows_sequence(tmp_path):
    def model(x):
        draws = {
            "dropped": lambda: tf.nn.dropout(x, 0.5, seed=1),
            "normal": lambda: tf.random.normal([7], seed=2),
            "truncated": lambda: tf.random.truncated_normal([7], seed=3),
            "integers": lambda: tf.cast(tf.random.uniform([7], -5, 50, tf.int64, seed=4), tf.float32),
            "classes": lambda: tf.cast(tf.random.categorical(x, 3, seed=5), tf.float32),
            "shuffled": lambda: tf.random.shuffle(x, seed=6),
        }
        # Each node runs three times, in order.
        steps = tf.range(3)
        return {
            name: tf.map_fn(
                lambda _, draw=draw: draw(), steps, fn_output_signature=tf.float32, parallel_iterations=1
            )
            for name, draw in draws.items()
        }

    assert_agrees(tmp_path, model, ROWS)


def test_unseeded_ops_are_neither_folded_nor_merged(tmp_path):
    def model(x):
        draws = [tf.random.uniform([1000]), tf.random.uniform([1000])]
        looped = tf.map_fn(lambda _: tf.random.uniform([1000]), x[:2, 0])
        return {"y": tf.concat([draws, looped], 0)}

    path = export(tmp_path / "model", model, ROWS)
    rows = np.vstack([run(path, ROWS, ["y"])["y"] for _ in range(2)])
    assert len(np.unique(rows, axis=0)) == 8
    np.testing.assert_allclose(rows.mean(axis=1), 0.5, atol=0.07)


def test_a_cache_and_a_sharded_embedding(tmp_path):
    shards = [tf.Variable(RNG.standard_normal((4, 5)).astype(np.float32)) for _ in range(3)]

    def model(x, ids):
        return {
            "cache": xla.dynamic_update_slice(x, x[:2] * 2, [ids[1], 0]),
            "embedded": tf.nn.embedding_lookup(shards, ids),
            "mask": tf.scatter_nd(ids[:, None], ids > 2, [6], bad_indices_policy="IGNORE"),
        }

    inputs = {**ROWS, "ids": np.array([11, 3, 0, 3], np.int32)}
    path = export(tmp_path / "model", model, inputs, shards=shards)
    assert_gives(path, inputs, model(**{name: tf.constant(value) for name, value in inputs.items()}))


def test_inspect_names_refused_types_and_attributes(tmp_path):
    def model(x):
        blocks = tf.nn.depth_to_space(tf.reshape(x, [1, 4, -1, 1, 4]), 2, data_format="NCHW_VECT_C")
        return {"q": tf.bitcast(x, tf.qint32), "blocks": blocks, "y": tf.sin(tf.complex(x, x))}

    path = export(tmp_path / "model", model, ROWS)
    reported = json.loads(Weir(tmp_path, {}).output("inspect", path, "--json"))["unsupported"]
    expected = {"Bitcast (type = qint32)", "DepthToSpace (data_format = NCHW_VECT_C)", "Sin (T = complex64)"}
    assert expected <= set(reported)
