import runpy

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import SCRIPTS, disturb, normal, small_classifier


@pytest.mark.parametrize("pooling", ["max", "deepsym"])
def test_foolbox_is_given_the_same_model(pooling):
    model, clouds = disturb(small_classifier(pooling=pooling)), normal(3, 16, 3)
    stock = runpy.run_path(SCRIPTS / "benchmark.py")["stock_model"](model)
    np.testing.assert_allclose(stock(tf.constant(clouds)), model(clouds), atol=1e-5)
