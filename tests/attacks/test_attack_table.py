"""What every attack must do. A new attack is a new row."""

from dataclasses import replace

import numpy as np
import pytest
from keras import ops
from scipy.special import softmax

import pc_adv
from capsnet_gtsrb import CapsuleNet, LeNet, Square
from capsnet_gtsrb.domain import SIGNS
from pc_adv import PGD, InputError, L2Ball, LinfBall, Victim, backend, run_attack
from pc_adv.attacks import (
    APGD,
    BIM,
    FGSM,
    MIM,
    NES,
    SPSA,
    AddedPoints,
    AddPoints,
    DroppedPoints,
    DropPoints,
    Evolution,
    Patches,
    RandomSearch,
    SimBA,
)
from pc_adv.attacks.access import Access
from pc_adv.attacks.apgd import checkpoints
from pc_adv.attacks.losses import LOSSES, log_odds, margin
from pc_adv.attacks.pgd import ANNEALED
from pc_adv.auditing.domains import ATTACKS
from pc_adv.backend.smoothing import shared_between_ranks
from pc_adv.clouds.domain import CLOUDS
from pc_adv.commands import evaluations
from pc_adv.pooling.registry import POOLINGS
from pc_adv.support import processor
from tests.helpers import disturb, linear_model, normal, small_classifier

KERNEL = normal(4, 3, 2)
SLOPE = KERNEL[..., 1] - KERNEL[..., 0]
GRADIENT = [FGSM(), BIM(steps=5), MIM(steps=5), APGD(steps=40), APGD(steps=40, loss="dlr", targets=9), ANNEALED]
# Each with the share of the optimum that it must reach in L-infinity and in L2. Estimates and random moves are noisy.
SCORE_BASED = [
    (SPSA(queries=900), 0.9, 0.9),
    (NES(queries=500), 0.75, 0.85),
    (SimBA(queries=150), 0.999, 0.8),
    (Evolution(queries=700), 0.9, 0.7),
    (Patches(queries=300), 0.999, 0.7),
    (RandomSearch(queries=900), 0.9, 0.8),
]
EVERY = [*GRADIENT, PGD(steps=3, restarts=2), *(replace(row[0], queries=45) for row in SCORE_BASED)]


def name_of(value):
    return getattr(value, "name", None) or getattr(value, "norm", None)


def share_of_the_optimum(attack, threat):
    """On examples that cannot be fooled, so that no search stops early."""
    inputs = normal(3, 4, 3, seed=1)
    victim = Victim(linear_model(KERNEL, np.array([30.0, 0.0])))
    outcome = run_attack(attack, victim, threat, inputs, np.zeros(3, int))
    reach = threat.epsilon * np.linalg.norm(SLOPE.ravel(), 1 if threat.norm == "inf" else 2)
    return ((outcome.adversarial - inputs) * SLOPE).sum(axis=(1, 2)) / reach


@pytest.mark.parametrize("threat", [LinfBall(0.2), L2Ball(0.6)], ids=name_of)
@pytest.mark.parametrize("attack", GRADIENT, ids=name_of)
def test_gradient_attacks_find_the_closed_form_optimum(attack, threat):
    np.testing.assert_allclose(share_of_the_optimum(attack, threat), 1, atol=2e-3)


@pytest.mark.parametrize(("attack", "in_linf", "in_l2"), SCORE_BASED, ids=name_of)
def test_score_based_attacks_approach_it(attack, in_linf, in_l2):
    for threat, least in ((LinfBall(0.2), in_linf), (L2Ball(0.6), in_l2)):
        shares = share_of_the_optimum(attack, threat)
        assert least <= shares.min() <= shares.max() <= 1.0001


def test_square_finds_it_on_an_image():
    kernel, images = normal(3, 3, 1, 2), np.full((2, 3, 3, 1), 0.5, "float32")
    victim = Victim(linear_model(kernel, np.array([30.0, 0.0])), bounds=(0, 1))
    outcome = run_attack(Square(queries=200), victim, LinfBall(0.1), images, np.zeros(2, int))
    np.testing.assert_allclose(outcome.adversarial, images + 0.1 * np.sign(kernel[..., 1] - kernel[..., 0]), atol=1e-6)


@pytest.mark.parametrize("threat", [LinfBall(0.3, channels=3), L2Ball(0.7, channels=3)], ids=name_of)
@pytest.mark.parametrize("attack", EVERY, ids=name_of)
def test_whatever_the_model_is_shown_is_in_budget_and_counted(attack, threat):
    kernel, shown = normal(4, 5, 5), []

    def scores(batch):
        shown.extend(batch)
        return np.einsum("bpc,pck->bk", batch, kernel) + np.array([40, 0, 0, 0, 0])

    scores.gradient = lambda batch, weights: np.einsum("bk,pck->bpc", weights, kernel)
    clean = normal(1, 4, 5, seed=2).clip(-1, 1)
    outcome = run_attack(attack, Victim(scores, bounds=(-1, 1)), threat, clean, np.zeros(1, int))
    shown = np.array(shown)
    assert threat.epsilon / 10 < np.max(threat.size(clean, shown)) <= threat.epsilon * (1 + 1e-5)
    assert np.abs(shown).max() <= 1
    assert (shown[..., 3:] == clean[..., 3:]).all()
    beside_the_search = 3  # A function's trial, the clean label, and the judgement.
    assert len(shown) - beside_the_search <= outcome.queries[0] <= getattr(attack, "queries", np.inf)


@pytest.mark.parametrize("attack", [row[0] for row in SCORE_BASED], ids=name_of)
def test_a_score_based_attack_stops_at_success_whatever_its_batch(attack):
    inputs, victim = normal(6, 4, 3, seed=3) / 8, Victim(linear_model(KERNEL))
    labels = victim.scores(inputs).argmax(axis=1)
    together = run_attack(attack, victim, LinfBall(0.2), inputs, labels)
    alone = run_attack(attack, victim, LinfBall(0.2), inputs[4:5], labels[4:5], indices=np.array([4]))
    assert together.success.all()
    assert together.queries.max() < attack.queries
    np.testing.assert_allclose(alone.adversarial[0], together.adversarial[4], atol=1e-6)


def test_targets_find_a_class_that_the_untargeted_loss_passes_by():
    kernel, bias = np.array([[0.0, 0.1, -3.0]]), np.array([1.0, 0.8, -1.0])  # The runner-up is out of reach.
    problem = Victim(linear_model(kernel, bias)), LinfBall(1.0), np.zeros((1, 1)), np.zeros(1, int)
    assert not run_attack(BIM(steps=10, loss="margin"), *problem).success[0]
    assert run_attack(BIM(steps=10, loss="margin", targets=2), *problem).predictions[0] == 2


def test_restarts_leave_a_flat_start():
    def cliff(x):
        return ops.concatenate([0 * x, ops.relu(x - 0.7) * 10 - 1], axis=1)

    problem = Victim(cliff), LinfBall(1.0), np.zeros((40, 1)), np.zeros(40, int)
    once, often = (run_attack(PGD(steps=5, restarts=count), *problem).success for count in (1, 30))
    assert once.mean() < 0.4
    assert often.mean() > 0.9


def test_apgd_halves_its_step_where_a_fixed_one_jumps_over_the_peak():
    def peak(x):
        return ops.concatenate([0 * x, 0.02 - ops.abs(x - 0.37)], axis=1)

    problem = Victim(peak), LinfBall(1.0), np.zeros((1, 1)), np.zeros(1, int)
    assert not run_attack(BIM(steps=100, step_size=2.0), *problem).success[0]
    assert run_attack(APGD(random_start=False), *problem).success[0]
    assert checkpoints(100) == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize("classes", [2, 3, 10])
@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_rises_as_the_true_class_falls(name, classes):
    logits = normal(8, classes)
    labels = logits.argmax(axis=1).astype("int32")
    lowered = logits - 5 * np.eye(classes, dtype="float32")[labels]
    assert (LOSSES[name](lowered, labels).numpy() > LOSSES[name](logits, labels).numpy()).all()


@pytest.mark.parametrize("pooling", ["max", "median", "someone else's max"])
def test_a_smooth_backward_pass_keeps_the_scores_and_reaches_more_points(pooling):
    model, clouds = disturb(small_classifier(pooling=pooling.split()[-1], points=200)), normal(2, 200, 3)
    victim = Victim(model, fast=pooling in ("max", "median"))
    assert Access(victim).surrogates((200, 3)) == ("smooth",)
    arrays = ops.convert_to_tensor(clouds), ops.zeros(2, "int32"), -ops.ones(2, "int32"), ops.zeros(2)
    exact, smooth = (
        Access(victim).gradient_function(margin, (200, 3), surrogate=name)(*arrays) for name in (None, "smooth")
    )
    np.testing.assert_allclose(smooth[0], exact[0], atol=1e-5)
    assert np.count_nonzero(smooth[1]) > 1.5 * np.count_nonzero(exact[1])


@pytest.mark.parametrize("pooling", ["deepsym", "fspool", "softpool"])
def test_a_sorting_pooling_has_a_smooth_pass_with_the_same_scores(pooling):
    victim = Victim(disturb(small_classifier(pooling=pooling, points=200)))
    arrays = ops.convert_to_tensor(normal(2, 200, 3)), ops.zeros(2, "int32"), -ops.ones(2, "int32"), ops.zeros(2)
    exact, smooth = (
        Access(victim).gradient_function(margin, (200, 3), surrogate=name)(*arrays) for name in (None, "smooth")
    )
    np.testing.assert_allclose(smooth[0], exact[0], atol=1e-5)
    assert 0 < np.corrcoef(np.ravel(smooth[1]), np.ravel(exact[1]))[0, 1] < 0.999


def test_ranks_share_their_gradients_as_the_square_matrix_of_softsort_does():
    ranked, upstream = np.sort(normal(3, 50))[:, ::-1], normal(3, 50, seed=1)
    unit = 0.05 * (ranked[:, :1] - ranked).mean(axis=1)
    shares = softmax(-np.abs(ranked[:, :, None] - ranked[:, None]) / unit[:, None, None], axis=-1)
    expected = np.einsum("cr,crp->cp", upstream, shares)
    np.testing.assert_allclose(shared_between_ranks(upstream, ranked, 0.05), expected, atol=1e-4)
    tied = shared_between_ranks(upstream, np.zeros_like(ranked), 1e-3)
    np.testing.assert_allclose(tied, np.tile(upstream.mean(axis=1, keepdims=True), 50), atol=1e-5)


def test_a_surrogate_that_would_change_nothing_is_refused():
    victim = Victim(small_classifier(pooling="sum"))
    clouds = normal(1, 16, 3)
    with pytest.raises(InputError, match="nothing that a smooth backward pass changes"):
        run_attack(PGD(surrogate="smooth"), victim, LinfBall(0.1), clouds, victim.predictions(clouds))


def test_straight_through_reaches_the_optimum_behind_rounding():
    model = linear_model(KERNEL)
    victim, inputs = Victim(lambda x: model(ops.round(x * 100) / 100)), normal(30, 4, 3)
    labels, margins = victim.predictions(inputs), np.abs((inputs * SLOPE).sum(axis=(1, 2)))
    with pytest.raises(InputError, match="No gradient"):
        run_attack(FGSM(), victim, LinfBall(0.2), inputs, labels)
    outcome = run_attack(FGSM(straight_through=True), victim, LinfBall(0.2), inputs, labels)
    np.testing.assert_array_equal(outcome.success, margins < 0.2 * np.abs(SLOPE).sum())


def test_averaged_gradients_see_through_noise():
    random = np.random.default_rng(0)

    def scores(batch):
        return np.einsum("bpc,pck->bk", batch, KERNEL) + np.array([30, 0])

    scores.gradient = lambda batch, weights: (
        np.einsum("bk,pck->bpc", weights, KERNEL) + random.normal(0, 4, batch.shape)
    )
    inputs, gains = normal(20, 4, 3), []
    for draws in (1, 128):
        outcome = run_attack(FGSM(draws=draws), Victim(scores), LinfBall(1.0), inputs, np.zeros(20, int))
        gains.append(((outcome.adversarial - inputs) * SLOPE).sum() / 20 / np.abs(SLOPE).sum())
    assert gains[0] < 0.6 < 0.85 < gains[1]


def tallest(clouds):
    """Class 0 while some point stands above 1, or else class 1."""
    return ops.stack([ops.max(clouds[..., 1], axis=1), 1 + 0 * clouds[:, 0, 0]], axis=1)


@pytest.mark.parametrize(("count", "fooled"), [(2, False), (3, True)])
def test_dropping_takes_the_points_that_matter(count, fooled):
    clouds = normal(2, 20, 3).clip(-0.5, 0.5)
    clouds[:, [4, 9, 11], 1] = [2, 3, 4]
    outcome = run_attack(DropPoints(), Victim(tallest), DroppedPoints(count), clouds, np.zeros(2, int))
    absent = np.isnan(outcome.adversarial[..., 0])
    assert np.flatnonzero(absent[0]).tolist() == [4, 9, 11][-count:]
    np.testing.assert_array_equal(outcome.adversarial[~absent], clouds[~absent])
    assert (outcome.success.tolist(), outcome.distances.tolist()) == ([fooled] * 2, [count] * 2)


@pytest.mark.parametrize(("epsilon", "fooled"), [(0.09, False), (0.12, True)])
def test_added_points_stay_near_the_cloud_and_move_no_other(epsilon, fooled):
    clouds = normal(2, 20, 3).clip(-0.5, 0.5)
    clouds[:, 7, 1] = 0.9
    outcome = run_attack(AddPoints(), Victim(tallest), AddedPoints(2, epsilon), clouds, np.ones(2, int))
    np.testing.assert_array_equal(outcome.adversarial[:, :20], clouds)
    gaps = np.abs(outcome.adversarial[:, 20:, None] - clouds[:, None]).max(axis=-1).min(axis=-1)
    assert gaps.max() <= epsilon + 1e-6
    assert outcome.success.tolist() == [fooled] * 2


class HastyModel:
    """Linear, with a fast path that errs towards the other class."""

    def __init__(self):
        self.plain = linear_model(KERNEL, np.array([0.8 * np.abs(SLOPE).sum(), 0.0]))

    def __call__(self, inputs):
        return self.plain(inputs)

    def fast_path(self, shape, training):
        return lambda inputs: self.plain(inputs) + np.array([0, 0.5 * np.abs(SLOPE).sum()], np.float32)

    def piece_size(self, shape, fast):
        return None


def test_a_query_that_fools_only_the_fast_path_does_not_end_the_search():
    victim, inputs = Victim(HastyModel()), np.zeros((3, 4, 3))
    assert run_attack(SimBA(queries=150, loss="margin"), victim, LinfBall(1), inputs, np.zeros(3, int)).success.all()
    assert (Access(victim).logits(inputs.astype("float32"))[:, 1] > victim.scores(inputs)[:, 1]).all()


def test_a_bfloat16_search_is_judged_in_float32(monkeypatch, trained_run, shapes):
    monkeypatch.setattr(backend, "device_names", lambda: ["any"])  # Emulation is slow, but right.
    model, clouds = pc_adv.load_model(trained_run.folder), shapes[1].sample(24).inputs()
    exact, quick = Victim(model), Victim(model, precision="bfloat16")
    np.testing.assert_array_equal(quick.scores(clouds), exact.scores(clouds))
    ours, theirs = (
        run_attack(PGD(steps=10), v, LinfBall(0.1), clouds, exact.predictions(clouds)) for v in (quick, exact)
    )
    assert not np.array_equal(ours.adversarial, theirs.adversarial)
    assert abs(ours.success.sum() - theirs.success.sum()) <= 2 < ours.success.sum()


@pytest.mark.parametrize("name", [*POOLINGS, "deepsets", "dss", "capsnet", "lenet"])
def test_every_model_has_a_bfloat16_gradient_near_its_own(name, monkeypatch):
    monkeypatch.setattr(processor, "has_bfloat16", lambda: True)
    if name in ("capsnet", "lenet"):
        model = CapsuleNet(3, filters=16, capsule_types=1) if name == "capsnet" else LeNet(3)
        inputs = np.abs(normal(2, 32, 32, 3)).clip(0, 1)
    else:
        choice = {"pooling" if name in POOLINGS else "backbone": name}
        model = disturb(
            pc_adv.PointCloudClassifier(3, points=16, widths=(16, 16), head_widths=(16,), **{"pooling": "sum"} | choice)
        )
        inputs = normal(4, 16, 3)
    arrays = ops.convert_to_tensor(inputs), ops.zeros(len(inputs), "int32")
    exact, lowered = (
        Access(Victim(model, precision=precision))
        .gradient_function(log_odds, inputs.shape[1:])(*arrays)[1]
        .numpy()
        .ravel()
        for precision in ("float32", "bfloat16")
    )
    assert not np.array_equal(exact, lowered)
    assert np.corrcoef(exact, lowered)[0, 1] > 0.9


def test_the_help_lists_the_generic_attacks_and_no_domain_hides_one():
    assert all(f" {name}" in evaluations.ATTACKS_HELP for name in [*ATTACKS, *CLOUDS.attacks, *SIGNS.attacks])
    assert not ATTACKS.keys() & (CLOUDS.attacks.keys() | SIGNS.attacks.keys())


def test_the_targeted_cross_entropy_descends_the_targets_own():
    logits, labels, targets = normal(6, 5), np.zeros(6, "int32"), np.arange(6, dtype="int32") % 4 + 1
    odds = LOSSES["cross-entropy"](logits, labels, targets)
    np.testing.assert_allclose(ops.softplus(-odds), -np.log(softmax(logits, axis=1)[np.arange(6), targets]), atol=1e-5)
