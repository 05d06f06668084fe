"""Point-cloud classifiers as SavedModels, and as ONNX or TFLite files."""

from pathlib import Path

from pc_adv import backend
from pc_adv.backbones.inputs import cloud_shape, synthetic_clouds, usual_points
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

    `serving_default` takes `points`, float32 `[batch, points, 3]`, already centred and scaled, and `raw` does that
    itself. Both return `scores`, `probabilities` and `label`.

    Args:
        format: "savedmodel", "onnx" or "tflite". By default the one that the suffix of `base` names, or the first.
            The last two are one file, with one input and the output `scores`. A PyTorch module can become ONNX.
        calibration: Training examples from which to quantise a TFLite file to int8.
        overwrite: Replace that file.
    """
    backend.require_tensorflow("Export")
    import tensorflow as tf

    from pc_adv.serving.export import Interface, export_saved_model
    from pc_adv.serving.portable import export_file, format_of

    def normalised(clouds: Tensor) -> tuple[Tensor, Tensor]:
        points = tf.cast(clouds[..., :3], tf.float64)
        centred = points - tf.reduce_mean(points, axis=1, keepdims=True)
        scaled = centred / tf.reduce_max(tf.norm(centred, axis=2, keepdims=True), axis=1, keepdims=True)
        prepared = tf.concat([tf.cast(scaled, tf.float32), clouds[..., 3:]], axis=-1)
        is_usable = tf.reduce_all(tf.math.is_finite(prepared), axis=(1, 2))  # Points all in one place give 0 / 0.
        return tf.where(is_usable[:, None, None], prepared, 0.0), is_usable

    victim = as_victim(model)
    shape = cloud_shape(victim)
    points = usual_points(victim)
    samples = [synthetic_clouds(victim, 1, points), synthetic_clouds(victim, 3, shape[0] or points + 7)]
    if (format := format_of(Path(base), format, calibration)) != "savedmodel":
        if not victim.abilities.compiles:  # Nothing says that it takes any other count.
            samples[1] = synthetic_clouds(victim, 3, points)
        return export_file(victim, Path(base), format, shape, samples, calibration, overwrite)
    raw = tf.TensorSpec((None, *shape), tf.float32, name="points")
    return export_saved_model(victim, Path(base), Interface("points", shape, raw, normalised, samples, samples[0]))
