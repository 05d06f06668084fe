"""Foolbox and ART on a model's plain forward pass, which is made of stock Keras layers and operations."""

import logging
import warnings
from functools import partial
from typing import Any

import foolbox
import keras
import numpy as np
import tensorflow as tf

import pc_adv

with warnings.catch_warnings(action="ignore"):  # About frameworks that are not installed.
    import art
    from art.attacks.evasion import AutoProjectedGradientDescent, ProjectedGradientDescent
    from art.estimators.classification import TensorFlowV2Classifier

tf.get_logger().setLevel("ERROR")  # Foolbox calls a deprecated function.
logging.getLogger("art").setLevel("ERROR")
VERSIONS = f"Foolbox {foolbox.__version__}, ART {art.__version__}"
_NO_BOUNDS = (-1000.0, 1000.0)  # Foolbox needs some. No cloud comes near these.


def foolbox_pgd(
    victim: pc_adv.Victim, inputs: np.ndarray, labels: np.ndarray, epsilon: float, steps: int
) -> np.ndarray:
    """The inputs after Foolbox's L-infinity PGD, with the paper's step."""
    model = foolbox.TensorFlowModel(partial(victim.model, training=False), bounds=victim.spec.bounds or _NO_BOUNDS)
    attack = foolbox.attacks.LinfPGD(steps=steps, rel_stepsize=0.1)
    return np.asarray(attack.run(model, tf.constant(inputs), tf.constant(labels), epsilon=epsilon))


def art_pgd(victim: pc_adv.Victim, inputs: np.ndarray, labels: np.ndarray, epsilon: float, steps: int) -> np.ndarray:
    """The inputs after ART's."""
    attack = ProjectedGradientDescent(
        _art_model(victim, inputs),
        eps=epsilon,
        eps_step=epsilon / 10,
        max_iter=steps,
        batch_size=len(inputs),
        verbose=False,
    )
    return np.asarray(attack.generate(inputs, labels))


def art_apgd(victim: pc_adv.Victim, inputs: np.ndarray, labels: np.ndarray, epsilon: float, steps: int) -> np.ndarray:
    """The inputs after one run of ART's APGD on the cross-entropy, with its paper's first step."""
    attack = AutoProjectedGradientDescent(
        _art_model(victim, inputs),
        eps=epsilon,
        eps_step=2 * epsilon,
        max_iter=steps,
        nb_random_init=1,
        batch_size=len(inputs),
        loss_type="cross_entropy",
        verbose=False,
    )
    return np.asarray(attack.generate(inputs, labels))


def _art_model(victim: pc_adv.Victim, inputs: np.ndarray) -> Any:
    model: Any = victim.model
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    return TensorFlowV2Classifier(model, model.class_count, inputs.shape[1:], loss, clip_values=victim.spec.bounds)
