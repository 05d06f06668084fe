"""What a gradient attack climbs. Each takes logits `[batch, classes]` and labels `[batch]`, and gives `[batch]`."""

from collections.abc import Callable

from keras import ops

from pc_adv.core.backend import Tensor

Loss = Callable[[Tensor, Tensor], Tensor]


def _true_and_others(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    is_true = ops.equal(ops.arange(logits.shape[-1], dtype="int32"), labels[:, None])
    return ops.sum(ops.where(is_true, logits, 0), axis=-1), ops.where(is_true, -float("inf"), logits)


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """The log-odds against the true class, which is how attacks climb the cross-entropy.

    Cross-entropy is the softplus of this, so both gradients point the same way. This one does not
    round to zero when the model is confident.
    """
    true, others = _true_and_others(logits, labels)
    return ops.logsumexp(others, axis=-1) - true


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """The best wrong logit less the true one: positive when the model is fooled."""
    true, others = _true_and_others(logits, labels)
    return ops.max(others, axis=-1) - true


LOSSES: dict[str, Loss] = {"cross-entropy": log_odds, "margin": margin}
