"""Keras's `fit` on TensorFlow, on one device or under `tf.distribute`."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from pc_adv.backend.static_shapes import Tensors
from pc_adv.support import processor
from pc_adv.support.errors import InputError, first_line


def distribution_scope() -> AbstractContextManager[Any]:
    """Where to build a model so that it trains on the workers in TF_CONFIG, or else on all visible devices.

    Call it before any other TensorFlow operation.
    """
    strategy = _strategy()
    return strategy.scope() if strategy else nullcontext()


@cache
def _strategy() -> tf.distribute.Strategy | None:
    if os.environ.get("TF_CONFIG"):
        try:
            config = json.loads(os.environ["TF_CONFIG"])
            config["cluster"][config["task"]["type"]][config["task"]["index"]]
            return tf.distribute.MultiWorkerMirroredStrategy()
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"TF_CONFIG does not name this task in its cluster ({first_line(error)}). It should read as "
                '{"cluster": {"worker": ["one:2222", "two:2222"]}, "task": {"type": "worker", "index": 0}}.'
            ) from error
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy([device.name for device in devices]) if len(devices) > 1 else None


class Replicas:
    """The copies of a model that train together: one, unless it was built in a strategy's scope.

    Attributes:
        count: Their number, over all workers.
        is_chief: Whether this process is the one that stores the run.
    """

    def __init__(self, model: keras.Model) -> None:
        self._strategy = model.distribute_strategy
        self.count: int = self._strategy.num_replicas_in_sync
        self.is_chief: bool = getattr(self._strategy.extended, "should_checkpoint", True) or self.count == 1

    def scope(self) -> AbstractContextManager[Any]:
        """Where the optimiser's variables must be made."""
        return self._strategy.scope() if self.count > 1 else nullcontext()

    def from_chief(self, content: bytes) -> bytes:
        """The chief's `content`, on every worker. All must call this together."""
        if not isinstance(self._strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return content
        # Collectives carry numbers, not strings. The chief's first replica is the only one to contribute.
        words = np.append(len(content), np.frombuffer(content + bytes(-len(content) % 8), np.int64))
        parts = self._strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(words if context.replica_id_in_sync_group == 0 else words[:1])
        )
        gathered = self._strategy.gather(parts, axis=0).numpy()
        return cast(bytes, gathered[1:].tobytes()[: gathered[0]])

    def stream(self, batches: Callable[[], Iterator[tuple[np.ndarray, ...]]]) -> Any:
        """Feed `fit` from a generator whose batches may change shape. Each replica gets its own part of each."""
        specs = tuple(tf.TensorSpec([None] * array.ndim, array.dtype) for array in next(batches()))

        def for_worker(context: tf.distribute.InputContext) -> tf.data.Dataset:
            own = np.array_split(np.arange(self.count), context.num_input_pipelines)[context.input_pipeline_id]

            def generate() -> Iterator[tuple[np.ndarray, ...]]:
                processor.keep_freed_memory()  # Starting a generator data set makes TensorFlow ask for the opposite.
                for batch in batches():
                    parts = list(zip(*(np.array_split(array, self.count) for array in batch), strict=True))
                    yield from (parts[replica] for replica in own)

            return tf.data.Dataset.from_generator(generate, output_signature=specs).prefetch(2)

        if self.count == 1:
            return for_worker(tf.distribute.InputContext())
        return self._strategy.distribute_datasets_from_function(for_worker)


def compiles_training(trainer: keras.Model, suits_xla: bool) -> bool:
    """Whether XLA compiles the training step. It cannot hold the point at which replicas meet."""
    return suits_xla and trainer.distribute_strategy.num_replicas_in_sync == 1


class StepTrainer(keras.Model):
    """A built model whose training step starts with `prepare`."""

    def prepare(self, data: Tensors) -> tuple[Any, AbstractContextManager[Any]]:
        """From a batch to what Keras's own step takes, and a context to trace that step in."""
        raise NotImplementedError

    def train_step(self, data: Tensors) -> Any:
        prepared, context = self.prepare(data)
        with context:
            logs = super().train_step(prepared)
        if isinstance(self.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy):
            return {name: value[None] for name, value in logs.items()}  # Keras averages workers along axis 0.
        return logs

    def log_writers(self, folder: Path) -> list[keras.callbacks.Callback]:
        """Callbacks that store each epoch's metrics for TensorBoard."""
        return [keras.callbacks.TensorBoard(str(folder), write_graph=False)]

    def _maybe_symbolic_build(self, **_: Any) -> None:
        """Nothing is left to build, and Keras would average the replicas' batches, which may differ in size."""
