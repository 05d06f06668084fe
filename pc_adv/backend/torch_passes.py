"""Running a PyTorch module on NumPy arrays, and leaving it as it was found."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

import numpy as np
import torch

from pc_adv.backend.host_passes import Choose, HostPass, in_batches, named_outputs
from pc_adv.backend.torch_relaxation import Relaxed
from pc_adv.support.errors import NoGradientError

_lock = threading.RLock()  # Compiled code may run two passes at once, and a module has only one mode.


@contextmanager
def in_mode(module: Any, *, training: bool) -> Iterator[None]:
    """An exported program and a frozen script have no modes."""
    with _lock:
        modes = [(own, own.training) for own in module.modules() if hasattr(own, "training")]
        if not (is_set := all(mode == training for _, mode in modes)):
            _switch(module, training)
        try:
            # Once TorchScript has optimised a graph, it differentiates whole blocks of it as one.
            with torch.jit.optimized_execution(False):
                yield
        finally:
            if not is_set:
                _switch(module, modes[0][1])
                for own, mode in modes:
                    own.training = mode


def _switch(module: Any, training: bool) -> None:
    with suppress(NotImplementedError):
        module.train(training)


def as_input(module: Any, values: np.ndarray) -> Any:
    """A copy on the module's device, in its type."""
    like = next((own for own in chain(module.parameters(), module.buffers()) if own.is_floating_point()), None)
    return torch.tensor(values) if like is None else torch.tensor(values, dtype=like.dtype, device=like.device)


def as_array(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.detach().float().cpu().numpy())


def outputs_of(module: Any, inputs: np.ndarray) -> Any:
    """One array, or a dict of them, in eval mode."""
    with in_mode(module, training=False), torch.no_grad():
        returned = named_outputs(module(as_input(module, inputs)))
    return {name: as_array(own) for name, own in returned.items()} if isinstance(returned, dict) else as_array(returned)


def differentiated(
    module: Any, batch: int | None, choose: Choose, inputs: np.ndarray, straight_through: bool, temperature: float
) -> HostPass:
    """A pass in eval mode, for a module that takes `batch` rows at a time. No weight gets a gradient."""
    watched, relaxed, activations = (
        as_input(module, inputs).requires_grad_(),
        Relaxed(straight_through, temperature),
        [],
    )

    def logits_of(rows: np.ndarray) -> Any:
        with relaxed:
            scores = choose(named_outputs(module(watched[rows])))
        relaxed.hook_pending()
        activation, logits = relaxed.before_activation(scores)
        activations.append(activation)
        return logits.reshape(len(scores), -1).float()

    with in_mode(module, training=False), torch.enable_grad():
        logits = in_batches(logits_of, np.arange(len(inputs)), batch, torch.cat)
    if not logits.requires_grad:
        raise NoGradientError("No gradient reaches its input")

    def pullback(weights: np.ndarray) -> np.ndarray:
        (gradient,) = torch.autograd.grad(logits, watched, logits.new_tensor(weights), allow_unused=True)
        if gradient is None:
            raise NoGradientError("No gradient reaches its input")
        return as_array(gradient)

    return HostPass(as_array(logits), pullback, activations[0], lambda: relaxed.has_smoothed)


def state_hash(state: Mapping[str, Any]) -> str | None:
    """Of a state dict's tensors in the order of their names, which exporting a module keeps. None if it has none."""
    digest, tensors = hashlib.sha256(), [own for _, own in sorted(state.items()) if torch.is_tensor(own)]
    for tensor in tensors:
        plain = tensor.int_repr() if tensor.is_quantized else tensor
        digest.update(plain.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest() if tensors else None
