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
from pc_adv.training.loop import Trainer
from pc_adv.training.objectives import Certified, TrainingStep
from pc_adv.training.recipe import Recipe
from pc_adv.victims.victim import Victim

_VALIDATION_BATCH = 32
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
        shuffled = np.array_split(random.permutation(len(examples)), self.steps_per_epoch)
        for step, positions in enumerate(shuffled, epoch * self.steps_per_epoch):
            inputs = self.recipe.augment_within(bounds, examples.inputs(positions), epoch, step, random)
            seeds = random.integers(2**31, size=(len(positions), 2), dtype=np.int32)
            yield inputs, examples.labels[positions].astype(np.int32), seeds

    def prepare(self, data: backend.Tensors) -> tuple[Any, AbstractContextManager[Any]]:
        clean, labels, seeds = data
        clean = attacked = backend.with_shape(clean, (None, *self.phase.shape))
        if self.phase.attacked:
            threat, seeds = self.recipe.threat_for(self.phase.shape), backend.with_shape(seeds, (None, 2))
            reference = self.victim.passes.plain_logits(clean) if self.recipe.objective.attacks_divergence else None
            attacked = ops.stop_gradient(self.attack.last_iterate(self.access, threat, clean, labels, seeds, reference))
        momentum = self.recipe.norm_momentum(self.optimizer.iterations)
        progress = ops.cast(self.optimizer.iterations, "float32") / (self.epochs * self.steps_per_epoch)
        return ((clean, attacked, labels, progress), labels), self._with_momentum(momentum)

    def call(self, batch: backend.Tensors, training: bool = False) -> Tensor:
        (clean, attacked, labels, progress), threat = batch, self.recipe.threat_for(self.phase.shape)
        step = TrainingStep(
            self.victim, self.network, clean, attacked, labels, threat, progress, **self.phase.loss_options
        )
        self.add_loss(ops.mean(self.recipe.objective.loss(step)))
        if step.scores is None:
            raise InputError(f"The objective {self.recipe.objective.name} must call step.logits or step.loss.")
        return step.scores

    def compute_metrics(self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Any = None) -> Any:
        self.accuracy.update_state(y, y_pred)
        return self.get_metrics_result()

    def validate(self) -> tuple[dict[str, float], str]:
        victim, examples = self.victim, self.validation_data.cropped(*map(slice, self.phase.shape))
        victim.passes.detect_randomness(examples.inputs(slice(2)))
        is_attacked = self.recipe.epsilon and not isinstance(self.recipe.objective, Certified)
        attacks = [_VALIDATION_ATTACK, *adaptive_attacks(_VALIDATION_ATTACK, victim)] if is_attacked else []
        threat, answers = self.recipe.threat_for(examples.shape), []
        for batch in examples.batches(_VALIDATION_BATCH):
            own = examples.inputs(batch), examples.labels[batch]
            outcome = attack_in_turn(attacks, victim, *make_task(victim, threat, *own, indices=examples.indices[batch]))
            answers.append([outcome.clean_predictions, outcome.predictions])
        clean, robust = np.mean(np.concatenate(answers, axis=1) == examples.labels, axis=1).tolist()
        if isinstance(self.recipe.objective, Certified):  # It is the proof that decides which epoch is kept.
            batches = examples.batches(_VALIDATION_BATCH)
            proofs = [proven(victim, threat, examples.inputs(batch), examples.labels[batch]) for batch in batches]
            share = float(np.concatenate(proofs).mean())
            return {"val_accuracy": clean, "val_certified_accuracy": share}, f"{clean:.1%} clean, {share:.1%} proven"
        if not attacks:
            return {"val_accuracy": clean}, f"{clean:.1%} clean"
        return {"val_accuracy": clean, "val_robust_accuracy": robust}, f"{clean:.1%} clean, {robust:.1%} under PGD-10"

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
