import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pc_adv import Examples, InputError

CLASS_SIZES = st.lists(st.integers(1, 30), min_size=1, max_size=6)


def sorted_by_class(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return Examples(np.arange(len(labels))[:, None], labels)


@given(CLASS_SIZES, st.integers(1, 200), st.integers(0, 9))
def test_a_sample_is_seeded_distinct_and_keeps_each_class_share(sizes, limit, seed):
    examples = sorted_by_class(sizes)
    sample = examples.sample(limit, seed)
    assert len(set(sample.indices)) == len(sample) == min(limit, len(examples))
    np.testing.assert_array_equal(sample.inputs()[:, 0], examples.sample(limit, seed).indices)
    expected = np.array(sizes) * len(sample) / len(examples)
    assert np.abs(np.bincount(sample.labels, minlength=len(sizes)) - expected).max() < 1


def test_another_seed_gives_another_sample():
    examples = sorted_by_class([50, 50])
    assert set(examples.sample(10, 0).indices) != set(examples.sample(10, 1).indices)


@given(CLASS_SIZES, st.floats(0.2, 0.9))
def test_a_split_loses_nothing_and_keeps_every_class(sizes, fraction):
    examples = sorted_by_class([*sizes, 10])
    rest, held_out = examples.split(fraction)
    assert sorted([*rest.indices, *held_out.indices]) == list(range(len(examples)))
    assert set(rest.labels) == set(examples.labels)


def test_too_few_examples_to_split():
    with pytest.raises(InputError, match="too few"):
        sorted_by_class([1, 1]).split(0.2)


def test_the_hash_follows_inputs_and_labels():
    inputs, labels = np.zeros((2, 3)), np.array([0, 1])
    pairs = [
        (inputs, labels),
        (inputs.astype("float32"), labels.astype("uint8")),
        (inputs + 1, labels),
        (inputs, 1 - labels),
    ]
    hashes = [Examples(*pair).describe()["sha256"] for pair in pairs]
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3


def test_renumbering_does_not_change_what_was_held_out():
    examples = Examples(np.zeros((40, 2)), np.arange(40) % 3)
    held_out = examples.renumbered(np.array([2, 0, 1]), None).held_out_as_stored(0.2)
    np.testing.assert_array_equal(held_out.indices, examples.split(0.2)[1].indices)
    np.testing.assert_array_equal(held_out.labels, (held_out.indices + 2) % 3)
