"""What a training batch becomes under each kind of threat. It runs inside the compiled step."""

from dataclasses import replace
from functools import partial

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.attacks.access import Access
from pc_adv.attacks.losses import log_odds
from pc_adv.attacks.pgd import PGD
from pc_adv.backend import Tensor
from pc_adv.backend.static_shapes import by_row
from pc_adv.threats.balls import NormBall
from pc_adv.threats.base import Threat


def attacked(
    access: Access, attack: PGD, threat: Threat, clean: Tensor, labels: Tensor, seeds: Tensor, reference: Tensor = None
) -> Tensor:
    """PGD's last iterate where the threat has a gradient, and else the worst of as many random changes as it has steps.

    Given `reference` logits, PGD climbs the divergence from those.
    """
    if threat.suits_pgd:
        # Only in a ball is the clean input a good start. A patch or a stray point has to be put somewhere first.
        attack = attack if isinstance(threat, NormBall) else replace(attack, random_start=True)
        return attack.last_iterate(access, threat, clean, labels, seeds, reference)
    if not threat.is_worst_case:
        return _drawn(access, threat, clean, seeds)
    if not threat.is_continuous:
        gradient = access.gradient_function(log_odds, clean.shape[1:], surrogate=attack.surrogate)(clean, labels)[1]
        return threat.stepped(clean, gradient)
    worst, record = None, None
    for number in range(attack.steps):
        changed = _drawn(access, threat, clean, ops.bitwise_xor(seeds, number))
        loss = log_odds(access.traced_logits(changed), labels)
        worst = changed if worst is None else ops.where(by_row(loss > record, changed), changed, worst)
        record = loss if record is None else ops.maximum(loss, record)
    return worst


def _drawn(access: Access, threat: Threat, clean: Tensor, seeds: Tensor) -> Tensor:
    return access.clip(backend.call_numpy(partial(_each_drawn, threat), [clean, seeds], [(clean.shape, "float32")])[0])


def _each_drawn(threat: Threat, clean: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    return np.asarray(threat.drawn(np.array(clean), np.random.default_rng(seeds[0])), np.float32)
