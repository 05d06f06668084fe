from fractions import Fraction

import numpy as np
import pytest
from keras import ops

from capsnet_gtsrb import CapsAttack, read_image
from capsnet_gtsrb.attacks import perceptibility, verdict
from capsnet_gtsrb.attacks.capsattack import choose_target
from capsnet_gtsrb.data.classes import GTSRB_CLASSES
from capsnet_gtsrb.data.images import to_inputs
from capsnet_gtsrb.experiments import capsattack as study
from pc_adv import InputError, Victim
from tests.signs.helpers import linear_victim, noise

IMAGE = noise(6, 5, 3)


def literal_deviation(image, row, column, channel, window):
    reach = window // 2 if window else 99
    area = image[max(row - reach, 0) : row + reach + 1, max(column - reach, 0) : column + reach + 1, channel]
    values, own = [Fraction(int(value), 255) for value in area.ravel()], Fraction(int(image[row, column, channel]), 255)
    mean = sum(values) / len(values)
    return max(float((sum((value - mean) ** 2 for value in values) - (own - mean) ** 2) / len(values)) ** 0.5, 1 / 255)


def literal_algorithm_1(victim, clean, attack, target):
    """One query at a time, line by line. Yields each iteration's image and D, until D has reached D_MAX."""

    def gap(image):
        (probabilities,) = victim.probabilities(image[None] / 255)
        return probabilities[target] - max(p for label, p in enumerate(probabilities) if label != target)

    def moved(image, place, change):
        copy = image.copy()
        copy[place] = min(max(copy[place] + change, 0), 255)
        return copy

    delta = round(255 * attack.delta) if attack.delta else round(0.1 * int(clean.max()))
    image, distance = clean.astype(int), 0
    while distance < attack.d_max:
        deviation = {place: literal_deviation(image, *place, attack.window) for place in np.ndindex(image.shape)}
        by_channel = []
        for channel in range(3):
            places = sorted((place for place in deviation if place[2] == channel), key=lambda place: -deviation[place])
            options = []
            for place in places[: attack.candidates]:
                minus, plus = gap(moved(image, place, -delta)), gap(moved(image, place, delta))
                if minus > plus:
                    options.append(((minus - gap(image)) * deviation[place], place, -delta))
                else:
                    options.append(((plus - gap(image)) * deviation[place], place, delta))
            by_channel.append(options)
        for pool in by_channel if attack.per_channel else [[option for options in by_channel for option in options]]:
            for _, place, change in sorted(pool, key=lambda option: -option[0])[: attack.changes]:
                image = moved(image, place, change)
        distance = sum(
            abs(image[place] - clean[place]) / 255 / literal_deviation(clean, *place, attack.window)
            for place in deviation
        )
        yield image, distance


@pytest.mark.parametrize("options", [{}, {"window": 3}, {"per_channel": True}, {"delta": 0.3}], ids=str)
def test_it_changes_the_same_pixels_as_a_literal_algorithm_1(options):
    victim = linear_victim(scale=0.5)
    attack = CapsAttack(candidates=12, changes=4, d_max=12, until_d_max=True, **options)
    trace = attack.run(victim, IMAGE, "fifth")
    literal = list(literal_algorithm_1(victim, IMAGE, attack, trace.target))
    assert 3 <= len(literal) < len(trace.iterates)
    for iterate, (image, distance) in zip(trace.iterates[1:], literal, strict=False):
        np.testing.assert_array_equal(iterate.image, image)
        assert iterate.distance == pytest.approx(distance)


def test_the_papers_settings_cost_601_queries_and_change_20_values():
    victim, image = linear_victim((32, 32, 3)), noise(32, 32, 3).clip(30, 200)
    shown, scores = [], victim.passes.scores
    victim.passes.scores = lambda inputs: shown.append(len(inputs)) or scores(inputs)
    start, first = CapsAttack(max_iterations=1).run(victim, image, "fifth").iterates
    assert (start.queries, first.queries, sum(shown)) == (1, 602, 602)
    assert perceptibility.norms(image, first.image) == pytest.approx(
        {"l0": 20, "l2": 20**0.5 * 20 / 255, "linf": 20 / 255}
    )


def test_when_it_stops():
    victim, settings = linear_victim(), {"candidates": 12, "changes": 2}
    first = CapsAttack(**settings, d_max=0.01).run(victim, IMAGE, "fifth")
    assert [iterate.label == first.target for iterate in first.iterates[-2:]] == [False, True]
    d_max = first.iterates[-1].distance + 3
    wide = CapsAttack(**settings, d_max=d_max, until_d_max=True).run(victim, IMAGE, "fifth")
    assert wide.iterates[-2].distance < d_max <= wide.iterates[-1].distance
    assert wide.iterates[-1].gap > first.iterates[-1].gap > 0
    short = CapsAttack(**settings, max_iterations=1).run(victim, IMAGE, "fifth")
    assert (len(short.iterates), short.success) == (2, False)


@pytest.mark.parametrize("outputs", ["logits", "probabilities"])
def test_a_confident_model_does_not_blind_it(outputs):
    model = linear_victim().model
    lead = np.eye(6, dtype="float32")[0] * 60

    def confident(images):
        return ops.softmax(model(images) + lead) if outputs == "probabilities" else model(images) + lead

    start, *_, end = CapsAttack(max_iterations=3).run(Victim(confident, outputs=outputs), IMAGE, 1).iterates
    assert start.gap == end.gap == -1
    assert end.probabilities[1:].sum() > 100 * start.probabilities[1:].sum()


def test_other_bounds_mean_the_same_pictures():
    victim, attack = linear_victim(), CapsAttack(max_iterations=3)
    rescaled = Victim(lambda images: victim.model((images + 1) / 2), bounds=(-1, 1))
    np.testing.assert_array_equal(*(attack.run(one, IMAGE).iterates[-1].image for one in (victim, rescaled)))


def test_a_black_image_has_a_finite_distance_and_still_changes():
    end = CapsAttack(max_iterations=1, changes=5).run(linear_victim(), np.zeros((6, 5, 3), np.uint8)).iterates[-1]
    assert end.distance == pytest.approx(5)


def test_the_verdict_comes_from_the_saved_files_and_not_from_the_trace(tmp_path):
    victim, attack = linear_victim(), CapsAttack(d_max=0.1)
    trace = attack.run(victim, IMAGE)
    report = verdict.save_and_judge(tmp_path, victim, attack, trace)
    assert (report["success"], report["within_d_max"]) == (True, False)
    saved = read_image("adversarial.png", IMAGE.shape)
    assert victim.scores(to_inputs(saved[None])).argmax() == report["final_label"] == report["target_label"]

    trace.iterates[-1].image[:] = IMAGE
    report = verdict.save_and_judge(tmp_path, victim, attack, trace)
    assert (report["success"], report["distance"], report["l0"]) == (False, 0, 0)
    assert all(row["label"] == row["original_label"] for row in report["survival"])


def test_fine_noise_does_not_survive_resizing_but_brightness_does():
    def judge(images):
        contrast = ops.mean(ops.abs(images[:, :, 1:] - images[:, :, :-1]), axis=(1, 2, 3))
        return ops.stack([ops.ones_like(contrast), 10 * contrast, 1.5 * ops.mean(images, axis=(1, 2, 3))], axis=1)

    grey = np.full((32, 32, 3), 128, np.uint8)
    striped = grey + np.uint8(30) * (np.arange(32, dtype=np.uint8) % 2)[:, None]
    fine = {row["transform"]: row["survives"] for row in verdict.survival(Victim(judge), grey, striped, 1)}
    assert (fine["JPEG 95"], fine["resizing x0.75 and back"]) == (True, False)
    assert all(row["survives"] for row in verdict.survival(Victim(judge), grey, grey + 100, 2))


RANKED = Victim(lambda images: np.tile(np.arange(43.0), (len(images), 1)), class_names=GTSRB_CLASSES)


@pytest.mark.parametrize(
    ("target", "expected"),
    [("second", 41), (" Fifth", 38), (0, 0), ("007", 7), ("stop", 14), ("Speed limit (120km/h)", 8), ("keep_left", 39)],
)
def test_targets(target, expected):
    assert choose_target(target, RANKED.probabilities(np.zeros((1, 2, 2, 3)))[0], RANKED.spec.class_names) == expected


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("43", "0 to 42"),
        (-1, "0 to 42"),
        ("42", "already sees"),
        ("80", "0 to 42"),
        ("curve", "19: Dangerous"),
        ("", "No class"),
    ],
)
def test_bad_targets(target, message):
    with pytest.raises(InputError, match=message):
        choose_target(target, RANKED.probabilities(np.zeros((1, 2, 2, 3)))[0], RANKED.spec.class_names)


def test_the_studys_figures_count_failures_as_infinitely_costly():
    def attacks(distances):
        history = (
            {"iteration": 2, "label": int(np.isfinite(d)), "distance": min(d, 50), "queries": 1203} for d in distances
        )
        return [{"target": 1, "survives": dict.fromkeys(verdict.CHANNELS, True), "history": [row]} for row in history]

    easy, hard = attacks(range(1, 11)), attacks([*range(2, 9), np.inf, np.inf, np.inf])
    summary = study.summarise(hard, d_max=4)
    assert (summary["success"]["value"], summary["success_within_d_max"]["value"]) == (0.7, 0.3)
    assert summary["median_distance"] == {"value": 6.5, "interval": [3, None]}
    assert study.summarise(easy, 4)["median_distance"] == {"value": 5.5, "interval": [2, 9]}
    (pair,) = study.compare({"easy": easy, "hard": hard})
    assert (pair["fooled_at_smaller_d"], pair["p_value"]) == ([10, 0], 2 / 2**10)


def test_the_study_pairs_survival_at_the_first_success_with_that_after_widening():
    def attack(**survival):
        history = [{"iteration": 2, "label": 1, "distance": 5, "queries": 1203}]
        return {"target": 1, "history": history} | {
            key: dict.fromkeys(verdict.CHANNELS, own) for key, own in survival.items()
        }

    widened = [attack(survives_at_first=number < 2, survives=True) for number in range(8)]
    row = study.summarise([*widened, attack(survives=False)], 4)["widening"]["JPEG 75"]
    assert (row["examples"], row["before"], row["after"], row["p_value"]) == (8, 2, 8, pytest.approx(2 / 2**6))
