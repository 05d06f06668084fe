"""`read_image` in stock TensorFlow operations, for an export's `raw` signature."""

from typing import Any

import tensorflow as tf

from capsnet_gtsrb.data.images import MAX_PIXELS

# EXIF's orientation entry up to its value, in either byte order.
_ORIENTATION_ENTRIES = (b"\x01\x12\x00\x03\x00\x00\x00\x01\x00", b"\x12\x01\x03\x00\x01\x00\x00\x00")
_GREY_WEIGHTS = ((0.299,), (0.587,), (0.114,))  # Pillow's.


def decode_images(files: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    """The bytes of JPEG, PNG, WebP, BMP or GIF files, `[batch]`, as 8-bit levels, int32 `[batch, *shape]`.

    The second result says which files could be decoded. The others are black.
    """
    count = tf.size(files)
    numbered = tf.data.Dataset.from_tensor_slices((tf.range(count), files))
    # A data set is the only place where a graph can survive an operation that fails.
    decoded = numbered.map(lambda number, file: (number, _decode(file, shape))).ignore_errors()
    # A spare image makes sure of one batch. `reduce` would need none, but takes 40 times as long to start.
    spare = tf.data.Dataset.from_tensors((count, tf.zeros(shape, tf.int32)))
    numbers, images = decoded.concatenate(spare).batch(tf.cast(count + 1, tf.int64)).get_single_element()
    placed = tf.scatter_nd(numbers[:, None], images, (count + 1, *shape))[:-1]
    is_decoded = tf.scatter_nd(numbers[:, None], tf.ones_like(numbers), (count + 1,))[:-1] > 0
    return tf.ensure_shape(placed, (None, *shape)), is_decoded


def _decode(file: Any, shape: tuple[int, ...]) -> Any:
    picture = tf.cond(
        tf.io.is_jpeg(file),
        lambda: tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"),  # The default is faster, and differs.
        lambda: tf.io.decode_image(file, expand_animations=False),
    )
    with tf.control_dependencies([tf.debugging.assert_less_equal(tf.reduce_prod(tf.shape(picture)[:2]), MAX_PIXELS)]):
        picture = tf.identity(picture)
    picture = _on_white(tf.cast(_upright(tf.ensure_shape(picture, (None, None, None)), file), tf.float32))
    # Pillow resizes the width and then the height, and rounds after each.
    for size in ((tf.shape(picture)[0], shape[1]), shape[:2]):
        picture = _rounded(tf.image.resize(picture, size, antialias=True))
    return tf.cast(picture if shape[2] == 3 else _rounded(picture @ _GREY_WEIGHTS), tf.int32)


def _upright(picture: Any, file: Any) -> Any:
    orientation = 1
    for entry in _ORIENTATION_ENTRIES:
        parts = tf.strings.split(file, entry, maxsplit=1)
        value = tf.cast(tf.io.decode_raw(parts[-1], tf.uint8, fixed_length=1)[0], tf.int32)
        orientation = tf.where((tf.size(parts) == 2) & (value <= 8), value, orientation)
    picture = tf.transpose(picture, tf.where(orientation >= 5, (1, 0, 2), (0, 1, 2)))
    flips = [tf.reduce_any(orientation == tf.constant(values)) for values in ((3, 4, 7, 8), (2, 3, 6, 7))]
    return tf.reverse(picture, tf.where(flips)[:, 0])


def _on_white(picture: Any) -> Any:
    """Grey or colour, with or without transparency, as RGB."""
    channels = tf.shape(picture)[-1]
    colour = tf.gather(picture, tf.where(channels >= 3, (0, 1, 2), 0), axis=-1)
    opacity = tf.where(channels % 2 == 0, picture[..., -1:] / 255, 1.0)
    return tf.ensure_shape(_rounded(255 + opacity * (colour - 255)), (None, None, 3))


def _rounded(values: Any) -> Any:
    return tf.clip_by_value(tf.floor(values + 0.5), 0, 255)
