import numpy as np
import pytest
from benchmarks import peers, speed

import pc_adv
from tests.helpers import disturb, normal, small_classifier


@pytest.mark.parametrize("attack", [peers.foolbox_pgd, peers.art_pgd, peers.art_apgd])
def test_a_peer_really_attacks_within_the_ball(attack):
    victim, clouds = pc_adv.Victim(disturb(small_classifier())), normal(3, 16, 3)
    labels = victim.predictions(clouds)
    found = attack(victim, clouds, labels, 0.5, 10)
    assert 0.4 < np.abs(found - clouds).max() <= 0.5 + 1e-6
    assert (
        victim.probabilities(found)[np.arange(3), labels].sum()
        < victim.probabilities(clouds)[np.arange(3), labels].sum()
    )


def test_the_floor_counts_forward_and_backward_products():
    early, last = 3 * 64 + 64 * 64 + 64 * 128, 128 * 1024
    flops = {name: speed.step_flops(pc_adv.PointCloudClassifier(2, pooling=name, points=4)) for name in ("max", "sum")}
    assert flops == {"max": 2 * 4 * (2 * early + last), "sum": 2 * 4 * 2 * (early + last)}
