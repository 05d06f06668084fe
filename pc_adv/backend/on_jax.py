"""The backend on JAX. XLA compiles everything, so nothing here is tuned for a CPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, cast

import jax
import keras
import numpy as np

from pc_adv.backend.static_shapes import Tensor, Tensors, padded, sparse_product, update_rows  # noqa: F401
from pc_adv.support.errors import InputError


def versions() -> dict[str, str]:
    return {"jax": jax.__version__}


def device_names() -> list[str]:
    return [device.device_kind for device in jax.devices()[:1] if device.platform != "cpu"]


def uses_xla() -> bool:
    return True


def tuned_for_cpu() -> bool:
    return False


def full_precision() -> AbstractContextManager[Any]:
    return cast(AbstractContextManager[Any], jax.default_matmul_precision("highest"))


def compile_for_batches(
    function: Callable[..., Any], like: Sequence[np.ndarray], variables: Sequence[keras.Variable], xla: bool
) -> Callable[..., Any]:
    @jax.jit
    def stateless(values: list[Tensor], *arrays: Tensor) -> Any:
        # As arguments, since JAX would freeze weights that a function merely refers to.
        with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
            before = dict(scope.state_mapping)
            results = function(*arrays)
        if any(value is not before.get(key) for key, value in scope.state_mapping.items()):
            raise InputError(
                "The model draws random numbers or changes its state at inference, which JAX would freeze. "
                "Unset KERAS_BACKEND to attack it on TensorFlow."
            )
        return results

    return padded(lambda *arrays: stateless([variable.value for variable in variables], *arrays))


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def never_eager(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def input_gradient(function: Callable[[Tensor], tuple[Tensor, Any]], inputs: Tensor) -> tuple[Any, Tensor]:
    losses, backward, extra = jax.vjp(function, inputs, has_aux=True)
    return extra, backward(jax.numpy.ones_like(losses))[0]


def relaxed(*, straight_through: bool, progress: Tensor | None) -> AbstractContextManager[Any]:
    """JAX's operations keep their gradients. Our own layers bring their other backward passes themselves."""
    return nullcontext()


def last_activation(forward: Callable[[Tensor], Tensor], like: np.ndarray, *, may_freeze: bool) -> None:
    return None


def pools_by_maximum(forward: Callable[[Tensor], Tensor], like: np.ndarray) -> bool:
    return False


def with_gradient(function: Callable[..., tuple[Tensor, Callable[[Tensor], Any]]]) -> Callable[..., Tensor]:
    return cast(Callable[..., Tensor], jax.custom_gradient(function))


def call_numpy(
    function: Callable[..., Any], inputs: Sequence[Tensor], outputs: Sequence[tuple[Sequence[int | None], str]]
) -> Tensors:
    def on_host(*arrays: Tensor) -> Tensors:
        return tuple(jax.tree.leaves(function(*map(np.asarray, arrays))))

    specs = tuple(jax.ShapeDtypeStruct(shape, dtype) for shape, dtype in outputs)
    return cast(Tensors, jax.pure_callback(on_host, specs, *inputs))


def map_pieces(function: Callable[..., Tensors], arrays: Sequence[Tensor], size: int | None) -> Tensors:
    return function(*arrays)


def _key(seed: Tensor) -> Tensor:
    return jax.random.wrap_key_data(jax.numpy.asarray(seed, "uint32"), impl="threefry2x32")


def random_uniform(shape: Sequence[int], seed: Tensor, low: float, high: float) -> Tensor:
    return jax.random.uniform(_key(seed), shape, minval=low, maxval=high)


def random_normal(shape: Sequence[int], seed: Tensor) -> Tensor:
    return jax.random.normal(_key(seed), shape)


def with_shape(tensor: Tensor, shape: Sequence[int | None]) -> Tensor:
    return tensor


def distribution_scope() -> AbstractContextManager[Any]:
    return nullcontext()


class Replicas:
    """Under JAX a model trains on one device."""

    count, is_chief = 1, True

    def __init__(self, model: keras.Model) -> None: ...

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def from_chief(self, content: bytes) -> bytes:
        return content

    def stream(self, batches: Callable[[], Iterator[tuple[np.ndarray, ...]]]) -> Any:
        return batches()


def compiles_training(trainer: keras.Model, suits_xla: bool) -> bool:
    return True


class StepTrainer(keras.Model):
    def prepare(self, data: Tensors) -> tuple[Any, AbstractContextManager[Any]]:
        raise NotImplementedError

    def train_step(self, state: tuple[list[Tensor], ...], data: Tensors) -> Any:
        variables = chain(self.trainable_variables, self.non_trainable_variables, self.optimizer.variables)
        with keras.StatelessScope(list(zip(variables, chain(*state[:3]), strict=True))):
            prepared, context = self.prepare(data)
        with context:
            return super().train_step(state, prepared)

    def log_writers(self, folder: Path) -> list[keras.callbacks.Callback]:
        """None: Keras writes for TensorBoard through TensorFlow."""
        return []

    def _maybe_symbolic_build(self, **_: Any) -> None:
        """Nothing is left to build, and Keras would take batches from the generator for it."""
