import os
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import pc_adv
from pc_adv.attacks.running import make_task
from pc_adv.auditing.cascade import Cascade
from pc_adv.clouds.domain import CLOUDS
from pc_adv.evaluation.inspection import Inspection
from pc_adv.pooling.registry import make_pooling

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts"
SMALL_OPTIONS = {
    "att": {"units": 6},
    "att-gate": {"units": 6},
    "pma": {"units": 8, "heads": 2},
    "softpool": {"channels": 4, "top": 5, "units": 3},
    "deepsym": {"widths": (12, 6)},
    "box": {"boxes": 12, "ranks": (1, 2)},
}


def process(*arguments):
    # Importing TensorFlow set this one here. A user's shell would not have it.
    env = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False, env=env)


def small_pooling(name, points=16, **options):
    return make_pooling(name, points, SMALL_OPTIONS.get(name, {}) | options)


def small_classifier(classes=4, pooling="max", points=16, widths=(8, 12), head_widths=(10,), **kwargs):
    pooling = small_pooling(pooling, points) if isinstance(pooling, str) else pooling
    return pc_adv.PointCloudClassifier(
        classes, pooling=pooling, points=points, widths=widths, head_widths=head_widths, **kwargs
    )


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def disturb(layer):
    """Move biases and batch-norm statistics off their neutral initial values. Some scales turn negative."""
    random = np.random.default_rng(1)
    for weight in layer.weights:
        if weight.name == "moving_variance":
            weight.assign(random.uniform(0.5, 1.5, weight.shape))
        elif weight.name == "gamma":
            weight.assign(random.uniform(0.5, 1.5, weight.shape) * random.choice([1, 1, -1], weight.shape))
        elif len(weight.shape) == 1:
            weight.assign(random.normal(0.15, 0.1, weight.shape))
    return layer


def linear_model(kernel, bias=None, activation=None):
    """Logits `x . kernel + bias` for a kernel of shape `[*example, classes]`."""
    dense = keras.layers.Dense(kernel.shape[-1], activation)
    model = keras.Sequential([keras.Input(kernel.shape[:-1]), keras.layers.Flatten(), dense])
    dense.set_weights([kernel.reshape(-1, kernel.shape[-1]), np.zeros(kernel.shape[-1]) if bias is None else bias])
    return model


def outputs_and_gradients(function, inputs, weights=()):
    """A function's outputs, and the gradients of a fixed mixture of them to the inputs and each weight."""
    inputs = tf.constant(inputs)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = function(inputs)
        mixture = tf.reduce_sum(outputs * normal(*outputs.shape, seed=7))
    gradients = tape.gradient(mixture, [inputs, *weights])
    return outputs.numpy(), [tf.convert_to_tensor(gradient).numpy() for gradient in gradients]


def few_examples():
    return pc_adv.Examples(normal(6, 16, 3), np.arange(6) % 4)


def planned_attacks(victim, suite="standard", surrogates=None):
    """Those of an audit of a cloud classifier whose gradients are sound."""
    task = make_task(victim, pc_adv.LinfBall(0.05), normal(2, 16, 3), np.zeros(2, int))[0]
    surrogates = task.access.surrogates((16, 3)) if surrogates is None else surrogates
    seen = Inspection(classes=victim.spec.classes, randomness=0, gradients="exact", surrogates=surrogates, extent=2)
    return [stage.attack for stage in Cascade(CLOUDS, CLOUDS.suite(suite), victim, seen, task).stages]
