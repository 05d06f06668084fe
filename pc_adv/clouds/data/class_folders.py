"""A folder with one subfolder for each class: a user's own, Princeton's ModelNet meshes, or resampled ModelNet."""

import hashlib
import json
from functools import partial
from pathlib import Path

import numpy as np

import pc_adv
from pc_adv.clouds.data.frames import Clouds, placements_of
from pc_adv.clouds.data.published import identify
from pc_adv.clouds.files.reading import FORMAT_UP, READERS, read_cloud
from pc_adv.data.class_folders import ClassFile, class_folder_names, list_class_files
from pc_adv.data.downloads import cache_folder
from pc_adv.data.examples import Examples
from pc_adv.data.sources import read_each
from pc_adv.support.errors import require_choice
from pc_adv.support.files import read_names, staged
from pc_adv.support.terminal import log


def split_lists(root: Path) -> dict[str, dict[str, Path]]:
    """The lists that resampled ModelNet comes with, by variant and split. ModelNet40's are first."""
    files = {path.name.lower(): path for path in root.glob("*") if path.is_file()}
    lists = {
        variant: {split: files[name] for split in ("train", "test") if (name := f"{variant}_{split}.txt") in files}
        for variant in ("modelnet40", "modelnet10")
    }
    return {variant: by_split for variant, by_split in lists.items() if by_split}


def list_cloud_files(root: Path, variant: str | None) -> list[ClassFile]:
    """The cloud files under `root`, with their classes and splits."""
    listed = {}
    if lists := split_lists(root):
        variant = (variant or next(iter(lists))).lower()
        require_choice("`variant`", variant, lists)
        listed = {stem.casefold(): split for split, path in lists[variant].items() for stem in read_names(path)}
    return list_class_files(root, READERS, "clouds", listed)


def read_class_files(root: Path, files: list[ClassFile], split: str, points: int, columns: int) -> Clouds:
    """The clouds of one split."""
    class_names = sorted({file.class_name for file in files})
    paths = [file.path for file in files if file.split == split]
    labels = [class_names.index(file.class_name) for file in files if file.split == split]
    sampled = _sampled(paths, points, columns)
    if dropped := sampled["dropped"].sum():
        log.warning(f"Dropped {dropped:,} NaN or infinite points.")
    sizes = sampled["size"]
    if short := np.sum(sizes < points):
        log.warning(
            f"{short:,} of {len(paths):,} clouds have fewer than {points:,} points, so theirs are repeated. "
            f"{paths[sizes.argmin()]} has only {sizes.min():,}."
        )
    name, terms = identify(class_names, root)
    folders = dict.fromkeys([] if split_lists(root) else class_folder_names(root), -1)
    folders |= {name: label for label, name in enumerate(class_names)}
    inputs = sampled["cloud"]
    examples = Examples(inputs, np.array(labels), class_names=class_names, name=name, terms=terms, folders=folders)
    return Clouds.of(examples, "z" if all(map(_is_z_up, files)) else "y", sampled["placement"])


def _is_z_up(file: ClassFile) -> bool:
    """True for OFF meshes in Princeton's layout, `CLASS/SPLIT/*.off`, and for formats that say so."""
    suffix, folder = file.path.suffix.lower(), file.path.parent.name.lower()
    return FORMAT_UP.get(suffix) == "z" or (suffix == ".off" and folder == file.split)


def _sampled(paths: list[Path], points: int, columns: int) -> np.ndarray:
    """A record for each file, sampled once and then mapped from the cache."""
    fields = [("cloud", "<f4", (points, columns)), ("placement", "<f8", (4,)), ("size", "<i4"), ("dropped", "<i4")]
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    key = hashlib.sha256(json.dumps([pc_adv.__version__, fields, stamps]).encode()).hexdigest()
    cached = cache_folder() / "sampled" / f"{key}.npy"
    if not cached.exists():
        read = partial(read_cloud, points=points, fill=True, columns=columns)
        # Not through a memory map, for which a full disk is a bus error.
        with staged(cached) as temporary, temporary.open("wb") as file:
            header = {"descr": fields, "fortran_order": False, "shape": (len(paths),)}
            np.lib.format.write_array_header_1_0(file, header)
            for cloud in read_each(read, paths, "Sampling clouds"):
                record = cloud.points, placements_of(cloud.drawn[None])[0], len(cloud.drawn), cloud.dropped
                file.write(np.array(record, fields).tobytes())
    return np.asarray(np.load(cached, mmap_mode="r"))
