"""Small synthetic data sets in the layouts that the real ones come in."""

import h5py
import numpy as np
import trimesh

from tests.helpers import normal


def write_h5(path, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def write_pointnet_layout(folder):
    for split, sizes in (("train", (4, 3)), ("test", (5,))):
        names = [f"ply_data_{split}{number}.h5" for number in range(len(sizes))]
        for name, size in zip(names, sizes, strict=True):
            write_h5(
                folder / name, data=normal(size, 2048, 3, seed=size), label=np.arange(size, dtype="uint8")[:, None] % 3
            )
        (folder / f"{split}_files.txt").write_text("".join(f"data/elsewhere/{name}\r\n" for name in names))
    (folder / "shape_names.txt").write_text("one\ntwo\nthree\n\n")
    return folder


def write_box(path, extents):
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.creation.box(extents).export(path)
    return path
