"""The Keras model that `fit` runs: it attacks each batch, then learns from the result (Equation 7)."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv.core import backend
from pc_adv.core.backend import Tensor
from pc_adv.core.fast_path import has_fast_path
from pc_adv.core.precision import nested_layers
from pc_adv.core.training.recipe import Recipe
from pc_adv.core.victims import Victim


@dataclass(frozen=True)
class Stage:
    """Epochs that share one compiled step."""

    shape: tuple[int, ...]
    attacked: bool
    loss_options: dict[str, Any]


class AdversarialTrainer(backend.StepTrainer):
    """Wraps a classifier for `fit`, on batches of inputs, labels and per-example seeds.

    The attack runs in inference mode and leaves the moving statistics alone. The update sees the adversarial
    batch only, and moves them once. Each replica attacks its own part of the batch. Callbacks
    find the wrapped model as `self.model.classifier`.

    The loss is the cross-entropy, unless the classifier has a method `scores_and_loss(inputs, labels, **options)`.
    """

    def __init__(self, victim: Victim, recipe: Recipe, shape: tuple[int, ...], steps_per_epoch: int) -> None:
        super().__init__(name="trainer")
        self.classifier: Any = victim.model
        self.victim, self.recipe, self.stored_shape = victim.searching_in(recipe.precision), recipe, shape
        self.stage, self.attack = self.stage_of(0), recipe.attack()
        wants_smooth = recipe.smooth and recipe.epsilon and getattr(self.classifier, "trains_smoothly", True)
        if wants_smooth and "smooth" in victim.surrogates(np.zeros((1, *shape), np.float32)):
            self.attack = replace(self.attack, surrogate="smooth")
        self.has_own_loss = hasattr(self.classifier, "scores_and_loss")
        self.accuracy = keras.metrics.SparseCategoricalAccuracy("accuracy")
        self.built = True
        self.compile(
            optimizer=recipe.optimizer(steps_per_epoch),
            loss=None if self.has_own_loss else keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            jit_compile=backend.compiles_training(self, victim.suits_xla),
        )
        self.optimizer.build(self.trainable_variables)

    def stage_of(self, epoch: int) -> Stage:
        """What an epoch's compiled step depends on."""
        recipe = self.recipe
        return Stage(
            recipe.epoch_shape(epoch, self.stored_shape), recipe.is_attacked(epoch), recipe.loss_options(epoch)
        )

    def begin_epoch(self, epoch: int) -> None:
        """Compile the step anew if this epoch starts another stage."""
        if self.stage_of(epoch) != self.stage:
            self.stage = self.stage_of(epoch)
            self.make_train_function(force=True)

    def call(self, batch: backend.Tensors, training: bool = False) -> Tensor:
        inputs, labels = batch
        if self.has_own_loss:
            scores, loss = self.classifier.scores_and_loss(inputs, labels, **self.stage.loss_options)
            self.add_loss(loss)
            return scores
        if training and has_fast_path(self.classifier):
            return self.victim.as_logits(self.classifier.fast_path(inputs.shape[1:], training=True)(inputs))
        return self.victim.as_logits(self.victim.scores_in(self.classifier(inputs, training=training)))

    def compute_metrics(self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Any = None) -> Any:
        self.accuracy.update_state(y, y_pred)
        return self.get_metrics_result()

    def prepare(self, data: backend.Tensors) -> tuple[Any, AbstractContextManager[Any]]:
        inputs, labels, seeds = data
        inputs, seeds = backend.with_shape(inputs, (None, *self.stage.shape)), backend.with_shape(seeds, (None, 2))
        if self.stage.attacked:
            threat = self.recipe.threat(self.stage.shape)
            inputs = ops.stop_gradient(self.attack.last_iterate(self.victim, threat, inputs, labels, seeds))
        momentum = self.recipe.norm_momentum(self.optimizer.iterations)
        return ((inputs, labels), labels), self._with_momentum(momentum)

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Save the classifier, which is what a `ModelCheckpoint` callback's user is after."""
        self.classifier.save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        """Save the classifier's weights."""
        self.classifier.save_weights(*args, **kwargs)

    @contextmanager
    def _with_momentum(self, momentum: Tensor) -> Iterator[None]:
        """While the step is traced, batch normalisation's momentum is a tensor that follows the schedule."""
        layers = nested_layers(self.classifier)
        originals = [(layer, layer.momentum) for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]
        try:
            for layer, _ in originals:
                layer.momentum = momentum
            yield
        finally:
            for layer, original in originals:
                layer.momentum = original
