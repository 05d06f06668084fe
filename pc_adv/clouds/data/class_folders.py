"""A folder with one subfolder for each class: a user's own, Princeton's ModelNet meshes, or resampled ModelNet."""

import hashlib
import json
from pathlib import Path

import numpy as np

import pc_adv
from pc_adv.clouds.data.frames import Clouds, radii
from pc_adv.clouds.data.published import identify
from pc_adv.clouds.files.reading import FORMAT_UP, READERS, read_cloud
from pc_adv.data.class_folders import ClassFile, class_folder_names, list_class_files
from pc_adv.data.downloads import cache_folder
from pc_adv.data.examples import Examples
from pc_adv.support.errors import InputError, require_choice
from pc_adv.support.files import read_names, staged
from pc_adv.support.terminal import log, progress_bar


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


def read_class_files(root: Path, files: list[ClassFile], split: str | None, points: int, columns: int) -> Clouds:
    """The clouds of one split, sampled once and then read from the cache."""
    class_names = sorted({file.class_name for file in files})
    paths, labels = zip(
        *((file.path, class_names.index(file.class_name)) for file in files if file.split == split), strict=True
    )
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    key = hashlib.sha256(json.dumps([pc_adv.__version__, points, columns, stamps]).encode()).hexdigest()
    cached, about = (cache_folder() / "sampled" / f"{key}{suffix}" for suffix in (".npy", ".npz"))
    if not (cached.exists() and about.exists()):
        with staged(cached) as for_clouds, staged(about) as for_rest:
            _sample_into(for_clouds, for_rest, paths, points, columns)
    with np.load(about) as stored:
        placements, sizes, dropped = stored["placements"], stored["sizes"], int(stored["dropped"])
    if dropped:
        log.warning(f"Dropped {dropped:,} NaN or infinite points.")
    if short := np.sum(sizes < points):
        log.warning(
            f"{short:,} of {len(paths):,} clouds have fewer than {points:,} points, so theirs are repeated. "
            f"{paths[sizes.argmin()]} has only {sizes.min():,}."
        )
    name, terms = identify(class_names, root)
    folders = dict.fromkeys([] if split_lists(root) else class_folder_names(root), -1)
    folders |= {name: label for label, name in enumerate(class_names)}
    inputs = np.load(cached, mmap_mode="r")
    examples = Examples(inputs, np.array(labels), class_names=class_names, name=name, terms=terms, folders=folders)
    return Clouds.of(examples, _usual_up(files), placements)


def _usual_up(files: list[ClassFile]) -> str:
    """Z for OFF meshes in Princeton's layout, `CLASS/SPLIT/*.off`, and for formats that say so. Else Y."""

    def is_z_up(file: ClassFile) -> bool:
        suffix, folder = file.path.suffix.lower(), file.path.parent.name.lower()
        return FORMAT_UP.get(suffix) == "z" or (suffix == ".off" and folder == file.split)

    return "z" if all(map(is_z_up, files)) else "y"


def _sample_into(for_clouds: Path, for_rest: Path, paths: tuple[Path, ...], points: int, columns: int) -> None:
    placements, sizes = np.zeros((len(paths), 4)), np.zeros(len(paths), np.int64)
    problems, dropped = [], 0
    # Not through a memory map, for which a full disk is a bus error.
    with for_clouds.open("wb") as file, progress_bar("Sampling clouds", len(paths)) as update:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(paths), points, columns)}
        np.lib.format.write_array_header_1_0(file, header)
        for number, path in enumerate(paths):
            try:
                cloud = read_cloud(path, points, fill=True, columns=columns)
                file.write(cloud.points.astype("<f4").tobytes())
                drawn = cloud.sample(points, columns=columns)
                placements[number] = *drawn[:, :3].mean(axis=0), *radii(drawn[None])
                sizes[number], dropped = len(drawn), dropped + cloud.dropped
            except InputError as error:
                problems.append(str(error))
            update(advance=1)
    if problems:
        raise InputError(f"Repair or remove {len(problems)} of {len(paths)} files. {' '.join(problems[:5])}")
    np.savez(for_rest, placements=placements, sizes=sizes, dropped=dropped)
