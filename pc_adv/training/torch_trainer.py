"""Training a PyTorch module in the one loop. Keras holds and updates a copy of its weights, and PyTorch runs it."""

import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import keras
import numpy as np
import torch

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.host_passes import named_outputs
from pc_adv.backend.torch_files import save_program
from pc_adv.backend.torch_passes import as_array, as_input, in_mode
from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.files import staged
from pc_adv.support.terminal import log, quiet
from pc_adv.training.folder import RunFolder
from pc_adv.training.trainer import ClassifierTrainer
from pc_adv.victims.victim import Victim


def _for_keras(tensor: Any) -> np.ndarray:
    """A kernel has its outputs on the last axis there, which is how Muon reads it."""
    return as_array(tensor.movedim(0, -1) if tensor.ndim > 1 else tensor)


class _Mirror(keras.Model):
    """It has a variable for each of the module's parameters that is not frozen, and for each of its statistics."""

    def __init__(self, victim: Victim, sample: np.ndarray) -> None:
        super().__init__(name="mirror")
        self.victim, self.fed = victim, getattr(victim.passes.adapter, "fed", lambda inputs: inputs)
        self._learnt = [own for own in victim.model.parameters() if own.requires_grad]
        self._statistics = [own for own in victim.model.buffers() if own.is_floating_point() or not own.ndim]
        if not self._learnt:
            raise InputError("All of the module's parameters are frozen. Call requires_grad_() on those to train.")
        for position, tensor in enumerate([*self._learnt, *self._statistics]):
            name, values = "kernel" if tensor.ndim > 1 else "bias", _for_keras(tensor)
            self.add_weight(values.shape, "zeros", trainable=position < len(self._learnt), name=name).assign(values)
        try:  # Compiled code would garble the module's errors.
            self._width = self._scores(self.fed(sample)).shape[1]
        except Exception as error:
            raise InputError(f"The module fails in training mode: {first_line(error)}.") from error
        finally:
            self.push()
        self.built = True

    def push(self) -> None:
        """Give the module all the values that Keras holds."""
        self._assign([*self._learnt, *self._statistics], *(own.numpy() for own in self.weights))

    def exchange(self) -> None:
        """Give it the parameters, and take the statistics, which its own passes move."""
        for variable, tensor in zip(self.non_trainable_weights, self._statistics, strict=True):
            variable.assign(_for_keras(tensor))
        self.push()

    def after_push(self, inputs: Tensor) -> Tensor:
        """`inputs` in compiled code, available only when the module has the present parameters."""

        def push(batch: np.ndarray, *values: np.ndarray) -> np.ndarray:
            self._assign(self._learnt, *values)
            return batch

        values = [own.value for own in self.trainable_weights]
        return backend.call_numpy(push, [inputs, *values], [(inputs.shape, "float32")])[0]

    def call(self, inputs: Tensor, training: bool = True) -> Any:
        latest: list[Any] = []

        def ahead(batch: np.ndarray) -> np.ndarray:
            latest[:] = [self._scores(batch)]
            return as_array(latest[0])

        def back(weights: np.ndarray, _: np.ndarray) -> list[np.ndarray]:
            scores = latest.pop()
            gradients = torch.autograd.grad(scores, self._learnt, scores.new_tensor(weights), materialize_grads=True)
            return list(map(_for_keras, gradients))

        def forward(batch: Tensor, *values: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
            (scores,) = backend.call_numpy(ahead, [batch], [((None, self._width), "float32")])
            shapes = [(own.shape, "float32") for own in values]
            return scores, lambda weights: (None, *backend.call_numpy(back, [weights, scores], shapes))

        values = map(keras.ops.convert_to_tensor, self.trainable_weights)
        scores, name = backend.with_gradient(forward)(self.fed(inputs), *values), self.victim.passes.outputs.name
        return {name: scores} if name else scores

    def _scores(self, batch: np.ndarray) -> Any:
        module = self.victim.model
        # Dropout follows the batch, so that a resumed run repeats an unbroken one.
        with in_mode(module, training=True), torch.enable_grad(), torch.random.fork_rng():
            torch.manual_seed(zlib.crc32(batch[0].tobytes()))
            scores = self.victim.passes.outputs.chosen(named_outputs(module(as_input(module, batch))))
        return scores.reshape(len(batch), -1)

    @staticmethod
    def _assign(tensors: list[Any], *values: np.ndarray) -> None:
        for tensor, own in zip(tensors, map(torch.tensor, values), strict=True):
            tensor.data.copy_(own.movedim(-1, 0) if own.ndim > 1 else own)


class TorchTrainer(ClassifierTrainer):
    """Batch normalisation keeps the module's own momentum."""

    @staticmethod
    def network_of(victim: Victim, training: Examples) -> keras.Model:
        backend.require_tensorflow("Training a PyTorch module")
        return _Mirror(victim, training.inputs(slice(2)))

    def begin_epoch(self, epoch: int) -> None:
        self.network.push()
        super().begin_epoch(epoch)

    def prepare(self, data: Tensors) -> tuple[Any, AbstractContextManager[Any]]:
        return super().prepare((self.network.after_push(data[0]), *data[1:]))

    def validate(self) -> tuple[dict[str, float], str]:
        self.network.exchange()
        return super().validate()

    def store(self, folder: RunFolder) -> None:
        """The state dict, and the whole module too if PyTorch can export it, so that the folder is a model."""
        self.network.push()
        module, example = self.victim.model, self.network.fed(self.training_data.inputs(slice(2)))
        with staged(folder.weights) as temporary, temporary.open("wb") as file:
            torch.save(module.state_dict(), file)
        try:
            with staged(folder.program) as temporary, temporary.open("wb") as file, quiet():
                save_program(module, example, file)
        except OSError:
            raise
        except Exception as error:
            log.warning(f"PyTorch cannot export the module ({first_line(error)}). Give {folder.path} as its `weights`.")
