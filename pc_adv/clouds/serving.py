"""Point-cloud classifiers as SavedModels."""

from pathlib import Path

import keras

from pc_adv import backend
from pc_adv.backbones.inputs import cloud_shape, synthetic_clouds, usual_points
from pc_adv.backend import Tensor
from pc_adv.victims.victim import Victim, as_victim


def export(model: keras.Model | Victim, base: str | Path) -> Path:
    """Write the next version under `base` for TF Serving, check it, and return its folder.

    `serving_default` takes `points`, float32 `[batch, points, 3]`, already centred and scaled, and `raw` does that
    itself. Both return `scores`, `probabilities` and `label`.
    """
    backend.require_tensorflow("Export")
    import tensorflow as tf

    from pc_adv.serving.export import Interface, export_saved_model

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
    raw = tf.TensorSpec((None, *shape), tf.float32, name="points")
    return export_saved_model(victim, Path(base), Interface("points", shape, raw, normalised, samples, samples[0]))
