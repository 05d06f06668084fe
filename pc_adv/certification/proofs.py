"""Which examples no input within a threat can turn into a wrong answer."""

from functools import partial
from typing import Any

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.backend.host_passes import in_batches, named_outputs
from pc_adv.certification import intervals
from pc_adv.certification.intervals import Bounds, Ops
from pc_adv.certification.margins import least_margins
from pc_adv.support.errors import InputError, NotBoundedError, first_line
from pc_adv.threats.balls import NORMS, NormBall
from pc_adv.threats.base import Threat
from pc_adv.victims.adapters.pytorch import TorchModule
from pc_adv.victims.victim import Victim

LEAST_MARGIN = 1e-4  # In logits. A softmax in float32 keeps two that far apart in their order.
_MOST_CLASSES = 256  # With more, carrying a row for each through a wide head takes gigabytes.
_PIECE = 8  # Examples. Each has two bounds for every value, and a row of weights for every class.


def proven(victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`[batch]` booleans. It raises `NotBoundedError` for a model or a threat that it cannot bound."""
    return np.asarray(proven_margins(victim, threat, inputs, labels) > LEAST_MARGIN)


def proven_margins(victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The least lead that each example's class can have over all the others."""
    _require_ball(threat)
    is_right, labels = victim.predictions(inputs) == labels, np.asarray(labels, np.int32)
    if victim.abilities.is_random:
        raise NotBoundedError("The model is random.")
    try:
        rows = _margins_by_class(victim, threat, inputs, labels)
    except InputError:
        raise
    except Exception as error:  # Someone else's model, in a pass that it was not written for.
        raise NotBoundedError(f"Bounding the model fails: {first_line(error)}.") from error
    rows[np.arange(len(rows)), labels] = np.inf
    margins = np.where(np.isnan(rows), -np.inf, rows).min(axis=1)
    if (margins[~is_right] > LEAST_MARGIN).any():
        raise NotBoundedError("The model does something that its operations do not show, so no bound can be believed.")
    return np.asarray(margins)


def _margins_by_class(victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray) -> Any:
    if isinstance(adapter := getattr(victim.passes.adapter, "inner", victim.passes.adapter), TorchModule):
        of_rows = partial(_of_module, victim, adapter, threat, inputs, labels)
        return in_batches(of_rows, np.arange(len(inputs)), adapter.batch or min(max(len(inputs), 2), _PIECE))
    if not (victim.abilities.compiles and backend.NAME == "tensorflow"):
        raise NotBoundedError("Only a Keras or TensorFlow model under TensorFlow, or a PyTorch module, can be bounded.")

    def function(*batch: Tensor) -> backend.Tensors:
        return backend.map_pieces(lambda *piece: (traced_margins(victim, threat, *piece),), batch, _PIECE)

    # A function's weights are copied into the graph, which must not outlive them.
    low, high = victim.spec.bounds or (-1.0, 1.0)
    probe = np.linspace(low, high, inputs[0].size).reshape(inputs[:1].shape)
    key = ("margins", threat, victim.spec.bounds, victim.abilities.training or victim.logits(probe).tobytes())
    with backend.full_precision():
        return victim.passes.run_compiled(key, function, inputs, labels)[0]


def traced_margins(
    victim: Victim, threat: Threat, clean: Tensor, labels: Tensor, share: Tensor = 1.0, *, training: bool = False
) -> Tensor:
    """The label's least lead over each class, float64 `[batch, classes]`, in that `share` of the threat.

    It is for compiled code. In `training` the model is in that mode, and only its last layer is folded in.
    """
    import tensorflow as tf

    from pc_adv.certification import tf_graphs

    passes, box, inputs = victim.passes, _box(victim, threat, clean, share), tf.identity(clean)
    scores = passes.outputs.chosen(victim.model(inputs, training=True)) if training else passes.traced_openly(inputs)
    logits, last = tf_graphs.before_softmax(scores)
    bounds = tf_graphs.bounds_of(logits, inputs, box, training=training)
    return _margins(tf_graphs.OPS, victim, bounds, last, ops.one_hot(labels, victim.spec.classes), not training)


def _of_module(
    victim: Victim, adapter: TorchModule, threat: Threat, inputs: np.ndarray, labels: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    import torch

    from pc_adv.backend.torch_passes import as_input, in_mode
    from pc_adv.certification import torch_graphs

    fed, box = getattr(victim.passes.adapter, "fed", np.asarray), _box(victim, threat, inputs[rows], 1.0)
    # Normalising keeps the order of values even as it rounds, so it takes the ends of the box to the new ends.
    clean, *ends = (as_input(adapter.model, fed(np.asarray(own))) for own in (inputs[rows], box.lower, box.upper))
    if clean.device.type != "cpu":
        raise NotBoundedError("A GPU may multiply with too few bits for the bounds. Move the module to the CPU.")
    with in_mode(adapter.model, training=False), torch.no_grad():
        with torch_graphs.Unread(), torch_graphs.Bounding(clean, Bounds(*ends)) as bounding:
            scores = victim.passes.outputs.chosen(named_outputs(adapter.model(clean)))
        is_label = torch.eye(victim.spec.classes)[labels[rows].tolist()]
        bounds, last = bounding.before_softmax(scores)
        return np.asarray(_margins(torch_graphs.OPS, victim, bounds, last, is_label, True))


def _require_ball(threat: Threat) -> NormBall:
    if not (isinstance(threat, NormBall) and type(threat) in NORMS.values()):
        raise NotBoundedError(f"Only a norm ball can be certified, and not {threat}.")
    return threat


def _box(victim: Victim, threat: Threat, clean: Tensor, share: Tensor) -> Bounds:
    """Around the ball, and the few inputs just outside it that an attack's own rounding could reach."""
    reach = share * threat.epsilon
    radius = _require_ball(threat).free_part(reach + intervals.rounding() * (ops.abs(clean) + reach))
    return Bounds(victim.spec.clip(clean - radius), victim.spec.clip(clean + radius))


def _margins(
    own: Ops, victim: Victim, bounds: Bounds, last: str | None, is_label: Tensor, through_relus: bool
) -> Tensor:
    """`is_label` is one-hot. A lone output is the second class's lead on the first, beyond its threshold."""
    if len(bounds.lower.shape) == 1:
        bounds = Bounds(bounds.lower[:, None], bounds.upper[:, None])
    if bounds.lower.shape[1] > 1:
        mixtures = own.widen(is_label)[:, None] - own.widen(np.eye(victim.spec.classes))
        through_relus = through_relus and victim.spec.classes <= _MOST_CLASSES
        return least_margins(own, bounds, mixtures, through_relus=through_relus)
    threshold = 0.5 if victim.spec.outputs == "sigmoids" and not last else 0.0
    signs = (is_label[:, 1:] - is_label[:, :1]) * (1 - is_label)
    shifted = intervals.scaled(own, bounds, 1.0, -threshold)
    return least_margins(own, shifted, signs[:, :, None], through_relus=through_relus)
