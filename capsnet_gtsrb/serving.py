"""Sign classifiers as SavedModels, and as ONNX or TFLite files."""

import io
from pathlib import Path

import numpy as np

from capsnet_gtsrb.data.drawn import draw_speed_limit
from capsnet_gtsrb.data.images import to_inputs, to_picture
from capsnet_gtsrb.viewing import image_shape
from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.data.examples import Examples
from pc_adv.victims.victim import AnyModel, as_victim


def export(
    model: AnyModel,
    base: str | Path,
    *,
    format: str | None = None,
    calibration: Examples | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the next version under `base` for TF Serving, check it, and return its folder.

    `serving_default` takes `image`, float32 `[batch, 32, 32, 3]` in [0, 1], and `raw` takes the bytes of image files.
    Both return `scores`, `probabilities` and `label`. Someone else's model keeps its own input size and range.

    Args:
        format: "savedmodel", "onnx" or "tflite". By default the one that the suffix of `base` names, or the first.
            The last two are one file, with one input and the output `scores`. A PyTorch module can become ONNX.
        calibration: Training examples from which to quantise a TFLite file to int8.
        overwrite: Replace that file.
    """
    backend.require_tensorflow("Export")
    import tensorflow as tf

    from capsnet_gtsrb.data.graph_images import decode_images
    from pc_adv.serving.export import Interface, export_saved_model
    from pc_adv.serving.portable import export_file, format_of

    victim = as_victim(model)
    shape, levels = image_shape(victim), to_inputs(np.arange(256), victim.spec.bounds)
    sign, file = draw_speed_limit(shape), io.BytesIO()
    to_picture(sign).save(file, "PNG")
    samples = [levels[sign[None]], levels[np.random.default_rng(0).integers(256, size=(3, *shape))]]
    if (format := format_of(Path(base), format, calibration)) != "savedmodel":
        return export_file(victim, Path(base), format, shape, samples, calibration, overwrite)

    def prepare(files: Tensor) -> tuple[Tensor, Tensor]:
        images, is_usable = decode_images(files, shape)
        return tf.gather(levels, images), is_usable

    interface = Interface(
        name="image",
        shape=shape,
        raw=tf.TensorSpec((None,), tf.string, name="image"),
        prepare=prepare,
        samples=samples,
        raw_sample=np.array([file.getvalue()], object),
    )
    return export_saved_model(victim, Path(base), interface)
