"""ModelNet and ScanObjectNN in the HDF5 layouts that their publishers use."""

from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from pc_adv.clouds.geometry import normalise
from pc_adv.data.arrays import read_arrays
from pc_adv.data.downloads import Download
from pc_adv.data.examples import Examples
from pc_adv.data.sources import naming
from pc_adv.support.errors import InputError, require_choice
from pc_adv.support.files import read_names

MODELNET40_CLASSES = (
    "airplane bathtub bed bench bookshelf bottle bowl car chair cone cup curtain desk door dresser flower_pot "
    "glass_box guitar keyboard lamp laptop mantel monitor night_stand person piano plant radio range_hood sink "
    "sofa stairs stool table tent toilet tv_stand vase wardrobe xbox"
).split()
MODELNET10_CLASSES = "bathtub bed chair desk dresser monitor night_stand sofa table toilet".split()
_SCANNED_CLASSES = "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet".split()
CLASS_ORDERS = {"ModelNet40": MODELNET40_CLASSES, "ModelNet10": MODELNET10_CLASSES, "ScanObjectNN": _SCANNED_CLASSES}
_MODELNET_TERMS = "ModelNet (Wu et al., CVPR 2015) is for academic research only, and so is a model trained on it."
_SCANOBJECTNN_TERMS = "ScanObjectNN (Uy et al., ICCV 2019), under the agreement that comes with it."

DOWNLOADS = {
    "modelnet40": Download(
        "modelnet40",
        (
            "https://huggingface.co/datasets/Msun/modelnet40/resolve/d5dc795541800feeb7a4b3bd3142729a0d2adf7a/"
            "modelnet40_ply_hdf5_2048.zip",
            "https://shapenet.cs.stanford.edu/media/modelnet40_ply_hdf5_2048.zip",
        ),
        "sha256:f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7",
    ),
    "modelnet10": Download(
        "modelnet10",
        ("http://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",),
        "sha256:9d8679435fc07d1d26f13009878db164a7aa8ea5e7ea3c8880e42794b7307d51",
    ),
}

# A variant's folder, and the end of its files' names.
_SCANOBJECTNN_VARIANTS = {
    "obj_bg": ("main_split", ""),
    "obj_only": ("main_split_nobg", ""),
    "pb_t25": ("main_split", "_augmented25_norot"),
    "pb_t25_r": ("main_split", "_augmented25rot"),
    "pb_t50_r": ("main_split", "_augmentedrot"),
    "pb_t50_rs": ("main_split", "_augmentedrot_scale75"),
}


def identify(class_names: Sequence[str] | None, folder: Path) -> tuple[str, str | None]:
    """A data set's name and terms: ModelNet's if it has ModelNet's classes, else the folder's name and none."""
    if list(class_names or ()) in (MODELNET40_CLASSES, MODELNET10_CLASSES):
        return f"ModelNet{len(class_names or ())}", _MODELNET_TERMS
    return folder.resolve().name, None


def is_pointnet_layout(folder: Path) -> bool:
    return any((folder / f"{split}_files.txt").is_file() for split in ("train", "test"))


def read_pointnet_layout(folder: Path, split: str) -> Examples:
    """The HDF5 files that `train_files.txt` or `test_files.txt` lists, as stored."""
    listing = folder / f"{split}_files.txt"
    # The lists name a folder that need not be this one. A Windows path splits at either kind of slash.
    paths = [folder / PureWindowsPath(line).name for line in read_names(listing)]
    missing = [path.name for path in paths if not path.is_file()]
    if missing or not paths:
        raise InputError(f"{listing} lists {missing[0] if missing else 'nothing'}, which is not in {folder}.")
    clouds, labels, class_names = read_arrays(paths)
    if (folder / "shape_names.txt").is_file():
        class_names = read_names(folder / "shape_names.txt")
    name, terms = identify(class_names, folder)
    return Examples(clouds, labels, class_names=class_names, name=name, terms=terms)


def is_scanobjectnn_layout(folder: Path) -> bool:
    return any(folder.glob("*_objectdataset*.h5")) or any(folder.glob("main_split*/*_objectdataset*.h5"))


def read_scanobjectnn(folder: Path, split: str, variant: str | None) -> Examples:
    """One variant's clouds, each centred and scaled, with their points in a fixed random order."""
    variant = (variant or ("obj_only" if folder.resolve().name == "main_split_nobg" else "obj_bg")).lower()
    require_choice("`variant`", variant, _SCANOBJECTNN_VARIANTS)
    subfolder, ending = _SCANOBJECTNN_VARIANTS[variant]
    if any(folder.glob("main_split*/")):
        folder = folder / subfolder
    elif (variant == "obj_only") != (folder.resolve().name == "main_split_nobg"):
        folder = folder.resolve().parent / subfolder  # The two folders hold files of the same names.
    path = folder / f"{'training' if split == 'train' else 'test'}_objectdataset{ending}.h5"
    if not path.is_file():
        raise InputError(f"ScanObjectNN's variant {variant} needs {path}, which is missing. Choose another `variant`.")
    clouds, labels, _ = read_arrays([path])
    order = np.random.default_rng(0).permutation(clouds.shape[1])
    for number, cloud in enumerate(clouds):
        with naming(f"{path}, example {number}"):
            cloud[:] = normalise(cloud)[order]
    name = f"ScanObjectNN {variant.upper()}"
    return Examples(clouds, labels, class_names=_SCANNED_CLASSES, name=name, terms=_SCANOBJECTNN_TERMS)
