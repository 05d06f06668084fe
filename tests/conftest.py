import gc
import os
from pathlib import Path

import keras
import pytest
from hypothesis import settings

import capsnet_gtsrb
import pc_adv
from tests.helpers import small_classifier

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Tracing makes objects by the million, and every full collection would walk all of TensorFlow's modules too.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("PC_ADV_CACHE", str(tmp_path / ".cache"))
    monkeypatch.chdir(tmp_path)
    keras.utils.set_random_seed(0)


def real_data(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"needs real data: set {variable} to {what}")
    return Path(os.environ[variable])


@pytest.fixture
def modelnet40():
    return real_data("PC_ADV_MODELNET40", "ModelNet40 in PointNet's HDF5 layout")


@pytest.fixture
def modelnet10():
    return real_data("PC_ADV_MODELNET10", "ModelNet10 in PointNet's HDF5 layout")


@pytest.fixture
def sample_clouds():
    return real_data("PC_ADV_SAMPLE_CLOUDS", "the folder of third-party sample files")


@pytest.fixture(scope="session")
def gtsrb():
    return real_data("PC_ADV_GTSRB", "GTSRB in its official layout")


@pytest.fixture(scope="session")
def gtsrb_test(gtsrb):
    return capsnet_gtsrb.load_data(gtsrb)


@pytest.fixture
def sample_signs():
    return real_data("PC_ADV_SAMPLE_SIGNS", "a folder with a few GTSRB images in the official and the Kaggle layout")


@pytest.fixture
def original_weights():
    return real_data("PC_ADV_ORIGINAL_WEIGHTS", "the folder of the original authors' checkpoints")


@pytest.fixture
def run_command(capsys):
    def run(main, *arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        return printed

    return run


@pytest.fixture(scope="session")
def shapes():
    return pc_adv.load_splits("shapes", points=64)


@pytest.fixture(scope="session")
def trained_run(shapes, tmp_path_factory):
    """A small adversarially trained PointNet. Tests must not change it."""
    keras.utils.set_random_seed(0)
    model = small_classifier(shapes[0].classes, points=64, widths=(16, 48), head_widths=(32,))
    recipe = pc_adv.get_recipe(epochs=5, learning_rate=1e-2, coarse_share=0.0)
    return pc_adv.train(model, *shapes, recipe, out=tmp_path_factory.mktemp("run"), limit=64)
