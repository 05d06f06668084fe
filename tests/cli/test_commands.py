import json
from functools import partial

import keras
import matplotlib.image
import numpy as np
import pytest

import pc_adv
from pc_adv import cli
from tests.helpers import SCRIPTS, linear_model, normal, process

OWN_POOLING = """
import keras

class MeanPooling(keras.layers.Layer):
    def call(self, features):
        return keras.ops.mean(features, axis=1)
"""


@pytest.fixture
def command(run_command):
    return partial(run_command, cli.main)


@pytest.fixture
def chair(shapes):
    np.savetxt("chair.xyz", shapes[1].inputs(np.array([2]))[0] * 450 + 1000)
    return "chair.xyz"


@pytest.fixture
def arrays(shapes):
    few = shapes[0].sample(80)
    np.savez("few.npz", data=few.inputs(), label=few.labels, classes=few.class_names)
    return "few.npz"


@pytest.mark.parametrize("package", ["pc_adv", "capsnet_gtsrb"])
def test_help_and_models_load_no_tensorflow(package):
    code = f"import sys, {package}.cli as cli\ntry: cli.main()\nfinally: assert 'tensorflow' not in sys.modules"
    for arguments in (["--help"], ["models", "--json"]):
        finished = process("-c", code, *arguments)
        assert (finished.returncode, finished.stderr) == (0, "")
        assert "models" in finished.stdout


def test_a_real_process_prints_the_result_and_no_chatter(trained_run, chair):
    finished = process("-m", "pc_adv", "predict", trained_run.folder, chair, "--json")
    assert (finished.returncode, finished.stderr) == (0, "")
    (prediction,) = json.loads(finished.stdout)["predictions"]
    assert (prediction["file"], prediction["label"], prediction["name"]) == ("chair.xyz", 2, "chair")
    assert 1 / 8 < prediction["probability"] <= 1


@pytest.mark.slow
def test_the_demo_script(tmp_path):
    finished = process(SCRIPTS / "train_at.py", "--epochs", 1, "--points", 32, "--limit", 16)
    assert finished.returncode == 0, finished.stderr
    for expected in ("Plain training", "Adversarial training", "Robust accuracy", "synthetic", "--data modelnet40"):
        assert expected in finished.stdout
    assert matplotlib.image.imread(tmp_path / "runs/demo/clouds.png").std() > 0.02
    assert isinstance(pc_adv.load_model("runs/demo/plain").pooling, pc_adv.pooling.DeepSymPooling)


@pytest.mark.slow
def test_train_repeat_evaluate_export_predict(command, arrays, chair, tmp_path):
    flags = ["--backbone", "DSS", "--pooling", "deepsym", "--pooling-options", '{"widths": [4]}', "--points", 32]
    flags += ["--recipe", "paper", "--epochs", 1, "--steps", 1, "--no-rotate", "--seed", 3]
    flags += ["--widths", "8, 12", "--head-widths", 6]
    first = json.loads(command("train", "--data", arrays, *flags, "--out", "run", "--json").out)
    assert first["examples"] == 16
    assert first["robust_interval"][0] <= first["robust_accuracy"] <= first["clean_accuracy"]
    settings = json.loads((tmp_path / "run/settings.json").read_text())
    assert (settings["recipe"]["rotate"], settings["recipe"]["steps"], settings["model"]["backbone"]) == (
        False,
        1,
        "dss",
    )
    assert (pc_adv.load_model("run").widths, pc_adv.load_model("run").head_widths) == ((8, 12), (6,))

    command("train", "--data", arrays, "--recipe", "run/settings.json", "--out", "again")
    assert json.loads((tmp_path / "again/settings.json").read_text()) == settings
    np.testing.assert_allclose(*(pc_adv.load_model(run).output_layer.kernel for run in ("run", "again")), atol=2e-3)

    printed = command("evaluate", "run", "--data", arrays, "--points", 32, "--attack", "none", "--json")
    assert "robust_accuracy" not in json.loads(printed.out)
    assert "trained on 64 of these 80" in printed.err
    assert json.loads(printed.out)["examples"] == 16
    assert (
        json.loads(command("export", "run", "--out", "base", "--json").out).items()
        >= {"path": "base/1", "version": 1}.items()
    )
    direct, served = (json.loads(command("predict", model, chair, "--json").out) for model in ("run", "base"))
    assert served["predictions"][0] == pytest.approx(direct["predictions"][0], abs=1e-5)


def test_more_points_than_the_data_has(command, arrays):
    assert "only 64 points a cloud" in command("train", "--data", arrays, "--points", 65, status=2).err


def test_evaluate_stores_and_draws(command, trained_run, tmp_path):
    flags = ["--data", "shapes", "--norm", 2, "--epsilon", 0.5, "--steps", 5, "--limit", 24, "--out", "out"]
    printed = command("evaluate", trained_run.folder, *flags)
    result = pc_adv.Result.load("out")
    assert f"{result.robust_accuracy:.1%}" in printed.out
    assert "L2 radius 0.5" in printed.out
    assert result.distances.max() == pytest.approx(0.5, abs=1e-5)
    assert np.load("out/adversarial.npy").shape == (24, 64, 3)
    assert matplotlib.image.imread(tmp_path / "out/clouds.png").std() > 0.02


@pytest.mark.slow
def test_a_users_pooling_from_the_working_directory(command, arrays, chair, tmp_path):
    (tmp_path / "own.py").write_text(OWN_POOLING)
    flags = ["--pooling", "own:MeanPooling", "--backbone", "deepsets", "--epochs", 1, "--limit", 2, "--out", "run"]
    finished = process(SCRIPTS / "train_at.py", "--data", arrays, *flags, "--widths", "8,8", "--steps", 1)
    assert finished.returncode == 0, finished.stderr
    with pytest.raises(pc_adv.InputError, match=r"uses MeanPooling.*`import`"):
        pc_adv.load_model("run")
    assert process("-m", "pc_adv", "predict", "run", chair, "--import", "own").returncode == 0
    assert "--pooling own:MeanPooling" in command("train", "--data", arrays, "--recipe", "run", status=2).err


def test_someone_elses_model_with_normals_a_softmax_and_odd_names(command, tmp_path):
    model, clouds = linear_model(normal(10, 6, 2) / 4, None, "softmax"), normal(12, 10, 6).clip(-2, 2)
    model.save("theirs.keras")
    np.savez("theirs.npz", data=clouds, label=np.argmax(model(clouds), axis=1))
    (tmp_path / "names.txt").write_text("[red]$\\bad{$\r\n\r\n\x1b[2J:smile:\r\n")
    flags = ["evaluate", "theirs.keras", "--data", "theirs.npz", "--epsilon", 0.3, "--steps", 10]
    described = ["--classes", "names.txt"]
    result = json.loads(command(*flags, *described, "--bounds", -2, 2, "--out", "out", "--json").out)
    assert result["robust_accuracy"] < result["clean_accuracy"] == 1
    adversarial = np.load("out/adversarial.npy")
    np.testing.assert_array_equal(adversarial[..., 3:], clouds[..., 3:])
    assert np.abs(adversarial).max() == 2

    np.save("[bold]x.npy", normal(4, 3))
    for label, shown in enumerate(["[red]$\\bad{$", "\\x1b[2J:smile:"]):
        linear_model(np.zeros((10, 3, 2)), 3 * np.eye(2)[label]).save("fixed.keras")
        printed = command("predict", "fixed.keras", "[bold]x.npy", "--classes", "names.txt").out
        assert shown in printed
        assert "[bold]x.npy" in printed


def test_one_bad_file_does_not_lose_the_others(command, trained_run, chair, tmp_path):
    (tmp_path / "empty.ply").touch()
    (tmp_path / "holes.xyz").write_text((tmp_path / chair).read_text() + "nan nan nan\n" * 3)
    printed = command("predict", trained_run.folder, chair, "empty.ply", "holes.xyz", "--json", status=2)
    clean, holes = json.loads(printed.out)["predictions"]
    assert holes == clean | {"file": "holes.xyz", "dropped_points": 3}
    assert printed.err.splitlines() == [
        "holes.xyz: dropped 3 NaN or infinite points.",
        "Error: empty.ply: it is empty.",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict nowhere chair.xyz", "nowhere does not exist"),
        ("predict chair.xyz chair.xyz", "not a whole .keras file"),
        ("predict RUN missing.off", "missing.off: there is no such file"),
        ("predict RUN chair.xyz --up north", "--up must be one of"),
        ("predict RUN chair.xyz --classes none.txt", "Cannot read none.txt"),
        ("predict image.keras chair.xyz", "not clouds"),
        ("evaluate RUN --data nowhere", "nowhere does not exist"),
        ("evaluate RUN --data shapes --attack magic", "--attack must be one of pgd, fgsm"),
        ("evaluate RUN --data shapes --attack nes --steps 3", "--steps is not a setting of nes"),
        ("evaluate RUN --data shapes --count 3", "--count is for evaluate with --attack drop"),
        ("evaluate RUN --data shapes --attack drop --count 64", "leaves none"),
        ("evaluate RUN --data shapes --shard 1/2", "--shard needs --out"),
        ("evaluate RUN --data shapes --shard 3/2 --out out", "--shard must be I/N"),
        ("evaluate RUN --data shapes --shard 1/2 --limit 8 --out out", "2 shards but only 1 batches"),
        ("audit RUN --data shapes --min-robust 40", "a fraction from 0 to 1"),
        ("audit RUN --data shapes --epsilon 0", "epsilon must be a finite number above 0"),
        ("audit RUN --data shapes --shard 1/2 --out out --min-robust 0.1", "Give them to merge"),
        ("merge .", "holds no shards"),
        ("profile numpy:sum", "not a function or a server"),
        ("train --from RUN", "--from needs --data"),
        ("train --from RUN --data shapes --pooling max", "--pooling shapes a new model"),
        ("train --data shapes --outputs probabilities", "--outputs describes the model of --from"),
        ("train --from numpy:sum --data shapes", "Only a Keras model or a PyTorch module can be trained"),
        ("evaluate RUN --data shapes --epsilon inf", "--epsilon must be a number"),
        ("evaluate RUN --data shapes --limit 1 --out chair.xyz/out", "cannot use chair.xyz"),
        ("export RUN --out chair.xyz", "cannot use chair.xyz"),
        ("train --data modelnet40 --pooling mean", "pooling must be one of"),
        ("train --data modelnet40 --backbone dgcnn", "backbone must be one of"),
        ("train --widths 64,0", "--widths takes whole numbers above 0"),
        ("train --head-widths wide", "--head-widths takes whole numbers above 0"),
        ("train --backbone gvg --widths 8", "gvg has its published widths"),
        ("train --from RUN --data shapes --head-widths 8", "--head-widths shapes a new model"),
        ("train --pooling-options widths=3", "JSON object"),
        ("train --data shapes --variant obj_bg", "shapes is neither"),
        ("train --recipe RUN", "needs its --data too"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(command, trained_run, chair, arrays, monkeypatch, arguments, message):
    monkeypatch.setattr("pc_adv.data.downloads.Download.fetch", None)
    keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(2)]).save("image.keras")
    printed = command(*arguments.replace("RUN", str(trained_run.folder)).split(), status=2)
    assert printed.out == ""
    assert len(printed.err.splitlines()) == 1
    assert message in printed.err
