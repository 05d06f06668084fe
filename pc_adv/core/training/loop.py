"""One call of `fit`, with validation, a choice of epoch and a saved state after every epoch."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import keras
import numpy as np

from pc_adv.core import backend
from pc_adv.core.attacks.adaptive import adapted
from pc_adv.core.attacks.base import run_attack
from pc_adv.core.attacks.pgd import PGD
from pc_adv.core.errors import InputError
from pc_adv.core.examples import Examples
from pc_adv.core.terminal import progress_bar, tell
from pc_adv.core.training.folder import RunFolder
from pc_adv.core.training.recipe import Recipe
from pc_adv.core.training.state import TrainingState
from pc_adv.core.training.trainer import AdversarialTrainer
from pc_adv.core.training.workers import share_statistics
from pc_adv.core.victims import Victim

_VALIDATION_BATCH = 32
_VALIDATION_ATTACK = PGD(steps=10, step_size=0.25)


def fit(
    victim: Victim,
    training: Examples,
    validation: Examples,
    recipe: Recipe,
    folder: RunFolder,
    replicas: backend.Replicas,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> TrainingState:
    """Train the victim's model from wherever the run stands, and leave it with the kept epoch's weights."""
    steps_per_epoch = math.ceil(len(training) / recipe.batch_size)
    with replicas.scope():
        trainer = AdversarialTrainer(victim, recipe, training.shape, steps_per_epoch)
    state = TrainingState.restore(folder.state, _variables(trainer)) if folder.state.exists() else TrainingState()
    first_epoch = len(state.history)
    if first_epoch:
        tell(f"Resuming {folder.path} after epoch {first_epoch} of {recipe.epochs}.")

    def batches() -> Iterator[tuple[np.ndarray, ...]]:
        for epoch in range(first_epoch, recipe.epochs):
            # Seeded by the epoch, so that a resumed run sees the batches that an unbroken one would.
            random = np.random.default_rng([recipe.seed, epoch])
            # Near-equal batches use every example and leave none too small for batch normalisation.
            shuffled = np.array_split(random.permutation(len(training)), steps_per_epoch)
            for step, positions in enumerate(shuffled, epoch * steps_per_epoch):
                inputs = recipe.augment_within(victim.bounds, training.inputs(positions), epoch, step, random)
                seeds = random.integers(2**31, size=(len(positions), 2), dtype=np.int32)
                yield inputs, training.labels[positions].astype(np.int32), seeds

    # A saved model means that training ended, perhaps early at a callback's wish.
    if first_epoch < recipe.epochs and not (first_epoch and folder.model.exists()):
        writers = trainer.log_writers(folder.logs)
        with ExitStack() as bar:
            trainer.fit(
                replicas.stream(batches),
                epochs=recipe.epochs,
                initial_epoch=first_epoch,
                steps_per_epoch=steps_per_epoch,
                callbacks=[_Epochs(validation, state, folder.state, bar, replicas), *writers, *callbacks],
                shuffle=False,
                verbose=0,
            )
    trainer.classifier.set_weights(state.kept_weights)
    return state


class _Epochs(keras.callbacks.Callback):
    """Begins each epoch's stage and ends it with validation, so that later callbacks see the `val_` metrics."""

    def __init__(
        self, validation: Examples, state: TrainingState, state_path: Path, bar: ExitStack, replicas: backend.Replicas
    ) -> None:
        super().__init__()
        self.validation, self.state, self.state_path, self.bar = validation, state, state_path, bar
        self.replicas = replicas

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.model.begin_epoch(epoch)
        self.started = time.perf_counter()
        description = f"Epoch {epoch + 1}/{self.params['epochs']}"
        self.update_bar = self.bar.enter_context(progress_bar(description, self.params["steps"]))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.update_bar(advance=1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.bar.close()
        if not math.isfinite(logs["loss"]):
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower --learning-rate, or rescale the data.")
        share_statistics(self.replicas, self.model.classifier)
        logs |= self._validate()
        row = {name: float(value) for name, value in logs.items()}
        self.state.history.append({"epoch": epoch + 1, **row, "seconds": time.perf_counter() - self.started})
        if self._keeps(epoch):
            self.state.kept_epoch, self.state.kept_weights = epoch + 1, self.model.classifier.get_weights()
        self.state.save(self.state_path, _variables(self.model))
        self._report(self.state.history[-1])

    def _validate(self) -> dict[str, float]:
        trainer = self.model
        examples = self.validation.cropped(*map(slice, trainer.stage.shape))
        victim, labels = trainer.victim, examples.labels
        victim.detect_randomness(examples.inputs(slice(2)))
        batches = [examples.subset(np.arange(len(labels))[batch]) for batch in examples.batches(_VALIDATION_BATCH)]

        def accuracy(answers: Iterable[np.ndarray]) -> float:
            return float(np.mean(np.concatenate(list(answers)) == labels))

        if trainer.recipe.epsilon == 0:
            return {"val_accuracy": accuracy(victim.predictions(batch.inputs()) for batch in batches)}
        attack, threat = adapted(_VALIDATION_ATTACK, victim), trainer.recipe.threat(examples.shape)
        outcomes = [
            run_attack(attack, victim, threat, one.inputs(), one.labels, indices=one.indices) for one in batches
        ]
        return {
            "val_accuracy": accuracy(outcome.clean_predictions for outcome in outcomes),
            "val_robust_accuracy": accuracy(outcome.predictions for outcome in outcomes),
        }

    def _keeps(self, epoch: int) -> bool:
        kept = self.state.kept_epoch
        # Accuracies from different stages, such as other point counts, do not compare: the later stage wins.
        if kept is None or self.model.recipe.keep == "last" or self.model.stage_of(kept - 1) != self.model.stage:
            return True
        return _merit(self.state.history[epoch]) >= _merit(self.state.history[kept - 1])

    def _report(self, row: dict[str, float]) -> None:
        robust = f", {row['val_robust_accuracy']:.1%} under PGD-10" if "val_robust_accuracy" in row else ""
        tell(
            f"Epoch {row['epoch']}/{self.params['epochs']}: loss {row['loss']:.3f}; "
            f"validation {row['val_accuracy']:.1%} clean{robust} ({row['seconds']:.0f} s)"
        )


def _variables(trainer: AdversarialTrainer) -> list[keras.Variable]:
    return [*trainer.classifier.variables, *trainer.optimizer.variables]


def _merit(row: dict[str, float]) -> float:
    return row["val_accuracy"] + row.get("val_robust_accuracy", 0)
