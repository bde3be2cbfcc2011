"""Models that decode, resize and warp images, detect objects, or were trained for quantization."""

import io

import numpy as np
import tensorflow as tf
from PIL import Image

from agreement import assert_agrees

RANDOM = np.random.default_rng(0)


def uniform(*shape):
    return RANDOM.random(shape, np.float32)


def photo(mode="RGB", shift=0):
    """Waves, an edge and noise. The width fills no block of a codec, and needs no padding in a BMP."""
    y, x = np.mgrid[:53, :76]
    waves = (
        np.stack([np.sin(x / 7 + shift), np.cos(y / 5), np.sin((x + y) / 9), np.cos(x / 11)], -1) * 90 + 128
    )
    waves[10:22, 15 + shift : 30] = [200, 60, 40, 255]
    pixels = (waves + RANDOM.normal(0, 6, waves.shape)).clip(1, 255).astype(np.uint8)
    return Image.fromarray(pixels).convert(mode)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    # An array of strings loses the zeros at their ends, and readers ignore what follows a WebP.
    return file.getvalue() + (b"end" if kind == "WEBP" else b"")


def test_a_batch_of_files_in_mixed_formats(tmp_path):
    def preprocess(file):
        image = tf.io.decode_image(file, channels=3, expand_animations=False)
        return tf.image.resize(image, [24, 32], antialias=True) / 255

    def model(files):
        return {"images": tf.map_fn(preprocess, files, fn_output_signature=tf.float32)}

    files = [saved(photo(), kind) for kind in ("JPEG", "PNG", "GIF", "BMP", "WEBP")]
    files += [saved(photo(), "JPEG", subsampling=0), saved(photo(), "WEBP", lossless=True)]
    assert_agrees(tmp_path, model, {"files": files})


def test_animations_and_transparency(tmp_path):
    def model(**files):
        return {name: tf.io.decode_image(file) for name, file in files.items()}

    def animation(mode, kind, **options):
        more = [photo(mode, shift) for shift in (1, 2)]
        return saved(photo(mode), kind, save_all=True, append_images=more, **options)

    files = {
        "gif": animation("RGBA", "GIF", disposal=2),
        "lossy": animation("RGBA", "WEBP"),
        "lossless": animation("RGBA", "WEBP", lossless=True),
        "still": saved(photo("RGBA"), "WEBP", quality=30),
        "bmp": saved(photo("RGBA"), "BMP"),
    }
    assert_agrees(tmp_path, model, files)


def test_every_method_of_resizing(tmp_path):
    methods = ["bilinear", "nearest", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"]

    def model(x):
        return {
            f"{method}_{antialias}_{size[0]}": tf.image.resize(x, size, method, antialias=antialias)
            for method in methods
            for antialias in (False, True)
            for size in ([23, 41], [160, 99])
        }

    assert_agrees(tmp_path, model, {"x": uniform(2, 97, 130, 3)})


def test_warping_and_recolouring(tmp_path):
    def model(x):
        outputs = {
            mode: tf.raw_ops.ImageProjectiveTransformV3(
                images=x,
                transforms=[[1.7, -0.9, -20, 0.9, 1.7, -70, 0.001, 0.002]],
                output_shape=tf.shape(x)[1:3],
                fill_value=0.5,
                interpolation="BILINEAR",
                fill_mode=mode,
            )
            for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP")
        }
        adjusted = tf.image.adjust_contrast(tf.image.adjust_saturation(tf.image.adjust_hue(x, 0.1), 1.3), 0.8)
        return outputs | {
            "hsv": tf.image.rgb_to_hsv(x),
            "rgb": tf.image.hsv_to_rgb(x),
            "adjusted": tf.image.adjust_gamma(adjusted, 2),
            "grey": tf.image.per_image_standardization(tf.image.rgb_to_grayscale(x)),
            "padded": tf.image.resize_with_pad(tf.image.central_crop(x, 0.8), 32, 32),
        }

    assert_agrees(tmp_path, model, {"x": uniform(2, 90, 120, 3)})


def test_the_head_of_a_detector(tmp_path):
    def model(image, boxes, scores):
        first, best = boxes[0], tf.reduce_max(scores, -1)
        kept = tf.image.non_max_suppression(first, best[0], 40, 0.4, 0.3)
        soft, lowered = tf.image.non_max_suppression_with_scores(first, best[0], 40, 0.5, 0.1, 0.3)
        padded, valid = tf.image.non_max_suppression_padded(
            boxes, best, 30, 0.4, 0.3, pad_to_max_output_size=True, tile_size=128
        )
        combined = tf.image.combined_non_max_suppression(boxes[:, :, None], scores, 20, 50, 0.4, 0.3)
        crops = tf.image.crop_and_resize(image, tf.gather(first, kept), tf.zeros_like(kept), [14, 14])
        outputs = {"kept": kept, "soft": soft, "lowered": lowered, "padded": padded, "valid": valid}
        return outputs | {"crops": crops} | combined._asdict()

    corners = uniform(2, 300, 2) * 0.8
    boxes = np.concatenate([corners, corners + uniform(2, 300, 2) * 0.3], -1)
    assert_agrees(
        tmp_path, model, {"image": uniform(2, 40, 50, 8), "boxes": boxes, "scores": uniform(2, 300, 5)}
    )


def test_a_network_trained_for_quantization(tmp_path):
    weights = tf.Variable(uniform(3, 3, 3, 4) - 0.5)
    low, high = tf.Variable(-1.1), tf.Variable(0.9)
    quantization = tf.quantization

    def model(x):
        ranges = tf.reduce_min(weights, [0, 1, 2]), tf.reduce_max(weights, [0, 1, 2])
        kernel = quantization.fake_quant_with_min_max_vars_per_channel(weights, *ranges, narrow_range=True)
        rounded = quantization.fake_quant_with_min_max_vars(x, low, high)
        return {
            "y": tf.nn.relu(tf.nn.conv2d(rounded, kernel, 1, "SAME")),
            "args": quantization.fake_quant_with_min_max_args(x, -0.3, 0.8),
            "symmetric": quantization.quantize_and_dequantize_v2(x, [0] * 3, [0] * 3, axis=3),
        }

    assert_agrees(
        tmp_path, model, {"x": uniform(2, 64, 64, 3) * 3 - 1.5}, weights=weights, low=low, high=high
    )


def test_integer_convolution_and_maxout(tmp_path):
    kernel = RANDOM.integers(-5, 6, (3, 3, 3, 8), np.int32)

    def model(x):
        y = tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), kernel, 2, "VALID")
        y = tf.nn.relu(tf.nn.bias_add(y, tf.range(8)))
        return {
            "y": y,
            "maxout": tf.nn.max_pool2d(tf.cast(y, tf.float32), [1, 1, 1, 4], [1, 1, 1, 4], "VALID"),
        }

    assert_agrees(tmp_path, model, {"x": RANDOM.integers(-99, 99, (2, 40, 40, 3), np.int32)})
