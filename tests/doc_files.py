"""Small synthetic stand-ins for the downloads and the files that the examples in the docs name."""

import h5py
import keras
import laspy
import numpy as np
import trimesh

import pc_adv.cli
from capsnet_gtsrb.data.drawn import draw_speed_limit
from capsnet_gtsrb.data.images import to_inputs, write_image
from pc_adv.clouds.data.published import MODELNET10_CLASSES, MODELNET40_CLASSES
from pc_adv.dupnet import DUPNet
from pc_adv.dupnet.importers import layer_names
from pc_adv.pointnet import PointNet
from pc_adv.pointnet.importers import variable_names
from pc_adv.results import checkpoints
from tests.defences.test_networks import save_tf1
from tests.helpers import linear_model, small_classifier

_SPEED_LIMITS = {1: 30, 2: 50, 4: 70, 5: 80}  # By GTSRB's label.
_AS_MODELNET = {
    "modelnet40": (MODELNET40_CLASSES, 64, {"chair": "chair", "lamp": "lamp", "table": "table", "vase": "vase"}),
    "modelnet10": (MODELNET10_CLASSES, 256, {"chair": "chair", "table": "table", "cabinet": "dresser"}),
}


def downloaded(folder):
    """Synthetic data in the archive's layout, of classes that the shipped models recognise in it."""
    if not folder.exists():
        folder.mkdir(parents=True)
        (_write_modelnet if folder.name in _AS_MODELNET else _write_gtsrb)(folder)
    return folder


def _write_modelnet(folder):
    classes, points, renamed = _AS_MODELNET[folder.name]
    (folder / "shape_names.txt").write_text("\n".join(classes))
    for split in ("train", "test"):
        shapes = pc_adv.load_data("shapes", split, points=points)
        names = np.array(shapes.class_names)[shapes.labels]
        kept = np.isin(names, list(renamed))
        with h5py.File(folder / f"{split}.h5", "w") as file:
            file["data"], file["label"] = shapes.inputs()[kept], [classes.index(renamed[name]) for name in names[kept]]
        (folder / f"{split}_files.txt").write_text(f"{split}.h5")


def _write_gtsrb(folder):
    rows = ["Filename;ClassId"]
    for label, limit in _SPEED_LIMITS.items():
        sign = draw_speed_limit(limit=limit)
        rows.append(f"{label}.png;{label}")
        write_image(folder / f"Final_Test/Images/{label}.png", sign)
        for shift in range(3):
            write_image(folder / f"Final_Training/Images/{label:05}/{shift}.png", np.roll(sign, shift, axis=1))
    (folder / "GT-final_test.csv").write_text("\n".join(rows))


def _write_your_model(path, program):
    """For signs it matches templates. For clouds it asks whether one is taller than it is wide."""
    if program == "capsnet-gtsrb":
        signs = to_inputs(np.stack([draw_speed_limit(limit=own) for own in _SPEED_LIMITS.values()]))
        kernel, bias = np.zeros((32, 32, 3, 43)), np.zeros(43)
        kernel[..., list(_SPEED_LIMITS)] = np.moveaxis(signs, 0, -1)
        bias[list(_SPEED_LIMITS)] = -np.square(signs).sum(axis=(1, 2, 3)) / 2
        linear_model(kernel, bias).save(path)
        return
    model = keras.Sequential([keras.Input((32, 3)), keras.layers.GlobalMaxPooling1D(), keras.layers.Dense(2)])
    model.set_weights([np.array([[0, 9], [9, 0], [0, 0]]), np.zeros(2)])
    model.save(path)


def _write_your_clouds(folder, _):
    random = np.random.default_rng(0)
    for name, extent in {"lamp": (0.2, 1, 0.2), "table": (1, 0.4, 0.6)}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(10):
            np.savetxt(folder / name / f"{number}.xyz", random.uniform(-1, 1, (40, 3)) * extent)


def _write_scan(path, _):
    scan = laspy.create(point_format=0)
    scan.x, scan.y, scan.z = np.random.default_rng(0).random((3, 40))
    scan.write(path)


def _write_pointnet_checkpoint(prefix, _):
    save_tf1(str(prefix), {name: weight.numpy() for name, weight in variable_names(PointNet(40)).items()})


def _write_punet_checkpoint(prefix, _):
    scopes = {f"generator/{scope}/conv2d": layer for layer, scope, _ in layer_names(pc_adv.load_model("punet"))}
    arrays = {f"{scope}/kernel": layer.kernel.numpy()[None, None] for scope, layer in scopes.items()}
    save_tf1(str(prefix), arrays | {f"{scope}/bias": layer.bias.numpy() for scope, layer in scopes.items()})


def _write_dupnet(*_):
    (folder := checkpoints.locate("dupnet")).mkdir(parents=True, exist_ok=True)
    DUPNet(small_classifier(MODELNET40_CLASSES, points=32), pc_adv.load_model("punet")).save(
        folder / checkpoints.MODEL_FILE
    )


def _write_network(path, _):
    """With `best.pth`. As `your_model.keras` does, it asks whether a cloud is taller than it is wide."""
    import torch

    path.write_text(_NETWORK)
    torch.save({"head.weight": torch.tensor([[0.0, 9, 0], [9, 0, 0]]), "head.bias": torch.zeros(2)}, "best.pth")


_NETWORK = """
import torch

class PointNet(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.head = torch.nn.Linear(3, classes)

    def forward(self, clouds):
        return self.head(clouds.amax(2))
"""
_MY_MODULE = """
import keras

class MyPooling(keras.layers.Layer):
    def call(self, features):
        return keras.ops.logsumexp(features, axis=1)
"""
# What an example may name without making it. Each is written by a function of its path and the example's program.
FILES = {
    "your_model.keras": _write_your_model,
    "your_clouds": _write_your_clouds,
    "chair.off": lambda path, _: trimesh.creation.box((1, 1, 2)).export(path),
    "scan.laz": _write_scan,
    "points.csv": lambda path, _: np.savetxt(path, np.random.default_rng(0).random((40, 3)), delimiter=","),
    "photo.jpg": lambda path, _: keras.utils.save_img(path, draw_speed_limit((400, 500, 3)), scale=False),
    "shape_names.txt": lambda path, _: path.write_text("\n".join(MODELNET40_CLASSES)),
    "log/model.ckpt": _write_pointnet_checkpoint,
    "punet/model-120": _write_punet_checkpoint,
    "my_module": lambda path, _: path.with_suffix(".py").write_text(_MY_MODULE),
    "network.py": _write_network,
    "dupnet": _write_dupnet,
    "table1": _write_dupnet,
}
