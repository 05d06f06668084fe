"""Loading PyTorch's modules and files, and their gradients."""

import argparse
import io
import json
import pickle
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from benchmarks.frameworks import in_pytorch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import capsnet_gtsrb
import capsnet_gtsrb.cli
import pc_adv
from capsnet_gtsrb.data.images import write_image
from pc_adv import InputError, LinfBall, Victim, cli
from pc_adv.attacks.access import Access
from pc_adv.attacks.losses import log_odds
from pc_adv.backend.smoothing import HOTTEST, shared_between_ranks
from pc_adv.backend.torch_files import save_program
from pc_adv.backend.torch_passes import differentiated
from pc_adv.clouds.fitting import rotated
from pc_adv.evaluation.inspection import inspect
from tests.conftest import real_data
from tests.foreign.networks import CLOUDS, Applying, answers, labelled_by, pointnet, write_theirs
from tests.helpers import disturb, normal, small_classifier

LABELS = np.zeros(len(CLOUDS), "int32")


def gradient_of(victim, inputs=CLOUDS, **relaxation):
    victim.predictions(inputs)
    access = Access(victim)

    def function(batch, labels):
        any_class, progress = labels - 1, keras.ops.cast(labels, "float32")
        return access.gradient_function(log_odds, batch.shape[1:], **relaxation)(batch, labels, any_class, progress)

    return access.run_compiled(str(relaxation), function, inputs, LABELS[: len(inputs)])[1]


class Touching:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


def test_both_backward_passes_are_those_of_the_same_model_in_keras():
    model = disturb(small_classifier())
    for relaxation in ({}, {"surrogate": "smooth"}):
        expected = gradient_of(Victim(model, fast=False), **relaxation)
        np.testing.assert_allclose(gradient_of(Victim(in_pytorch(model)), **relaxation), expected, atol=1e-5)


def test_a_sort_shares_its_gradient_between_near_ranks():
    weights, values = normal(16), normal(2, 16, 1)
    module = Applying(lambda inputs: inputs.sort(1, descending=True)[0][..., 0] @ torch.tensor(weights))
    found = gradient_of(Victim(module, channels_first=False, outputs="logits"), values, surrogate="smooth")
    order = np.argsort(-values[..., 0])
    expected = shared_between_ranks(np.tile(weights, (2, 1)), np.take_along_axis(values[..., 0], order, 1), HOTTEST)
    np.testing.assert_allclose(np.take_along_axis(found[..., 0], order, 1), expected, atol=1e-5)


def test_every_spelling_of_a_maximum_gets_the_same_smooth_pass():
    spellings = [
        lambda x: x.max(2)[0],
        lambda x: torch.amax(x.mT, dim=[1]),
        lambda x: nn.functional.max_pool1d(x, 16).flatten(1).relu_(),
        lambda x: nn.functional.max_pool2d(x[:, :, None], (1, 16)).flatten(1),
        lambda x: -(-x).min(dim=-1, keepdim=True).values[..., 0],
    ]
    victim = Victim(pointnet())
    exact, smooth = gradient_of(victim), gradient_of(victim, surrogate="smooth")
    assert np.abs(exact - smooth).max() > 1e-3
    for module in (*(pointnet(Applying(own)) for own in spellings), torch.jit.script(pointnet())):
        np.testing.assert_allclose(gradient_of(Victim(module), surrogate="smooth"), smooth, atol=1e-6)


def test_a_mean_has_no_smooth_pass_and_neither_has_a_search_for_neighbours():
    def pooled(features):
        return features.gather(2, features.topk(8, dim=2)[1] * 0).mean(2)

    (victim := Victim(pointnet(Applying(pooled)))).predictions(CLOUDS)
    assert Access(victim).surrogates((16, 3)) == ()


@pytest.mark.parametrize("step", [lambda x: (64 * x).round() / 64, lambda x: x.clone().sign_()])
def test_rounding_and_signs_are_passed_straight_through(step):
    victim = Victim(pointnet(first=[Applying(step)]))
    assert inspect(victim, labelled_by(victim, CLOUDS), LinfBall(0.1), 8).gradients in (
        "straight-through",
        "misleading",
    )
    assert not gradient_of(victim).any()
    assert gradient_of(victim, straight_through=True).any(axis=(1, 2)).all()


def test_a_saturated_softmax_is_attacked_from_behind():
    steep = Applying(lambda logits: 1e4 * logits)
    bare, hidden = Victim(pointnet(None, steep)), Victim(pointnet(None, steep, nn.Softmax(1)))
    np.testing.assert_allclose(gradient_of(hidden), gradient_of(bare), rtol=1e-4)
    assert hidden.describe()["searched_before"] == "softmax"


def test_a_module_is_run_in_eval_mode_and_left_as_it_was():
    module = write_theirs()
    module.head.eval()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    victim = Victim(module)
    scores = victim.scores(CLOUDS[:1])
    assert gradient_of(victim, surrogate="smooth").any()
    assert (module.training, module.points[1].training, module.head[0].training) == (True, True, False)
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())
    assert all(own.grad is None for own in module.parameters())
    np.testing.assert_allclose(scores, answers(module)[:1], atol=1e-6)


def test_a_trial_finds_a_fixed_batch_and_a_fixed_point_count():
    plain, tied = pointnet(), pointnet(nn.Sequential(nn.MaxPool1d(16), Applying(lambda x: x.view(4, 12))))
    np.testing.assert_allclose(gradient_of(victim := Victim(tied)), gradient_of(Victim(plain)), atol=1e-6)
    assert victim.spec.shape == (16, 3)
    with pytest.raises(InputError, match="give `points`"):
        Victim(tied).scores(CLOUDS[:, :8])


def test_a_model_that_turns_its_input_itself_need_not_be_told():
    module = pointnet(first=[Applying(lambda clouds: clouds if clouds.shape[1] == 3 else clouds.mT)])
    np.testing.assert_allclose(Victim(module).scores(CLOUDS), answers(module), atol=1e-6)


def test_a_model_that_runs_either_way_must_be_told():
    module, images = nn.Sequential(nn.Flatten(), nn.Linear(48, 2)), normal(2, 4, 4, 3)
    with pytest.raises(InputError, match="either way"):
        Victim(module).scores(images)
    mean, std = np.array([0.1, 0.2, 0.3]), np.array([1, 2, 4])
    victim = Victim(module, channels_first=True, mean=mean, std=std)
    expected = module(torch.tensor((images - mean) / std).permute(0, 3, 1, 2).float()).detach()
    np.testing.assert_allclose(victim.scores(images), expected, atol=1e-5)
    slope = (module[1].weight[1] - module[1].weight[0]).detach().reshape(3, 4, 4).permute(1, 2, 0).numpy()
    np.testing.assert_allclose(gradient_of(victim, images)[0], slope / std, atol=1e-6)


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda state: state,
        lambda state: {f"module.{name}": value for name, value in state.items()},
        lambda state: {"epoch": 3, "accuracy": np.float64(0.9), "args": argparse.Namespace(a=1), "net": state},
        lambda state: {"state_dict": {f"model._orig_mod.{name}": value for name, value in state.items()}},
        lambda state: {name: value for name, value in state.items() if "tracked" not in name},
    ],
)
@pytest.mark.parametrize("name", ["theirs:Net(4)", "theirs:build", "theirs.py:instance"])
def test_weights_as_training_scripts_store_them(name, wrapped):
    torch.save(wrapped((module := write_theirs()).state_dict()), "best.pth")
    victim = pc_adv.load_victim(name, weights="best.pth")
    np.testing.assert_allclose(victim.passes.adapter.scores(CLOUDS)["0"], answers(module), atol=1e-6)
    assert victim.describe()["sha256"] == Victim(module).describe()["sha256"]
    assert pc_adv.load_victim("theirs:instance").describe()["sha256"] != victim.describe()["sha256"]


@pytest.mark.parametrize(
    ("name", "stored", "message"),
    [
        ("theirs:Net", lambda state: state, "Give its arguments"),
        ("theirs:Net(open('x', 'w'))", lambda state: state, "must be numbers"),
        ("theirs:Net(5)", lambda state: state, "size mismatch for head.1.weight"),
        ("theirs:build", lambda state: dict(list(state.items())[1:]), "lacks points.0.weight"),
        ("theirs:build", lambda state: state | {"extra": torch.ones(1)}, "has no extra"),
        ("theirs:build", lambda state: {"model": state, "ema": state}, "model and ema.*#key"),
        ("theirs:build", lambda state: {"model": state, "run": Touching()}, "could run code"),
        ("best.pth", lambda state: state, "name their class"),
        ("robust", lambda state: state, "for a PyTorch module"),
    ],
)
def test_weights_that_do_not_fit(name, stored, message):
    torch.save(stored(write_theirs().state_dict()), "best.pth")
    with pytest.raises(InputError, match=message):
        pc_adv.load_victim(name, weights="best.pth")
    assert not Path("touched").exists()


@pytest.fixture(scope="module")
def program():
    save_program(pointnet(), np.moveaxis(CLOUDS, 1, 2), content := io.BytesIO())
    return content.getvalue()


def test_files_need_no_class_and_have_the_modules_hash_and_gradients(program):
    module, example = pointnet().eval(), torch.tensor(CLOUDS).mT
    Path("open.pt2").write_bytes(program)
    torch.export.save(torch.export.export(module, (example[:1],)), "fixed.pt2")
    torch.jit.trace(module, example).save("traced.PT")
    expected = gradient_of(direct := Victim(module), surrogate="smooth")
    for file, shape in {"open.pt2": (None, 3), "fixed.pt2": (16, 3), "traced.PT": None}.items():
        victim = pc_adv.load_victim(file)
        np.testing.assert_allclose(gradient_of(victim, surrogate="smooth"), expected, atol=1e-6)
        assert (victim.spec.shape, victim.describe()["sha256"]) == (shape, direct.describe()["sha256"])
    assert b"networks.py" not in program


def saved(value):
    torch.save(value, content := io.BytesIO())
    return content.getvalue()


@pytest.mark.parametrize(
    ("member", "change"),
    [
        ("sample_inputs/model.pt", lambda _: saved((Touching(),))),
        ("weights_config.json", lambda text: text.replace(b'"use_pickle": false', b'"use_pickle": true')),
        ("models/model.json", lambda text: text.replace(b"Symbol(", b"open('touched', 'w') and Symbol(")),
        ("models/model.json", lambda text: text.replace(b"torch.ops.aten.relu.default", b"torch.save")),
        ("models/model.json", lambda text: text.replace(b'"0.weight"', b'"0.w\\")+(\\"eight"')),
    ],
)
def test_a_program_that_could_run_code_is_refused(program, member, change):
    with zipfile.ZipFile(io.BytesIO(program)) as source, zipfile.ZipFile("model.pt2", "w") as target:
        for name in source.namelist():
            target.writestr(name, (change if name.endswith(member) else bytes)(source.read(name)))
    with pytest.raises(InputError, match="may run code"):
        pc_adv.load_victim("model.pt2")
    assert not Path("touched").exists()


def test_a_pickled_module_and_a_script_that_writes_files_are_refused():
    class Writing(nn.Module):
        def forward(self, inputs):
            torch.save(inputs, "touched")
            return inputs

    Path("whole.pt").write_bytes(pickle.dumps(Touching()))
    torch.jit.script(Writing()).save("writing.pt")
    for file, message in {"whole.pt": "never loaded", "writing.pt": "uses files"}.items():
        with pytest.raises(InputError, match=message):
            pc_adv.load_victim(file)
    assert pc_adv.load_victim("writing.pt#trust=yes").describe()["format"] == "PyTorch"
    assert not Path("touched").exists()


def test_a_defence_keeps_a_modules_gradient_and_smooth_pass():
    class Halving(pc_adv.Defence):
        def transform(self, inputs):
            return inputs / 2

    victim = Victim(pointnet())
    found = gradient_of(Halving().around(victim), surrogate="smooth")
    np.testing.assert_allclose(found, gradient_of(victim, CLOUDS / 2, surrogate="smooth") / 2, atol=1e-6)


def test_an_image_model_through_the_command_with_its_size_mean_and_std(run_command):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4 * 6 * 10, 3))
    torch.jit.script(module).save("signs.pt")
    write_image(Path("sign.png"), image := np.full((8, 12, 3), (200, 30, 90), "uint8"))
    flags = ["--size", "8x12", "--mean", "0.4, 0.5, 0.6", "--std", "[0.2]", "--json"]
    printed = run_command(capsnet_gtsrb.cli.main, "predict", "signs.pt", "sign.png", *flags)
    expected = module(torch.tensor((image[None] / 255 - (0.4, 0.5, 0.6)) / 0.2).permute(0, 3, 1, 2).float())
    assert json.loads(printed.out)["predictions"][0]["probability"] == pytest.approx(expected.softmax(1).max().item())


def test_a_third_partys_pointnet_from_one_line(run_command, modelnet40):
    folder = real_data("PC_ADV_THIRD_PARTY", "the folder of 3DCertify's model.py and 64p_natural.pth")
    flags = ["--weights", folder / "64p_natural.pth", "--data", modelnet40, "--points", 64, "--limit", 100]
    model = f"{folder}/model.py:PointNet(64, 40)"
    found = json.loads(run_command(cli.main, "evaluate", model, *flags, "--steps", 10, "--json").out)
    assert (found["settings"]["reading"]["up"], found["settings"]["reading"]["sampling"]) == ("z", "farthest")
    assert found["clean_accuracy"] > 0.75 > 0.1 > found["robust_accuracy"]


def test_a_model_that_wants_z_up_has_its_clouds_turned_about_z(modelnet10):
    examples = pc_adv.load_data(modelnet10, points=8, up="z").sample(4)
    moved = np.abs(rotated(examples, 0, is_y_up=False).inputs() - examples.inputs()).max(axis=(0, 1))
    assert moved[2] == 0 < 0.1 < moved[:2].min()
    with pytest.raises(InputError, match="not this model's vertical"):
        pc_adv.train(pointnet(), examples, examples, "paper")


def test_a_backward_pass_spends_nothing_on_the_weights():
    layers = nn.Conv1d(3, 8, 1), nn.ReLU(), nn.Flatten(), nn.Linear(40, 4)
    module, clouds = nn.Sequential(*layers), np.ones((2, 3, 5), "float32")
    with FlopCounterMode(display=False) as forward:
        done = differentiated(module, None, lambda outputs: outputs, clouds, False, 0)
    with FlopCounterMode(display=False) as backward:
        done.pullback(np.ones_like(done.logits))
    assert backward.get_total_flops() == forward.get_total_flops() == 2 * 2 * (5 * 3 * 8 + 40 * 4)
