"""The one training loop: a call of `fit`, with validation, a choice of epoch and a saved state after every epoch."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import keras
import numpy as np

from pc_adv import backend
from pc_adv.backend.keras_files import save_compact
from pc_adv.results.formats import write_json
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log, progress_bar
from pc_adv.training.folder import RunFolder
from pc_adv.training.state import TrainingState
from pc_adv.training.workers import share_statistics


class Trainer(backend.StepTrainer):
    """What `fit` runs. Callbacks find the model that learns as `self.model.network`."""

    def __init__(self, network: keras.Model, epochs: int, steps_per_epoch: int, seed: int) -> None:
        super().__init__(name="trainer")
        self.network, self.epochs, self.steps_per_epoch, self.seed = network, epochs, steps_per_epoch, seed
        self.built = True

    def learn_with(self, optimizer: keras.optimizers.Optimizer, suits_xla: bool) -> None:
        self.compile(optimizer=optimizer, jit_compile=backend.compiles_training(self, suits_xla))
        self.optimizer.build(self.trainable_variables)

    def batches(self, epoch: int, random: np.random.Generator) -> Iterator[tuple[np.ndarray, ...]]:
        """What `prepare` gets in each step of this epoch, counted from 0."""
        raise NotImplementedError

    def validate(self) -> tuple[dict[str, float], str]:
        """The `val_` metrics, and the same in words."""
        raise NotImplementedError

    def begin_epoch(self, epoch: int) -> None: ...

    def improves_on(self, kept: dict[str, float], latest: dict[str, float]) -> bool:
        """Whether to end the run with the latest epoch's weights, given its row of metrics and the kept one's."""
        return True

    def store(self, folder: RunFolder) -> None:
        """Write the network's weights, and leave it with exactly those that were written."""
        save_compact(self.network, folder.model)
        self.network.load_weights(folder.model)

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Save the network, which is what a `ModelCheckpoint` callback's user is after."""
        self.network.save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        self.network.save_weights(*args, **kwargs)


def fit(trainer: Trainer, folder: RunFolder, callbacks: Sequence[keras.callbacks.Callback] = ()) -> TrainingState:
    """Train from wherever the run stands, and store the kept epoch. The network ends with exactly those weights."""
    state = TrainingState.restore(folder.state, _variables(trainer)) if folder.state.exists() else TrainingState()
    first_epoch, replicas = len(state.history), backend.Replicas(trainer.network)
    if first_epoch:
        log.info(f"Resuming {folder.path} after epoch {first_epoch} of {trainer.epochs}.")

    def batches() -> Iterator[tuple[np.ndarray, ...]]:
        for epoch in range(first_epoch, trainer.epochs):
            # Seeded by the epoch, so that a resumed run sees the batches that an unbroken one would.
            yield from trainer.batches(epoch, np.random.default_rng([trainer.seed, epoch]))

    # A saved model means that training ended, perhaps early at a callback's wish.
    if first_epoch < trainer.epochs and not (first_epoch and folder.has_model()):
        writers = trainer.log_writers(folder.logs)
        with ExitStack() as bar:
            trainer.fit(
                replicas.stream(batches),
                epochs=trainer.epochs,
                initial_epoch=first_epoch,
                steps_per_epoch=trainer.steps_per_epoch,
                callbacks=[_Epochs(state, folder, bar, replicas), *writers, *callbacks],
                shuffle=False,
                verbose=0,
            )
    if state.kept_weights:
        trainer.network.set_weights(state.kept_weights)
    write_json(folder.history, {"epochs": state.history})
    trainer.store(folder)
    return state


class _Epochs(keras.callbacks.Callback):
    """Ends each epoch with validation, so that later callbacks see the `val_` metrics."""

    def __init__(self, state: TrainingState, folder: RunFolder, bar: ExitStack, replicas: backend.Replicas) -> None:
        super().__init__()
        self.state, self.folder, self.bar, self.replicas = state, folder, bar, replicas

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.model.begin_epoch(epoch)
        self.started, self.title = time.perf_counter(), f"Epoch {epoch + 1}/{self.params['epochs']}"
        self.update_bar = self.bar.enter_context(progress_bar(self.title, self.params["steps"]))

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.update_bar(advance=1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.bar.close()
        if not math.isfinite(logs["loss"]):
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower `learning_rate`, or rescale the data.")
        trainer, state = self.model, self.state
        share_statistics(self.replicas, trainer.network)
        metrics, in_words = trainer.validate()
        logs |= metrics
        row = {"epoch": epoch + 1, **{name: float(value) for name, value in logs.items()}}
        state.history.append(row := row | {"seconds": time.perf_counter() - self.started})
        if state.kept_epoch is None or trainer.improves_on(state.history[state.kept_epoch - 1], row):
            state.kept_epoch, state.kept_weights = epoch + 1, trainer.network.get_weights()
        state.save(self.folder.state, _variables(trainer))
        log.info(f"{self.title}: loss {row['loss']:.3f}; validation {in_words} ({row['seconds']:.0f} s)")


def _variables(trainer: Trainer) -> list[keras.Variable]:
    return [*trainer.network.variables, *trainer.optimizer.variables]
