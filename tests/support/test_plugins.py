import importlib
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import pc_adv
from pc_adv.support import plugins
from pc_adv.training.heads import with_head_for
from tests.helpers import normal

MODULE = """
import keras
from shutil import rmtree

def gelu(x): return 3 * x  # Not Keras's own.
def doubled(x): return 2 * x
def halves(shape, dtype=None): return keras.ops.full(shape, 0.5, dtype)
def unused(x): return x

class Penalty(keras.Regularizer):
    def __call__(self, x): return keras.ops.sum(x)
    def get_config(self): return {}

class Positive(keras.constraints.Constraint):
    def __call__(self, x): return keras.ops.abs(x)

class Start(keras.Initializer):
    def __call__(self, shape, dtype=None): return keras.ops.ones(shape, dtype)

def build():
    own = dict(kernel_regularizer=Penalty(), kernel_constraint=Positive(), kernel_initializer=Start())
    return keras.Sequential([
        keras.Input((4, 3)), keras.layers.Dense(2, gelu, bias_initializer=halves, **own), keras.layers.Lambda(doubled),
        keras.layers.Flatten(), keras.layers.Dense(3, "gelu"),
    ])
"""


@pytest.fixture
def module(monkeypatch, tmp_path):
    Path("their_parts.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_functions", {})
    registered = keras.saving.get_custom_objects()
    before = dict(registered)
    yield importlib.import_module("their_parts")
    del sys.modules["their_parts"]
    registered.clear()
    registered.update(before)


def test_an_import_gives_keras_all_that_a_file_names_and_no_other_function(module):
    model, clouds = module.build(), normal(2, 4, 3)
    model.save("theirs.keras")
    with pytest.raises(pc_adv.InputError, match="`import`"):
        pc_adv.load_model("theirs.keras")
    plugins.import_module("their_parts")
    plugins.register_functions(["rmtree"])
    victim = pc_adv.load_victim("theirs.keras")
    np.testing.assert_allclose(victim.scores(clouds), model(clouds), atol=1e-5)
    assert with_head_for(victim, pc_adv.Examples(clouds, np.arange(2))).scores(clouds).shape == (2, 2)
    assert not {"unused", "rmtree"} & keras.saving.get_custom_objects().keys()
