"""Which examples no input within a threat can turn into a wrong answer."""

from typing import Any

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.backend.host_passes import in_batches, named_outputs
from pc_adv.certification import intervals, own_rules
from pc_adv.certification.intervals import Bounds, Ops
from pc_adv.certification.margins import least_leads, least_margins
from pc_adv.certification.own_rules import Recounted
from pc_adv.support.errors import InputError, NotBoundedError, first_line
from pc_adv.threats.balls import NORMS, NormBall
from pc_adv.threats.base import Threat
from pc_adv.victims.adapters.pytorch import TorchModule
from pc_adv.victims.victim import Victim

LEAST_MARGIN = 1e-4  # In logits. A softmax in float32 keeps two that far apart in their order.
_PIECE = 8  # Examples. Each has two bounds for every value, and a row of weights for every class.


def proven(victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`[batch]` booleans. It raises `NotBoundedError` for a model or a threat that it cannot bound."""
    return np.asarray(proven_margins(victim, threat, inputs, labels) > LEAST_MARGIN)


def proven_margins(victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The least lead that each example's class can have over all the others."""
    reachable(victim, threat, inputs[:1])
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
    if isinstance(adapter := victim.passes.adapter.innermost, TorchModule):

        def of_rows(rows: np.ndarray) -> np.ndarray:
            box = reachable(victim, threat, inputs[rows])
            return np.asarray(module_margins(victim, inputs[rows], box, labels[rows], training=False)[1])

        return in_batches(of_rows, np.arange(len(inputs)), adapter.batch or min(max(len(inputs), 2), _PIECE))
    if not (victim.abilities.compiles and backend.NAME == "tensorflow"):
        raise NotBoundedError("Only a Keras or TensorFlow model under TensorFlow, or a PyTorch module, can be bounded.")

    def function(*batch: Tensor) -> backend.Tensors:
        return backend.map_pieces(lambda *piece: traced_margins(victim, threat, *piece)[1:], batch, _PIECE)

    # A function's weights are copied into the graph, which must not outlive them.
    low, high = victim.spec.bounds or (-1.0, 1.0)
    probe = np.linspace(low, high, inputs[0].size).reshape(inputs[:1].shape)
    key = ("margins", threat, victim.spec.bounds, victim.abilities.training or victim.logits(probe).tobytes())
    with backend.full_precision():
        return victim.passes.run_compiled(key, function, inputs, labels)[0]


def traced_margins(
    victim: Victim, threat: Threat, clean: Tensor, labels: Tensor, share: Tensor = 1.0, *, training: bool = False
) -> tuple[Tensor, Tensor]:
    """The clean output, and the label's least lead over each class in that `share` of the threat, `[batch, classes]`.

    It is for compiled code. In `training` the model is in that mode, and only its last layer is folded in.
    """
    import tensorflow as tf

    from pc_adv.certification import tf_graphs

    passes, box = victim.passes, reachable(victim, threat, clean, share)
    if isinstance(
        box, Recounted
    ):  # A model that reads the count of its points must do so in the graph, where it shows.
        inputs = tf.compat.v1.placeholder_with_default(clean, (None, None, *clean.shape[2:]))
    else:
        inputs = tf.identity(clean)
    with own_rules.collected(inputs) as rules:
        returned = victim.model(inputs, training=True) if training else passes.traced_openly(inputs)
    logits, last = tf_graphs.before_softmax(passes.outputs.chosen(returned) if training else returned)
    bounds = tf_graphs.bounds_of(logits, inputs, box, rules, training=training)
    return returned, _margins(tf_graphs.operations(training=training), victim, bounds, last, labels)


def module_margins(
    victim: Victim, clean: np.ndarray, box: Bounds | Recounted, labels: np.ndarray, *, training: bool
) -> tuple[Any, Any]:
    """As `traced_margins`, for a PyTorch module and in its tensors."""
    import torch

    from pc_adv.backend.torch_passes import as_input, in_mode
    from pc_adv.certification import torch_graphs

    if isinstance(box, Recounted):
        raise NotBoundedError("Added and dropped points can be bounded only in a Keras model with box pooling.")
    # Normalising keeps the order of values even as it rounds, so it takes the ends of the box to the new ends.
    module, fed = victim.model, victim.passes.adapter.fed
    inputs, *ends = (as_input(module, fed(np.asarray(own))) for own in (clean, box.lower, box.upper))
    if inputs.device.type != "cpu":
        raise NotBoundedError("A GPU may multiply with too few bits for the bounds. Move the module to the CPU.")
    with in_mode(module, training=training), torch.set_grad_enabled(training):
        with torch_graphs.Unread(), torch_graphs.Bounding(inputs, Bounds(*ends), training=training) as bounding:
            scores = victim.passes.outputs.chosen(named_outputs(module(inputs)))
        bounds, last = bounding.before_softmax(scores)
        own = torch_graphs.operations(training=training)
        return scores, _margins(own, victim, bounds, last, torch.tensor(labels, dtype=torch.int64))


def reachable(victim: Victim, threat: Threat, clean: Tensor, share: Tensor = 1.0) -> Bounds | Recounted:
    """What holds that `share` of the threat, and the inputs just outside it that an attack's rounding reaches."""
    if (changes := threat.row_changes) and "row_changes" in vars(type(threat)):  # A subclass may do more.
        if victim.spec.fixed_length:
            raise NotBoundedError("The model takes a fixed number of points, so none can be added or dropped.")
        return Recounted(clean.shape[1], *changes, share)
    if not (isinstance(threat, NormBall) and type(threat) in NORMS.values()):
        raise NotBoundedError(f"Only a norm ball, or added or dropped points, can be certified, and not {threat}.")
    reach = share * threat.epsilon
    radius = threat.free_part(reach + intervals.rounding() * (ops.abs(clean) + reach))
    return Bounds(victim.spec.clip(clean - radius), victim.spec.clip(clean + radius))


def _margins(own: Ops, victim: Victim, bounds: Bounds, last: str | None, labels: Tensor) -> Tensor:
    """A lone output is the second class's lead on the first, beyond its threshold."""
    is_label = own.widen(own.one_hot(labels, victim.spec.classes))
    if len(bounds.lower.shape) == 1:
        bounds = Bounds(bounds.lower[:, None], bounds.upper[:, None])
    if bounds.lower.shape[1] > 1:
        return least_leads(own, bounds, is_label)
    threshold = 0.5 if victim.spec.outputs == "sigmoids" and not last else 0.0
    signs = (is_label[:, 1:] - is_label[:, :1]) * (1 - is_label)
    return least_margins(own, intervals.scaled(own, bounds, 1.0, -threshold), signs[:, :, None])
