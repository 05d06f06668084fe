"""What a gradient attack climbs.

Each takes logits `[batch, classes]` and labels `[batch]`, and gives `[batch]`. Where an example's entry in `targets`
is a class and not `ANY_CLASS`, the loss rises towards that class.
"""

from collections.abc import Callable
from typing import Literal

from keras import ops

from pc_adv.backend import Tensor

Loss = Callable[..., Tensor]
LossName = Literal["cross-entropy", "scaled-cross-entropy", "margin", "dlr"]
ANY_CLASS = -1
_USUAL_DEVIATION = 3.0  # Of a trained classifier's logits.


def _true_and_others(logits: Tensor, labels: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
    classes = ops.arange(logits.shape[-1], dtype="int32")
    is_true = ignored = ops.equal(classes, labels[:, None])
    if targets is not None:
        ignored = ops.where(targets[:, None] == ANY_CLASS, is_true, ops.not_equal(classes, targets[:, None]))
    return ops.sum(ops.where(is_true, logits, 0), axis=-1), ops.where(ignored, -float("inf"), logits)


def log_odds(logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
    """The log-odds against the true class, which is how attacks climb the cross-entropy.

    Cross-entropy is the softplus of this, so both gradients point the same way. This one does not
    round to zero when the model is confident. With a target it is the log-odds for that class against all others,
    which descends the target's cross-entropy, as Foolbox and Torchattacks do.
    """
    is_aimed = ops.zeros_like(labels) > 0 if targets is None else targets != ANY_CLASS
    own, others = _true_and_others(logits, labels if targets is None else ops.where(is_aimed, targets, labels), None)
    against = ops.logsumexp(others, axis=-1) - own
    return ops.where(is_aimed, -against, against)


def scaled_log_odds(logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
    """`log_odds` after the logits are brought to a usual spread, so that a model's temperature changes nothing."""
    if logits.shape[-1] == 2:  # Two logits would always come out the same.
        return log_odds(logits, labels, targets)
    deviation = ops.stop_gradient(ops.std(logits, axis=-1, keepdims=True))
    return log_odds(logits * ops.divide_no_nan(_USUAL_DEVIATION, deviation), labels, targets)


def margin(logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
    """The best wrong logit less the true one: positive when the model is fooled."""
    true, others = _true_and_others(logits, labels, targets)
    return ops.max(others, axis=-1) - true


def difference_of_logits_ratio(logits: Tensor, labels: Tensor, targets: Tensor | None = None) -> Tensor:
    """DLR (Croce and Hein, 2020), in its targeted form: the margin over the top logit's lead on the third and fourth.

    With fewer than four classes it is the margin itself.
    """
    if logits.shape[-1] < 4:
        return margin(logits, labels, targets)
    first, _, third, fourth = ops.unstack(ops.top_k(logits, 4)[0], axis=-1)
    return margin(logits, labels, targets) / (first - (third + fourth) / 2 + 1e-12)


def divergence(logits: Tensor, labels: Tensor, reference: Tensor) -> Tensor:
    """Kullback and Leibler's, of these logits' softmax from that of the `reference` logits. The labels play no part."""
    return ops.sum(ops.softmax(reference) * (ops.log_softmax(reference) - ops.log_softmax(logits)), axis=-1)


LOSSES: dict[str, Loss] = {
    "cross-entropy": log_odds,
    "scaled-cross-entropy": scaled_log_odds,
    "margin": margin,
    "dlr": difference_of_logits_ratio,
}
