"""ONNX, TFLite and old Keras files: loading, gradients and export."""

import json
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from torch import nn

import capsnet_gtsrb
import pc_adv
from capsnet_gtsrb.domain import SIGNS
from pc_adv import InputError, LinfBall, Victim, cli
from pc_adv.attacks.transfer import Transfer
from pc_adv.auditing.surrogates import surrogates_for
from pc_adv.support import extras
from pc_adv.victims.adapters.deployed import OnnxModel
from tests.foreign.networks import CLOUDS, boxes, labelled_by, pointnet
from tests.foreign.test_pytorch import gradient_of
from tests.helpers import disturb, linear_model, normal, small_classifier

onnx, onnxruntime, _ = map(pytest.importorskip, ("onnx", "onnxruntime", "ai_edge_litert"))
from pc_adv.backend.onnx_graph import OPERATIONS, OnnxGraph  # noqa: E402

IMAGES = normal(2, 4, 7, 6)


def graph_of(text, shape, opset=18, **constants):
    header = f'<ir_version: 9, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} g (float[{','.join(map(str, shape))}] x) => (float[] y) {{ {text} }}")
    arrays = {name: np.asarray(own) for name, own in constants.items()}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(own, name) for name, own in arrays.items())
    return model


def positive(*shape):
    return 1 + np.abs(normal(*shape, seed=1))


UNARY = "Abs Ceil Cos Erf Exp Floor Neg Relu Round Sigmoid Sign Sin Tanh Elu Selu LeakyRelu HardSigmoid HardSwish Mish"
NODES = [
    *((f"y = {name}(x)", {}) for name in f"{UNARY} Softplus Softmax Transpose Flatten Squeeze Dropout".split()),
    *((f"y = {name}(x, a)", {"a": positive(6)}) for name in "Add Sub Mul Div Max Min Sum PRelu MatMul".split()),
    *((f"y = Reduce{name}(x, a)", {"a": [2]}) for name in "Max Min Mean Sum L2 Prod SumSquare LogSumExp".split()),
    *((f"y = Global{name}Pool(x)", {}) for name in ("Max", "Average")),
    ("y = Conv<pads=[1,0,2,1], strides=[2,1], group=2>(x, a, b)", {"a": normal(6, 2, 3, 2), "b": normal(6)}),
    ('y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, a)', {"a": normal(3, 4, 2, 3)}),
    ('y = Conv<auto_pad="SAME_LOWER">(x, a)', {"a": normal(3, 4, 2, 2)}),
    ("y = Conv<dilations=[2,1]>(x, a)", {"a": normal(3, 4, 2, 2)}),
    ("y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(x)", {}),
    ("y = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)", {}),
    *((f"y = AveragePool<kernel_shape=[3,2], pads=[1,0,1,1], count_include_pad={n}>(x)", {}) for n in (0, 1)),
    ("y = BatchNormalization(x, a, b, b, a)", {"a": positive(4), "b": normal(4)}),
    ("y = InstanceNormalization(x, a, b)", {"a": positive(4), "b": normal(4)}),
    ("y = LayerNormalization(x, a, b)", {"a": positive(6), "b": normal(6)}),
    ("f = Flatten(x) y = Gemm<transB=1, alpha=2.0, beta=0.5>(f, a, b)", {"a": normal(3, 168), "b": normal(3)}),
    ("q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, a, z) y = Cast<to=1>(i)", {"a": np.int8([[3, -1]] * 6)}),
    (
        "q, s, z = DynamicQuantizeLinear(x) i = ConvInteger(q, a, z) y = Cast<to=1>(i)",
        {"a": np.ones((1, 4, 2, 2), "u1")},
    ),
    ("y = Reshape(x, a)", {"a": [0, -1, 3]}),
    ("y = Unsqueeze(x, a)", {"a": [-1, 1]}),
    ("y = Slice(x, a, b, c, d)", {"a": [-1, 1], "b": [-99, 99], "c": [3, 1], "d": [-2, 1]}),
    ("p, q = Split<axis=2, num_outputs=2>(x) y = Concat<axis=2>(q, p)", {}),
    ("y = Gather<axis=-2>(x, a)", {"a": [[0, -1], [2, 2]]}),
    ("y = GatherND<batch_dims=1>(x, a)", {"a": [[[0, 1]], [[3, 2]]]}),
    ("v, i = TopK<axis=2>(x, a) y = GatherElements<axis=2>(x, i)", {"a": [3]}),
    ("y = CumSum<reverse=1, exclusive=1>(x, a)", {"a": 1}),
    *((f'y = Pad<mode="{mode}">(x, a)', {"a": [0, 1, 2, 0, 0, 0, 1, 3]}) for mode in ("constant", "reflect", "edge")),
    ("y = Clip(x, , a)", {"a": np.float32(0.5)}),
    ('y = Resize<mode="linear">(x, , a)', {"a": np.float32([1, 1, 2, 2])}),
    ("s = Shape(x) z = ConstantOfShape(s) c = Greater(x, z) y = Where(c, z, x)", {}),
    ("t = Tile(x, a) y = Expand(t, b)", {"a": [1, 2, 1, 1], "b": [3, 1, 1, 1, 1]}),
    (
        "q = QuantizeLinear(x, a, b) d = DequantizeLinear(q, a, b) y = Neg(d)",
        {"a": positive(4) / 90, "b": np.int8([1, 0, -9, 5])},
    ),
]


@pytest.mark.parametrize(("text", "constants"), NODES, ids=[text for text, _ in NODES])
def test_an_operation_agrees_with_onnx_runtime(text, constants):
    model = graph_of(text, IMAGES.shape, **constants)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": IMAGES})
    np.testing.assert_allclose(OnnxGraph(model.graph, ["y"])(torch.tensor(IMAGES)), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_an_export_has_the_models_scores_names_and_both_gradients(format):
    source = Victim(disturb(small_classifier(list("abcd"))), fast=False)
    victim = pc_adv.load_victim(pc_adv.export(source, "small", format=format))
    np.testing.assert_allclose(victim.scores(CLOUDS), source.scores(CLOUDS), atol=1e-5)
    assert victim.spec.class_names == tuple("abcd")
    assert victim.describe()["exported_from"] == source.describe()["sha256"]
    for relaxation in ({}, {"surrogate": "smooth"}):
        np.testing.assert_allclose(gradient_of(victim, **relaxation), gradient_of(source, **relaxation), atol=1e-4)
    with pytest.raises(InputError, match="already exists"):
        pc_adv.export(source, f"small.{format}")


def test_a_module_becomes_onnx_with_its_own_layout_and_normalisation():
    source = Victim(pointnet(None, nn.Softmax(1)), mean=0.1, std=(1, 2, 3))
    victim = pc_adv.load_victim(file := pc_adv.export(source, "module.onnx"))
    np.testing.assert_allclose(gradient_of(victim), gradient_of(source), atol=1e-5)
    assert OnnxModel(file).spec.shape == (3, None)
    assert b"networks.py" not in file.read_bytes()


def test_an_export_that_answers_otherwise_is_not_written(monkeypatch):
    monkeypatch.setattr(OnnxModel, "_run", lambda own, inputs: [np.zeros((len(inputs), 4), "float32") + 9])
    with pytest.raises(InputError, match="differ from the model's"):
        pc_adv.export(small_classifier(), "small.onnx")
    assert not list(Path().glob("*onnx")) + list(Path().glob(".*onnx"))


def tallness():
    """It tells the two kinds of `boxes` apart."""
    layers = [keras.layers.Dense(3), keras.layers.GlobalMaxPooling1D(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((16, 3)), *layers])
    model.set_weights([np.eye(3), np.zeros(3), 20 * np.eye(3)[:, :2], np.zeros(2)])
    return model


def test_a_file_with_int8_inputs_and_a_softmax_is_attacked_as_well_as_its_source():
    model, examples = tallness(), pc_adv.Examples(*boxes(32))
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations, converter.representative_dataset = (
        [tf.lite.Optimize.DEFAULT],
        lambda: [[1.5 * examples.inputs()]],
    )
    converter.inference_input_type = converter.inference_output_type = tf.int8
    Path("theirs.tflite").write_bytes(converter.convert())
    attack, victim = pc_adv.PGD(steps=20, surrogate="smooth"), pc_adv.load_victim("theirs.tflite")
    full, small = (pc_adv.evaluate(own, examples, attack, LinfBall(0.22)) for own in (Victim(model), victim))
    assert small.clean_accuracy > 0.9
    assert 0.1 < small.robust_accuracy <= full.robust_accuracy + 2 / 32 < 0.8
    assert small.settings["model"]["searched_before"] == "softmax"


def test_the_command_quantises_from_training_data(run_command):
    tallness().save("model.keras")
    np.savez("boxes.npz", **dict(zip(("data", "label"), boxes(40), strict=True)))
    command = ["export", "model.keras", "--format", "tflite", "--out", "small", "--quantise"]
    assert "go together" in run_command(cli.main, *command, status=2).err
    printed = run_command(cli.main, *command, "--data", "boxes.npz", "--json")
    assert json.loads(printed.out) == {"path": "small.tflite", "format": "tflite"}
    (victim := pc_adv.load_victim("small.tflite")).scores(CLOUDS)
    assert victim.passes.twin.is_quantised


def test_a_graph_without_a_gradient_says_why_and_falls_to_a_surrogate():
    kernel, clouds = normal(16, 3, 2), normal(12, 16, 3, seed=1) / 4
    text = "s = Shrink<lambd=0.0>(x) f = Flatten(s) y = MatMul(f, a)"
    (model := graph_of(text, ["n", 16, 3], a=kernel.reshape(48, 2))).graph.output[0].type.tensor_type.ClearField(
        "shape"
    )
    onnx.save(model, "theirs.onnx")
    victim, attack = pc_adv.load_victim("theirs.onnx"), pc_adv.PGD(steps=20)
    suite = pc_adv.Suite("own", 1, [attack, pc_adv.Stage(attack, transfers=True)])
    turned = linear_model(kernel[:, [0, 2, 1]])  # It wants Z up.
    found = pc_adv.audit(victim, labelled_by(victim, clouds), LinfBall(0.03), suite=suite, surrogates={"own": turned})
    lead = np.abs(np.diff(victim.scores(clouds))[:, 0]) - 0.03 * np.abs(np.diff(kernel)).sum()
    assert 0 < found.robust_accuracy == np.mean(lead > 0) < 1
    assert found.stages[0]["attack"].startswith("Transfer from own: PGD-20")
    assert "operation Shrink has no gradient" in found.result.settings["suite"]["skipped"][0]["reason"]
    assert "query-only" in found.weaknesses


def test_a_twin_that_answers_otherwise_is_not_believed(monkeypatch):
    file = pc_adv.export(disturb(small_classifier()), "small.onnx")
    monkeypatch.setitem(OPERATIONS, "Relu", torch.abs)
    (victim := pc_adv.load_victim(file)).scores(CLOUDS)
    assert (victim.abilities.gradient, "other scores" in victim.abilities.no_gradient) == (False, True)


def test_lenet_in_tflite_loses_its_gradient_and_meets_the_shipped_models(gtsrb_test):
    source, examples = capsnet_gtsrb.load_victim("lenet"), gtsrb_test.sample(8)
    victim = capsnet_gtsrb.load_victim(capsnet_gtsrb.export(source, "lenet.tflite"))
    victim.scores(examples.inputs())
    assert not victim.abilities.gradient
    (surrogate,) = surrogates_for(replace(SIGNS, shipped_surrogates=["lenet"]), victim, examples, {}, are_needed=True)
    attack = Transfer(attack=pc_adv.PGD(steps=10), surrogate=surrogate)
    assert pc_adv.run_attack(attack, victim, LinfBall(8 / 255), examples.inputs(), examples.labels).success.mean() > 0.7


def test_keras_2_files_and_unzipped_folders():
    old = pytest.importorskip("tf_keras")
    clouds = old.Input((16, 3))
    features = old.layers.Conv1D(8, 1, activation="relu")(clouds)
    models = {
        "plain.h5": old.layers.GlobalMaxPooling1D()(features),
        "operations.h5": tf.reduce_max(2 * features[..., :4], axis=1),
        "lambda.h5": old.layers.Lambda(lambda values: values[:, 0])(features),
    }
    for name, pooled in models.items():
        (model := old.Model(clouds, old.layers.Dense(4, "softmax")(pooled))).save(name)
        if name == "lambda.h5":
            with pytest.raises(InputError, match="may run code"):
                pc_adv.load_victim(name)
            name += "#trust=yes"
        np.testing.assert_allclose((victim := pc_adv.load_victim(name)).scores(CLOUDS), model(CLOUDS), atol=1e-5)
        assert gradient_of(victim).any()
        assert victim.abilities.training == (name == "plain.h5")
    (model := small_classifier()).save("folder", zipped=False)
    np.testing.assert_allclose(pc_adv.load_victim("folder").scores(CLOUDS), model(CLOUDS), atol=1e-6)
    model.save_weights("only.weights.h5")
    with pytest.raises(InputError, match="at most its weights"):
        pc_adv.load_victim("only.weights.h5")


@pytest.mark.parametrize(("file", "extra"), [("a.onnx", "onnx"), ("a.tflite", "tflite"), ("a.pt2", "torch")])
def test_a_missing_extra_is_named_and_a_damaged_file_refused(file, extra, monkeypatch):
    Path(file).write_bytes(b"not a model")
    with pytest.raises(InputError, match=f"Cannot load {file}"):
        pc_adv.load_victim(file)
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf'pip install "pc-adv\[{extra}]"'):
        pc_adv.load_victim(file)
