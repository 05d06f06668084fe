"""Point-cloud classifiers as SavedModels."""

from pathlib import Path

import keras
import numpy as np

from pc_adv.core import backend
from pc_adv.core.backend import Tensor
from pc_adv.core.victims import Victim, as_victim
from pc_adv.data.datasets import PAPER_POINTS
from pc_adv.data.geometry import normalise
from pc_adv.fitting import cloud_shape


def export(model: keras.Model | Victim, base: str | Path) -> Path:
    """Write the next version under `base` for TF Serving, check it, and return its folder.

    `serving_default` takes `points`, float32 `[batch, points, 3]`, already centred and scaled, and `raw` does that
    itself. Both return `scores`, `probabilities` and `label`. Pass a `Victim` if the model's outputs are not logits.
    """
    backend.require_tensorflow("Export")
    import tensorflow as tf

    from pc_adv.core.serving.export import Interface, export_saved_model

    def normalised(clouds: Tensor) -> Tensor:
        points = tf.cast(clouds[..., :3], tf.float64)
        centred = points - tf.reduce_mean(points, axis=1, keepdims=True)
        scaled = centred / tf.reduce_max(tf.norm(centred, axis=2, keepdims=True), axis=1, keepdims=True)
        checked = tf.debugging.check_numerics(scaled, "A cloud needs finite points that are not all in one place")
        return tf.concat([tf.cast(checked, tf.float32), clouds[..., 3:]], axis=-1)

    victim = as_victim(model)
    fixed_points, columns = shape = cloud_shape(victim)
    points = fixed_points or victim.points or PAPER_POINTS
    samples = [_sample(victim, 1, points, columns), _sample(victim, 3, fixed_points or points + 7, columns)]
    raw = tf.TensorSpec((None, *shape), tf.float32, name="points")
    return export_saved_model(victim, Path(base), Interface("points", shape, raw, normalised, samples, samples[0]))


def _sample(victim: Victim, count: int, points: int, columns: int) -> np.ndarray:
    """Synthetic flat boxes of points."""
    clouds = np.random.default_rng(0).uniform(-1, 1, (count, points, columns)).astype(np.float32)
    clouds[..., :3] = [normalise(cloud[:, :3] * (1, 0.1, 0.5)) for cloud in clouds]
    return np.asarray(victim.clip(clouds))
