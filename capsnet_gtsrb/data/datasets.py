"""From a data set's name or path to examples."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from capsnet_gtsrb.data import gtsrb
from capsnet_gtsrb.data.classes import GTSRB_CLASSES
from capsnet_gtsrb.data.images import IMAGE_SUFFIXES, SIGN_SHAPE, from_picture, read_image, to_inputs, to_picture
from capsnet_gtsrb.data.pickles import read_pickle, tracks_by_position
from pc_adv.data.arrays import allocate, array_file, read_arrays
from pc_adv.data.class_folders import ClassFile, class_folder_names, inside_wrapper, list_class_files
from pc_adv.data.examples import Examples
from pc_adv.data.sources import SPLITS, Source, read_each
from pc_adv.data.stored_labels import MAX_CLASSES
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log

Bounds = tuple[float, float] | None
_AS_GTSRB: dict[str, Any] = {"class_names": GTSRB_CLASSES, "name": "GTSRB", "terms": gtsrb.TERMS}
_FRAME_NAME = re.compile(r"(?:\d{5}_)?(\d{5})_\d{5}")  # Class (on Kaggle), track and frame.


def load_data(
    source: str | Path, split: str = "test", *, shape: tuple[int, ...] = SIGN_SHAPE, bounds: Bounds = None
) -> Examples:
    """One split of a data set. A lone file, or a folder that has no splits, is returned whole.

    Args:
        source: "gtsrb" (downloaded once); a folder in GTSRB's official or Kaggle layout, with Udacity's pickles,
            or with one subfolder for each class; or an `.h5` or `.npz` file, which is used as stored.
        split: "train" or "test".
        shape: Whole images are resized to this.
        bounds: The values of black and white. By default 0 and 1.
    """
    return _find(source, _Reader(shape, bounds)).split(split, source)


def load_splits(
    source: str | Path, *, shape: tuple[int, ...] = SIGN_SHAPE, bounds: Bounds = None
) -> tuple[Examples, Examples]:
    """The training and test examples. Data with no test split gives up a fixed fifth of each class for one.

    The arguments are those of `load_data`.
    """
    return _find(source, _Reader(shape, bounds)).training_and_test(source)


class _Signs(Examples):
    usual_orders = {"GTSRB": GTSRB_CLASSES}  # noqa: RUF012


@dataclass(frozen=True)
class _Reader:
    """Turns images into examples of one shape and range."""

    shape: tuple[int, ...]
    bounds: Bounds

    def files(self, listing: gtsrb.Listing, **description: Any) -> Examples:
        paths, labels = [path for path, _ in listing], np.array([label for _, label in listing])
        if not paths:
            raise InputError(f"{description['name']} holds no images where its layout has them. Unpack it again.")
        frames = [_FRAME_NAME.fullmatch(path.stem) for path in paths]
        tracks = np.array([int(frame[1]) for frame in frames if frame]) if all(frames) else None
        inputs = self._collect(paths, lambda path: read_image(path, self.shape))
        return _Signs(inputs, labels, groups=tracks, **description)

    def official(self, roots: list[Path], split: str) -> Examples:
        return self.files(gtsrb.list_official(roots, split), **_AS_GTSRB)

    def pickles(self, paths: Sequence[Path], *, for_training: bool = False) -> Examples:
        parts = [read_pickle(path) for path in paths]
        images = [image for part, _ in parts for image in part]
        inputs = self._collect(images, lambda image: from_picture(to_picture(image), self.shape))
        tracks = [tracks_by_position(*part) for part in parts] if for_training else []
        known = [found + number * len(images) for number, found in enumerate(tracks) if found is not None]
        if len(known) < len(tracks):
            log.warning(f"{paths[0].parent} is shuffled, so validation cannot hold out whole tracks and will flatter.")
        groups = np.concatenate(known) if len(known) == len(parts) else None
        return _Signs(inputs, np.concatenate([labels for _, labels in parts]), groups=groups, **_AS_GTSRB)

    def class_folders(self, root: Path, files: list[ClassFile], split: str) -> Examples:
        """Folders that are all numbered give the labels themselves. Any others are classes in order of name."""
        folders = sorted({file.class_name for file in files})
        numbered = all(name.isdecimal() and int(name) < MAX_CLASSES for name in folders)  # Larger ones are codes.
        labels = {name: int(name) if numbered else number for number, name in enumerate(folders)}
        is_gtsrb = numbered and sorted(labels.values()) == list(range(len(GTSRB_CLASSES)))
        names = GTSRB_CLASSES if is_gtsrb else None if numbered else folders
        listing = [(file.path, labels[file.class_name]) for file in files if file.split == split]
        every_folder = dict.fromkeys(class_folder_names(root), -1) | labels
        return self.files(listing, class_names=names, name=root.resolve().name, folders=every_folder)

    def _collect(self, items: Sequence[Any], read: Callable[[Any], np.ndarray]) -> np.ndarray:
        inputs = allocate((len(items), *self.shape))
        for number, image in enumerate(read_each(read, items, "Reading images")):
            inputs[number] = to_inputs(image, self.bounds)
        return inputs


def _find(source: str | Path, reader: _Reader) -> Source:
    path = Path(source)
    if not path.exists() and str(source).lower() == "gtsrb":
        return Source(lambda split: reader.official([download.fetch() for download in gtsrb.DOWNLOADS[split]], split))
    if lone := array_file(path):
        return Source(lambda _: _read_lone_file(lone), splits=())
    if path.is_file() and path.suffix.lower() in (".p", ".pkl", ".pickle"):
        return Source(lambda _: reader.pickles([path], for_training=True), splits=())
    if path.is_dir() and (found := _in_folder(path, reader)):
        return found
    raise InputError(
        f"{source} {'holds no data set' if path.exists() else 'does not exist'}. `data` takes gtsrb; a folder in its "
        "official or Kaggle layout, with Udacity's pickles or with a subfolder of images for each class; "
        "or an .h5 or .npz file."
    )


def _in_folder(path: Path, reader: _Reader) -> Source | None:
    if splits := {split for split in SPLITS if gtsrb.official_images([path], split)}:
        return Source(lambda split: reader.official([path], split), splits)
    root = inside_wrapper(path)
    tables, pickles = gtsrb.split_files(root, ".csv"), gtsrb.split_files(root, ".p")
    if tables:
        return Source(lambda split: reader.files(gtsrb.read_label_table(tables[split][0], root), **_AS_GTSRB), tables)
    if pickles:
        return Source(lambda split: reader.pickles(pickles[split], for_training=split == "train"), pickles)
    files = list_class_files(root, IMAGE_SUFFIXES, "images")
    splits = {file.split for file in files if file.split}
    return Source(lambda split: reader.class_folders(root, files, split), splits) if files else None


def _read_lone_file(path: Path) -> Examples:
    images, labels, class_names = read_arrays([path])
    if images.ndim != 4 or images.shape[-1] not in (1, 3):
        raise InputError(f"{path}: data must be [examples, height, width, 3 or 1], not {list(images.shape)}.")
    return _Signs(images, labels, class_names=class_names, name=path.name)
