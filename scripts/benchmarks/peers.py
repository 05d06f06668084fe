"""Foolbox and ART on a model's plain forward pass, which is made of stock Keras layers and operations."""

import logging
import warnings
from functools import partial
from typing import Any

import foolbox
import keras
import numpy as np
import tensorflow as tf

from pc_adv import Victim

with warnings.catch_warnings(action="ignore"):  # About frameworks that are not installed.
    import art
    from art.attacks.evasion import AutoProjectedGradientDescent, ProjectedGradientDescent
    from art.estimators.classification import PyTorchClassifier, TensorFlowV2Classifier

tf.get_logger().setLevel("ERROR")  # Foolbox calls a deprecated function.
logging.getLogger("art").setLevel("ERROR")
VERSIONS = f"Foolbox {foolbox.__version__}, ART {art.__version__}"
_NO_BOUNDS = (-1000.0, 1000.0)  # Foolbox needs some. No cloud comes near these.


def foolbox_pgd(victim: Victim, inputs: np.ndarray, labels: np.ndarray, epsilon: float, steps: int) -> np.ndarray:
    """The inputs after Foolbox's L-infinity PGD, with the paper's step."""
    model = foolbox.TensorFlowModel(partial(victim.model, training=False), bounds=victim.spec.bounds or _NO_BOUNDS)
    attack = foolbox.attacks.LinfPGD(steps=steps, rel_stepsize=0.1)
    return np.asarray(attack.run(model, tf.constant(inputs), tf.constant(labels), epsilon=epsilon))


def _with_art(
    kind: Any, relative_step: float, victim: Victim, inputs: np.ndarray, labels: np.ndarray, epsilon: float, steps: int
) -> np.ndarray:
    model: Any = victim.model
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    wrapped = TensorFlowV2Classifier(model, model.class_count, inputs.shape[1:], loss, clip_values=victim.spec.bounds)
    sizes = {"eps": epsilon, "eps_step": relative_step * epsilon, "max_iter": steps, "batch_size": len(inputs)}
    return np.asarray(kind(wrapped, **sizes, verbose=False).generate(inputs, labels))


# The same with ART's PGD, and with one run of its APGD on the cross-entropy, which has its paper's first step.
art_pgd = partial(_with_art, ProjectedGradientDescent, 0.1)
art_apgd = partial(_with_art, partial(AutoProjectedGradientDescent, nb_random_init=1, loss_type="cross_entropy"), 2)


def foolbox_on_torch(module: Any, classes: int, inputs: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
    """The inputs after Foolbox's PGD-200 on a PyTorch module."""
    import torch

    attack, model = foolbox.attacks.LinfPGD(steps=200, rel_stepsize=0.1), foolbox.PyTorchModel(module, _NO_BOUNDS)
    return np.asarray(attack.run(model, torch.tensor(inputs), torch.tensor(labels), epsilon=epsilon))


def art_on_torch(module: Any, classes: int, inputs: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
    """The same with one run of ART's APGD-100 on the cross-entropy."""
    import torch

    wrapped = PyTorchClassifier(module, torch.nn.CrossEntropyLoss(), inputs.shape[1:], classes)
    settings = {"eps": epsilon, "eps_step": 2 * epsilon, "nb_random_init": 1, "loss_type": "cross_entropy"}
    return np.asarray(AutoProjectedGradientDescent(wrapped, **settings, verbose=False).generate(inputs, labels))
