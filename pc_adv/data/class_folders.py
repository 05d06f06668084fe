"""A folder with one subfolder for each class: a user's own, or Princeton's ModelNet meshes."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import pc_adv
from pc_adv.core.downloads import cache_folder
from pc_adv.core.errors import InputError
from pc_adv.core.examples import Examples
from pc_adv.core.files import read_names, staged
from pc_adv.core.terminal import progress_bar, tell
from pc_adv.data.cloud_files import READERS, read_cloud
from pc_adv.data.published import identify

_SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training", "val", "valid", "validation"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NOTES = ("readme", "license", "licence")


@dataclass(frozen=True)
class ClassFile:
    """One example. `split` is None where the folder does not say."""

    path: Path
    class_name: str
    split: str | None


def is_visible(path: Path) -> bool:
    """False for what operating systems and archivers leave behind."""
    return not any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def list_class_files(root: Path) -> list[ClassFile]:
    """The cloud files under `CLASS/`, `CLASS/SPLIT/` or `SPLIT/CLASS/`, in a fixed order."""
    listed = _listed_splits(root)
    files, skipped = [], []
    # A class or split is often a link to a folder elsewhere, and rglob follows only a link that it starts from.
    starts = [*root.glob("*/*/")]
    found = {*root.glob("*/*"), *(path for start in starts for path in start.rglob("*"))}
    for path in sorted(path for path in found if path.is_file() and is_visible(path.relative_to(root))):
        first, *deeper = path.relative_to(root).parts[:-1]
        if path.suffix.lower() not in READERS or path.stem.lower() in _NOTES:
            skipped.append(path)
        elif first.lower() in _SPLIT_FOLDERS:
            if not deeper:
                raise InputError(f"{path} has no class. Put it in a subfolder of {first} that is named for one.")
            files.append(ClassFile(path, deeper[0], _SPLIT_FOLDERS[first.lower()]))
        elif not listed:
            files.append(ClassFile(path, first, _SPLIT_FOLDERS.get(deeper[0].lower()) if deeper else None))
        elif path.stem in listed:
            files.append(ClassFile(path, first, listed[path.stem]))
    if files and skipped:
        tell(f"Left out {len(skipped)} files that are not clouds, such as {skipped[0]}.")
    loose = [file for file in files if file.split is None]
    if loose and len(loose) < len(files):
        raise InputError(f"{loose[0].path} is in no train or test folder, while other files are. Move it into one.")
    return files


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
