import numpy as np
import pytest

from capsnet_gtsrb import CapsAttack, CapsuleNet
from capsnet_gtsrb.viewing import probes_of
from pc_adv import Victim
from tests.helpers import normal
from tests.signs.helpers import noise

IMAGE = noise(32, 32, 3)
CORNERS = [0, 95, 2976, 3071]  # The last row and column lie outside every primary capsule's view.


def small_net(cls=CapsuleNet, routing=3, classes=5):
    model = cls(classes, filters=6, capsule_types=3, routing=routing)
    for bias in (model.convolution.bias, model.primary_capsules.convolution.bias):
        bias.assign(normal(*bias.shape))
    transforms = model.class_capsules.transforms
    transforms.assign(transforms * 2)
    return model


@pytest.mark.parametrize("routing", [1, 3])
@pytest.mark.parametrize("positions", [[3071], [1000, 1000], [*CORNERS, *range(3071, 0, -9)]], ids=len)
def test_probes_give_the_plain_probabilities(routing, positions):
    model, positions = small_net(routing=routing), np.array(positions)
    quick, plain = Victim(model), Victim(model, fast=False)
    answers = [probes_of(victim)(IMAGE, positions, noise(len(positions), seed=1)) for victim in (quick, plain)]
    np.testing.assert_allclose(*answers, atol=1e-6)
    assert len(positions) < 3 or answers[1].std(axis=0).min() > 5e-5


def test_the_attack_makes_the_same_image_either_way(monkeypatch):
    model, attack = small_net(), CapsAttack(max_iterations=3, until_d_max=True)
    plain = attack.run(Victim(model, fast=False), IMAGE).iterates[-1]
    victim, shown = Victim(model), []
    scores = victim.passes.scores
    monkeypatch.setattr(victim.passes, "scores", lambda inputs: shown.append(len(inputs)) or scores(inputs))
    quick = attack.run(victim, IMAGE).iterates[-1]
    np.testing.assert_array_equal(quick.image, plain.image)
    assert (quick.queries, shown) == (plain.queries, [1, 1, 1, 1])


def test_more_classes_than_the_loops_take_are_probed_as_whole_images():
    victim, changed = Victim(small_net(classes=65)), IMAGE.copy()
    changed.flat[1000] = 0
    probed = probes_of(victim)(IMAGE, np.array([1000]), np.array([0]))
    np.testing.assert_allclose(probed, victim.probabilities(changed[None] / 255), atol=1e-6)


def test_a_subclass_is_probed_as_it_is_and_not_as_its_parent():
    class Inverting(CapsuleNet):
        def primary(self, images, training=False):
            return super().primary(1 - images, training)

    victim, changed = Victim(small_net(Inverting)), IMAGE.copy()
    changed.flat[1000] = 0
    probed = probes_of(victim)(IMAGE, np.array([1000]), np.array([0]))
    np.testing.assert_allclose(probed, victim.probabilities(changed[None] / 255), atol=1e-6)
