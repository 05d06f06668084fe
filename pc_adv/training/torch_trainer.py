"""Training a PyTorch module in the one loop. Keras holds and updates a copy of its weights, and PyTorch runs it."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import keras
import numpy as np
import torch

from pc_adv import backend
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.host_passes import named_outputs
from pc_adv.backend.torch_files import save_program
from pc_adv.backend.torch_passes import as_array, as_input, in_mode
from pc_adv.certification.intervals import Bounds
from pc_adv.certification.proofs import module_margins
from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.files import staged
from pc_adv.support.terminal import log, quiet
from pc_adv.training.folder import RunFolder
from pc_adv.training.trainer import ClassifierTrainer
from pc_adv.victims.victim import Victim

_ONE_PASS = threading.Lock()


def _for_keras(tensor: Any) -> np.ndarray:
    """A kernel has its outputs on the last axis there, which is how Muon reads it."""
    return as_array(tensor.movedim(0, -1) if tensor.ndim > 1 else tensor)


@contextmanager
def _seeded_by(batch: np.ndarray) -> Iterator[None]:
    """Dropout follows the batch, so that a resumed run repeats an unbroken one. One pass runs at a time."""
    with _ONE_PASS, torch.random.fork_rng():
        torch.manual_seed(zlib.crc32(batch[0].tobytes()))
        yield


class _Mirror(keras.Model):
    """It has a variable for each of the module's parameters that is not frozen, and for each of its statistics."""

    def __init__(self, victim: Victim, sample: np.ndarray) -> None:
        super().__init__(name="mirror")
        self.victim, self.fed = victim, victim.passes.adapter.fed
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
        return self._named(self._in_pytorch(self._scores, [self.fed(inputs)], self._width))

    def margins(self, clean: Tensor, box: Bounds, labels: Tensor) -> tuple[Any, Tensor]:
        """As `traced_margins` gives them in training."""

        def both(batch: np.ndarray, lower: np.ndarray, upper: np.ndarray, own: np.ndarray) -> Any:
            with _seeded_by(batch):
                scores, margins = module_margins(self.victim, batch, Bounds(lower, upper), own, training=True)
            return torch.cat([scores.reshape(len(batch), -1), margins], dim=1)

        found = self._in_pytorch(both, [clean, box.lower, box.upper, labels], self._width + self.victim.spec.classes)
        return self._named(found[:, : self._width]), found[:, self._width :]

    def _named(self, scores: Tensor) -> Any:
        return {name: scores} if (name := self.victim.passes.outputs.name) else scores

    def _in_pytorch(self, function: Callable[..., Any], inputs: list[Tensor], width: int) -> Tensor:
        """`function`'s rows of that width in compiled code, with their gradient by the weights."""
        latest: list[Any] = []

        def ahead(*arrays: np.ndarray) -> np.ndarray:
            latest[:] = [function(*arrays)]
            return as_array(latest[0])

        def back(weights: np.ndarray, _: np.ndarray) -> list[np.ndarray]:
            rows = latest.pop()
            gradients = torch.autograd.grad(rows, self._learnt, rows.new_tensor(weights), materialize_grads=True)
            return list(map(_for_keras, gradients))

        def forward(*values: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
            (rows,) = backend.call_numpy(ahead, inputs, [((None, width), "float32")])
            shapes = [(own.shape, "float32") for own in values]
            return rows, lambda weights: backend.call_numpy(back, [weights, rows], shapes)

        inputs = list(map(keras.ops.stop_gradient, inputs))
        return backend.with_gradient(forward)(*map(keras.ops.convert_to_tensor, self.trainable_weights))

    def _scores(self, batch: np.ndarray) -> Any:
        module = self.victim.model
        with in_mode(module, training=True), torch.enable_grad(), _seeded_by(batch):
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
