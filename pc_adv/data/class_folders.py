"""A folder with one subfolder for each class: a user's own, or Princeton's ModelNet meshes."""

import hashlib
import json
from pathlib import Path

import numpy as np

import pc_adv
from pc_adv.core.class_folders import ClassFile, list_class_files
from pc_adv.core.downloads import cache_folder
from pc_adv.core.errors import InputError
from pc_adv.core.examples import Examples
from pc_adv.core.files import read_names, staged
from pc_adv.core.terminal import progress_bar, tell
from pc_adv.data.cloud_files import READERS, read_cloud
from pc_adv.data.published import identify


def list_cloud_files(root: Path) -> list[ClassFile]:
    """The cloud files under `root`, with their classes and splits."""
    return list_class_files(root, READERS, "clouds", _listed_splits(root))


def _listed_splits(root: Path) -> dict[str, str]:
    """Each file's split by its stem, from the lists that PointNet++'s resampled ModelNet comes with."""
    lists = {split: root / f"modelnet40_{split}.txt" for split in ("train", "test")}
    return {stem: split for split, path in lists.items() if path.is_file() for stem in read_names(path)}


def read_class_files(root: Path, files: list[ClassFile], split: str | None, points: int, up: str | None) -> Examples:
    """The clouds of one split, sampled once and then read from the cache.

    Unless `up` is given, OFF meshes in Princeton's layout (`CLASS/SPLIT/*.off`) are Z-up and all else is Y-up.
    """
    class_names = sorted({file.class_name for file in files})
    if up is None:
        princeton = (file.path.suffix == ".off" and file.path.parent.name == file.split for file in files)
        up = "z" if all(princeton) else "y"
    paths, labels = zip(
        *((file.path, class_names.index(file.class_name)) for file in files if file.split == split), strict=True
    )
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    key = hashlib.sha256(json.dumps([pc_adv.__version__, points, up, stamps]).encode()).hexdigest()
    cached = cache_folder() / "sampled" / f"{key}.npy"
    if not cached.exists():
        with staged(cached) as temporary:
            _sample_into(temporary, paths, points, up)
    name, terms = identify(class_names, root)
    return Examples(np.load(cached, mmap_mode="r"), np.array(labels), class_names=class_names, name=name, terms=terms)


def _sample_into(target: Path, paths: tuple[Path, ...], points: int, up: str) -> None:
    clouds = np.lib.format.open_memmap(target, "w+", np.float32, (len(paths), points, 3))
    problems, dropped = [], 0
    with progress_bar("Sampling clouds", len(paths)) as update:
        for number, path in enumerate(paths):
            try:
                cloud = read_cloud(path, points, up=up, fill=True)
                clouds[number], dropped = cloud.points, dropped + cloud.dropped
            except InputError as error:
                problems.append(str(error))
            update(advance=1)
    if problems:
        raise InputError(f"Repair or remove {len(problems)} of {len(paths)} files. {' '.join(problems[:5])}")
    if dropped:
        tell(f"Dropped {dropped:,} NaN or infinite points.")
    clouds.flush()
