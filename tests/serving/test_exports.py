import json
import shlex
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from PIL import Image
from scipy.special import softmax
from tensorflow.core.framework.tensor_pb2 import TensorProto

import capsnet_gtsrb
import pc_adv
from pc_adv import cli
from pc_adv.backbones.classifier import BACKBONES
from pc_adv.pooling.registry import POOLINGS
from tests.helpers import disturb, linear_model, normal, process, small_classifier
from tests.signs.helpers import noise

# As the server loads: in graph mode, and without our packages.
STRANGER = """
import sys, pathlib, numpy as np, tensorflow as tf
for folder in pathlib.Path("exports").glob("*/1"):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], str(folder))
        signature = graph.signature_def["serving_default"]
        (feed,), fetches = signature.inputs.values(), {name: out.name for name, out in signature.outputs.items()}
        for key, batch in np.load(folder.parent / "batches.npz").items():
            np.savez(folder.parent / key, **session.run(fetches, {feed.name: batch}))
assert not {"pc_adv", "capsnet_gtsrb"} & sys.modules.keys()
"""


@pytest.mark.parametrize("defences", [(), pytest.param(("gvg", "dupnet"), marks=pytest.mark.slow)], ids=len)
def test_every_model_serves_in_a_process_that_knows_nothing_of_ours(defences):
    clouds, images = [normal(1, 16, 3), normal(7, 3, 3), normal(7, 40, 3)], [noise(n, 32, 32, 3) / 255 for n in (1, 7)]
    pairs = [*(("pointnet", name) for name in POOLINGS), *zip(list(BACKBONES)[1:], ("deepsym", "sum"), strict=True)]
    jobs = [(pc_adv, disturb(small_classifier(pooling=name, backbone=backbone)), clouds) for backbone, name in pairs]
    # GvG has all of PointNet++'s layers, and DUP-Net all of PointNet's.
    jobs += [(pc_adv, pc_adv.load_model(name), [batch / 4 for batch in clouds]) for name in defences]
    signs = [capsnet_gtsrb.CapsuleNet(3, filters=4, capsule_types=1), capsnet_gtsrb.LeNet(3), capsnet_gtsrb.VGGNet(3)]
    jobs += [(capsnet_gtsrb, model, images) for model in signs]
    for number, (package, model, batches) in enumerate(jobs):
        folder = package.export(model, f"exports/{number}")
        np.savez(folder.parent / "batches.npz", *batches)
        graph = (folder / "saved_model.pb").read_bytes()
        assert b"PyFunc" not in graph
        assert b"_XlaMustCompile\x12\x02(\x01" not in graph
    finished = process("-c", STRANGER)
    assert finished.returncode == 0, finished.stderr
    for number, (_, model, batches) in enumerate(jobs):
        for key, batch in enumerate(batches):
            answer, scores = np.load(f"exports/{number}/arr_{key}.npz"), model(batch.astype("float32")).numpy()
            np.testing.assert_allclose(answer["scores"], scores, atol=1e-4, rtol=1e-4)
            np.testing.assert_allclose(answer["probabilities"], softmax(scores, axis=1), atol=1e-4)
            np.testing.assert_array_equal(answer["label"], scores.argmax(axis=1))


def test_raw_clouds_agree_with_predict_and_the_printed_commands_fit(run_command, trained_run):
    cloud = normal(64, 3) * (300, 20, 90) + 5000
    np.save("scan.npy", cloud)
    printed = json.loads(run_command(cli.main, "export", trained_run.folder, "--out", "it's, $here", "--json").out)
    (predicted,) = json.loads(run_command(cli.main, "predict", trained_run.folder, "scan.npy", "--json").out)[
        "predictions"
    ]
    raw = tf.saved_model.load(printed["path"]).signatures["raw"](points=tf.constant([cloud], tf.float32))
    assert raw["label"][0] == predicted["label"]
    assert np.max(raw["probabilities"]) == pytest.approx(predicted["probability"], abs=1e-4)

    docker, curl = shlex.split(printed["docker"]), shlex.split(printed["curl"])
    assert docker[docker.index("-p") + 1] == "127.0.0.1:8501:8501"
    assert f"""type=bind,"source={Path.cwd()}/it's, $here",target=/models/it-s-here,readonly""" in docker
    assert curl[-1] == "http://127.0.0.1:8501/v1/models/it-s-here:predict"
    assert json.loads(Path(curl[2].removeprefix("@")).read_text())["signature_name"] == "raw"


@pytest.fixture(scope="module")
def pixels(tmp_path_factory):
    """A function from an image file to what the `raw` signature shows the model."""
    model = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Flatten()])
    loaded = tf.saved_model.load(str(capsnet_gtsrb.export(model, tmp_path_factory.mktemp("pixels"))))
    return lambda path: loaded.signatures["raw"](image=[Path(path).read_bytes()])["scores"].numpy().reshape(32, 32, 3)


@pytest.mark.parametrize(
    ("name", "mode", "size", "orientation"),
    [
        ("same.png", "RGB", (32, 32), 1),
        ("large.png", "RGB", (201, 97), 1),
        ("small.png", "L", (20, 25), 1),
        ("clear.png", "RGBA", (50, 50), 1),
        ("plain.bmp", "RGB", (45, 64), 1),
        ("palette.gif", "P", (40, 40), 1),
        ("photo.webp", "RGB", (90, 60), 1),
        *(("photo.jpg", "RGB", (90, 60), orientation) for orientation in range(1, 9)),
    ],
)
def test_raw_images_are_what_predict_sees(pixels, name, mode, size, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(noise(6, 6, 4)).resize(size, Image.BICUBIC).convert(mode).save(name, exif=exif)
    assert np.abs(255 * pixels(name) - capsnet_gtsrb.read_image(name)).max() < 2.01


def test_one_bad_input_does_not_fail_its_batch():
    for name in ("good.png", "good.jpg"):
        Image.fromarray(noise(40, 40, 3)).save(name)
    png, jpeg = (Path(name).read_bytes() for name in ("good.png", "good.jpg"))
    files = [b"", png, b"not an image", png[:200], jpeg[:30] + bytes(900), jpeg]
    clouds = normal(4, 5, 3)
    clouds[0], clouds[2, 1, 1] = 7, np.nan
    jobs = [
        (capsnet_gtsrb, linear_model(normal(4, 4, 3, 2)), np.array(files, object), [1, 5]),
        (pc_adv, linear_model(normal(5, 3, 2)), clouds, [1, 3]),
    ]
    for package, model, batch, good in jobs:
        raw = tf.saved_model.load(str(package.export(model, package.__name__))).signatures["raw"]
        answer, alone = raw(tf.constant(batch)), raw(tf.constant(batch[good]))
        assert np.flatnonzero(answer["label"] != -1).tolist() == good
        assert np.isnan(np.delete(answer["probabilities"], good, axis=0)).all()
        np.testing.assert_allclose(answer["scores"].numpy()[good], alone["scores"], atol=1e-5)


def fields(message):
    return {
        field.field_number: field.data for field in unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    }


def test_the_warm_up_requests_parse_and_run():
    folder = pc_adv.export(small_classifier(), "base")
    loaded, names = tf.saved_model.load(str(folder)), []
    for record in tf.data.TFRecordDataset(str(folder / "assets.extra/tf_serving_warmup_requests")).as_numpy_iterator():
        request = fields(fields(fields(record)[6])[1])
        names.append(fields(request[1])[3].decode())
        entry = fields(request[2])
        batch = tf.make_ndarray(TensorProto.FromString(entry[2]))
        assert loaded.signatures[names[-1]](**{entry[1].decode(): batch})["label"].shape == (len(batch),)
    assert set(names) == {"serving_default", "raw"}


class Faulty(keras.layers.Layer):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def call(self, clouds):
        return self.fault(clouds[:, 0])

    def compute_output_shape(self, shape):
        return shape[0], 3


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x: tf.ensure_shape(tf.numpy_function(np.abs, [x], tf.float32), x.shape), "uses PyFunc"),
        (lambda x: tf.function(tf.sin, jit_compile=True)(x), "forces XLA"),
        (lambda x: x + np.float32(np.random.default_rng().normal()), "differs from the Keras model"),
    ],
)
def test_what_a_server_would_fail_on_leaves_no_version(fault, message):
    with pytest.raises(pc_adv.InputError, match=message):
        pc_adv.export(keras.Sequential([keras.Input((4, 3)), Faulty(fault)]), "base")
    assert not list(Path("base").iterdir())
