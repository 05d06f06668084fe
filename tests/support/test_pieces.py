import numpy as np
import pytest
import tensorflow as tf

from pc_adv import backend
from tests.helpers import normal


@pytest.mark.parametrize("size", [None, 1, 2])
@pytest.mark.parametrize("convolves", [False, True])
def test_a_convolution_never_gets_a_lone_row_and_nothing_else_gets_a_spare_one(size, convolves, monkeypatch):
    monkeypatch.setattr("pc_adv.backend.on_tensorflow.IsMklEnabled", lambda: True)
    kernel = normal(1, 3, 3)

    def forward(rows):
        convolved = tf.nn.conv1d(rows, kernel, 1, "VALID")  # Traced either way, as in a stock model's fast path.
        return convolved if convolves else rows @ kernel[0], tf.fill(tf.shape(rows)[:1], tf.shape(rows)[0])

    run = backend.compile_for_batches(
        lambda own: backend.map_pieces(forward, [own], size), [normal(1, 4, 3)], [], False
    )
    for count in (1, 3):
        outputs, batches = run(inputs := normal(count, 4, 3))
        np.testing.assert_allclose(outputs, inputs @ kernel[0], atol=1e-5)
        assert batches.min() > 1 if convolves else batches.max() <= count
