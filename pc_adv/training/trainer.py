"""Training a classifier: each batch is attacked, and the recipe's objective then learns from it."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.attacks.access import Access
from pc_adv.attacks.pgd import PGD
from pc_adv.attacks.running import adaptive_attacks, attack_in_turn, make_task
from pc_adv.backend import Tensor
from pc_adv.backend.precision import nested_layers
from pc_adv.certification.proofs import proven
from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError
from pc_adv.threats.base import Threat
from pc_adv.training.attacking import attacked
from pc_adv.training.loop import Trainer
from pc_adv.training.objectives import Certified, TrainingStep
from pc_adv.training.recipe import Recipe
from pc_adv.victims.victim import Victim

_VALIDATION_BATCH = 32
_EXAMPLES_FOR_THE_LOG = 500  # Where validation decides nothing, more would only slow the run down.
_VALIDATION_ATTACK = PGD(steps=10, step_size=0.25)


@dataclass(frozen=True)
class Phase:
    """Epochs that share one compiled step."""

    shape: tuple[int, ...]
    attacked: bool
    loss_options: dict[str, Any]


class ClassifierTrainer(Trainer):
    """Its batches are inputs, labels and per-example seeds.

    The attack runs in inference mode and leaves the moving statistics alone. Each replica attacks its own part.
    """

    def __init__(self, victim: Victim, recipe: Recipe, training: Examples, validation: Examples) -> None:
        steps = math.ceil(len(training) / recipe.batch_size)
        super().__init__(self.network_of(victim, training), recipe.epochs, steps, recipe.seed)
        self.victim, self.recipe = victim.searching_in(recipe.precision), recipe
        self.training_data, self.validation_data = training, validation
        self.access, self.attack = Access(self.victim), recipe.attack()
        self.phase = self.phase_of(0)
        wants_smooth = recipe.smooth and recipe.epsilon and getattr(self.network, "trains_smoothly", True)
        if wants_smooth and "smooth" in self.access.surrogates(training.shape):
            self.attack = replace(self.attack, surrogate="smooth")
        self.accuracy = keras.metrics.SparseCategoricalAccuracy("accuracy")
        self.learn_with(recipe.optimizer(self.steps_per_epoch), victim.abilities.is_ours and backend.uses_xla())

    @staticmethod
    def network_of(victim: Victim, training: Examples) -> keras.Model:
        """The Keras model that holds the weights."""
        return victim.model

    def phase_of(self, epoch: int) -> Phase:
        recipe, shape = self.recipe, self.training_data.shape
        return Phase(recipe.epoch_shape(epoch, shape), recipe.is_attacked(epoch), recipe.loss_options(epoch))

    def begin_epoch(self, epoch: int) -> None:
        """Compile the step anew if this epoch starts another phase."""
        if self.phase_of(epoch) != self.phase:
            self.phase = self.phase_of(epoch)
            self.make_train_function(force=True)

    def batches(self, epoch: int, random: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
        # Near-equal batches use every example and leave none too small for batch normalisation.
        examples, bounds = self.training_data, self.victim.spec.bounds
        shuffled = np.array_split(self.recipe.drawn_for_epoch(examples.labels, random), self.steps_per_epoch)
        for step, positions in enumerate(shuffled, epoch * self.steps_per_epoch):
            positions = self.recipe.drawn_for_step(positions, examples, random)
            inputs = self.recipe.augment_within(bounds, examples.inputs(positions), epoch, step, random)
            seeds = random.integers(2**31, size=(len(positions), 2), dtype=np.int32)
            yield inputs, examples.labels[positions].astype(np.int32), seeds

    def prepare(self, data: backend.Tensors) -> tuple[Any, AbstractContextManager[Any]]:
        shapes, threats, parts = ((None, *self.phase.shape), (None,), (None, 2)), self._threats(), []
        for number, threat in enumerate(threats):
            arrays = data if len(threats) == 1 else [own[number :: len(threats)] for own in data]
            clean, labels, seeds = map(backend.with_shape, arrays, shapes)
            changed = clean
            if self.phase.attacked:
                reference = self.access.traced_logits(clean) if self.recipe.objective.attacks_divergence else None
                changed = ops.stop_gradient(attacked(self.access, self.attack, threat, clean, labels, seeds, reference))
            parts.append((clean, changed, labels))
        momentum = self.recipe.norm_momentum(self.optimizer.iterations)
        progress = ops.cast(self.optimizer.iterations, "float32") / (self.epochs * self.steps_per_epoch)
        return ((parts, progress), ops.concatenate([part[2] for part in parts])), self._with_momentum(momentum)

    def call(self, batch: tuple[Any, Tensor], training: bool = False) -> Tensor:
        (parts, progress), scores = batch, []
        for (clean, changed, labels), threat in zip(parts, self._threats(), strict=True):
            step = TrainingStep(
                self.victim, self.network, clean, changed, labels, threat, progress, **self.phase.loss_options
            )
            self.add_loss(ops.mean(self.recipe.objective.loss(step)) / len(parts))
            if step.scores is None:
                raise InputError(f"The objective {self.recipe.objective.name} must call step.logits or step.loss.")
            scores.append(step.scores)
        return ops.concatenate(scores)

    def _threats(self) -> list[Threat]:
        return self.recipe.threats_for(self.phase.shape)

    def compute_metrics(self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Any = None) -> Any:
        self.accuracy.update_state(y, y_pred)
        return self.get_metrics_result()

    def validate(self) -> tuple[dict[str, float], str]:
        victim, examples = self.victim, self.validation_data.cropped(*map(slice, self.phase.shape))
        if self.recipe.keep == "last" and self.phase.attacked:
            examples = examples.sample(_EXAMPLES_FOR_THE_LOG)
        victim.passes.detect_randomness(examples.inputs(slice(2)))
        is_proving, answers = isinstance(self.recipe.objective, Certified), []  # Then proofs decide the kept epoch.
        threats = [own for own in self._threats() if self.recipe.epsilon and (is_proving or own.suits_pgd)]
        attacks = [_VALIDATION_ATTACK, *adaptive_attacks(_VALIDATION_ATTACK, victim)]

        def holds(threat: Threat, batch: Examples) -> np.ndarray:
            if is_proving:
                return proven(victim, threat, batch.inputs(), batch.labels)
            task, clean = make_task(victim, threat, batch.inputs(), batch.labels, indices=batch.indices)
            return np.asarray(attack_in_turn(attacks, victim, task, clean).predictions == batch.labels)

        for positions in examples.batches(_VALIDATION_BATCH):
            batch = examples.subset(positions)
            is_right = victim.predictions(batch.inputs()) == batch.labels
            answers.append([is_right, np.all([is_right, *(holds(own, batch) for own in threats)], axis=0)])
        clean, robust = np.mean(np.concatenate(answers, axis=1), axis=1).tolist()
        if not threats:
            return {"val_accuracy": clean}, f"{clean:.1%} clean"
        kind, words = ("certified", "proven") if is_proving else ("robust", "under PGD-10")
        return {"val_accuracy": clean, f"val_{kind}_accuracy": robust}, f"{clean:.1%} clean, {robust:.1%} {words}"

    def improves_on(self, kept: dict[str, float], latest: dict[str, float]) -> bool:
        # Accuracies from different phases, such as other point counts, do not compare: the later phase wins.
        if self.recipe.keep == "last" or self.phase_of(int(kept["epoch"]) - 1) != self.phase:
            return True
        old, new = (sum(value for name, value in row.items() if name.startswith("val_")) for row in (kept, latest))
        return new >= old

    @contextmanager
    def _with_momentum(self, momentum: Tensor) -> Iterator[None]:
        """While the step is traced, batch normalisation's momentum is a tensor that follows the schedule."""
        layers = nested_layers(self.network)
        originals = [(layer, layer.momentum) for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]
        try:
            for layer, _ in originals:
                layer.momentum = momentum
            yield
        finally:
            for layer, original in originals:
                layer.momentum = original
