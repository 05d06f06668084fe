import json

import numpy as np
import pytest

import pc_adv
from pc_adv import PGD, Examples, InputError, LinfBall, Result, evaluate
from pc_adv.results.intervals import interval
from pc_adv.support.files import staged

ATTACK, THREAT = PGD(steps=5), LinfBall(0.1)


@pytest.fixture(scope="module")
def victim(trained_run):
    return pc_adv.load_victim(trained_run.folder)


def test_every_example_counts_whatever_the_batch_size_or_the_sample(victim, shapes):
    examples = shapes[1].sample(45)
    results = [evaluate(victim, examples, ATTACK, THREAT, batch_size=size) for size in (32, 7, 1)]
    assert 0 < results[0].robust_accuracy < results[0].clean_accuracy
    for result in results:
        assert len(result.adversarial_predictions) == 45
        np.testing.assert_array_equal(result.adversarial_predictions, results[0].adversarial_predictions)
    part = evaluate(victim, examples.subset(np.arange(20, 45)), ATTACK, THREAT)
    np.testing.assert_array_equal(part.queries, results[0].queries[20:])


def test_stored_clouds_reproduce_the_stored_result(victim, shapes, tmp_path):
    examples = shapes[1].sample(40)
    result = evaluate(victim, examples, ATTACK, THREAT, out="out")
    loaded, clouds = Result.load("out"), np.load("out/adversarial.npy")
    assert loaded.summary() == result.summary()
    np.testing.assert_array_equal(victim.scores(clouds).argmax(axis=1), loaded.adversarial_predictions)
    np.testing.assert_array_equal(np.abs(clouds - shapes[1].inputs(loaded.indices)).max(axis=(1, 2)), loaded.distances)
    assert loaded.settings["model"]["sha256"] == victim.describe()["sha256"]
    expected = {"name": "pgd", "steps": 5, "step_size": 0.2, "random_start": True, "loss": "cross-entropy"}
    assert expected.items() <= loaded.settings["attack"].items()

    with pytest.raises(InputError, match="`overwrite`"):
        evaluate(victim, examples, out="out")
    assert evaluate(victim, examples, out="out", overwrite=True).robust_accuracy is None
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["result.json"]


def test_a_bare_model_or_a_name_is_refused_with_the_cure(victim, shapes):
    examples = shapes[1].sample(2)
    for given in (victim.model, "robust"):
        with pytest.raises(InputError, match=r"Expected a Victim.*load_victim"):
            evaluate(given, examples)
        with pytest.raises(InputError, match=r"Expected a Victim.*load_victim"):
            pc_adv.run_attack(ATTACK, given, THREAT, examples.inputs(), examples.labels)


def test_the_seed_decides_the_random_start(victim, shapes):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        evaluate(victim, shapes[1].sample(8), ATTACK, THREAT, seed=seed, out=name)
    a, b, c = (np.load(f"{name}/adversarial.npy") for name in "abc")
    assert np.array_equal(a, b)
    assert not np.array_equal(a, c)


def test_labels_are_matched_by_class_name(victim, shapes):
    test = shapes[1]
    kept = test.subset(np.flatnonzero(np.isin(test.labels, [2, 7])))
    renamed = Examples(kept.inputs(), (kept.labels == 2).astype(int), class_names=["VASE", "Chair"])
    assert evaluate(victim, renamed).clean_accuracy == evaluate(victim, kept).clean_accuracy > 0.5
    with pytest.raises(InputError, match="does not know: kettle"):
        evaluate(victim, Examples(kept.inputs(), renamed.labels, class_names=["vase", "kettle"]))


@pytest.mark.parametrize(
    ("successes", "trials", "expected"), [(0, 10, (0, 0.3085)), (5, 10, (0.1871, 0.8129)), (10, 10, (0.6915, 1))]
)
def test_clopper_pearson_table_values(successes, trials, expected):
    assert interval(successes, trials) == pytest.approx(expected, abs=1e-4)


def test_a_result_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        Result.load(tmp_path)


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    (tmp_path / "file.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "file.txt") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file.txt", "old")]
