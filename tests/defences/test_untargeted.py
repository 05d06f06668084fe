import numpy as np
from keras import ops

from pc_adv import L2Ball, Victim, run_attack
from pc_adv.attacks import CarliniWagner


def test_cw_without_a_target_takes_the_nearest_wrong_class_and_not_the_likeliest():
    # Class 1 is the runner-up and never wins. On the way to it, class 2 passes class 0 at 0.3.
    def logits(clouds):
        x = clouds[:, 0, 0]
        return ops.stack([0 * x + 1, 0.5 * ops.tanh(x), 10 * x - 2], axis=1)

    attack = CarliniWagner(steps=80, rounds=1, first_lambda=0.1)
    outcome = run_attack(attack, Victim(logits), L2Ball(1.0), np.zeros((1, 2, 3)), np.array([0]))
    assert outcome.predictions.tolist() == [2]
    assert 0.3 < outcome.distances[0] < 0.32
