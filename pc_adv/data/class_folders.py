"""Listing a folder with one subfolder for each class."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log

_SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training", "val", "valid", "validation"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_NOTES = ("readme", "license", "licence")


class ClassFile(NamedTuple):
    """One example. `split` is "" where the folder does not say."""

    path: Path
    class_name: str
    split: str


def is_visible(path: Path) -> bool:
    """False for what operating systems and archivers leave behind."""
    return not any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def list_class_files(
    root: Path, suffixes: Collection[str], kind: str, listed: dict[str, str] | None = None
) -> list[ClassFile]:
    """The files under `CLASS/`, `CLASS/SPLIT/` or `SPLIT/CLASS/`, in a fixed order.

    Args:
        kind: What files with these `suffixes` are called in a message.
        listed: Each file's split by its stem in lower case, where lists give it.
    """
    files, skipped = [], []
    # A class or split is often a link to a folder elsewhere, and rglob follows only a link that it starts from.
    found = {*root.glob("*/*"), *(path for start in root.glob("*/*/") for path in start.rglob("*"))}
    for path in sorted(path for path in found if path.is_file() and is_visible(path.relative_to(root))):
        first, *deeper = path.relative_to(root).parts[:-1]
        is_gltf_buffer = path.suffix.lower() == ".bin" and path.with_suffix(".gltf").exists()
        if path.suffix.lower() not in suffixes or path.stem.lower() in _NOTES or is_gltf_buffer:
            skipped.append(path)
        elif first.lower() in _SPLIT_FOLDERS:
            if not deeper:
                raise InputError(f"{path} has no class. Put it in a subfolder of {first} that is named for one.")
            files.append(ClassFile(path, deeper[0], _SPLIT_FOLDERS[first.lower()]))
        elif not listed:
            files.append(ClassFile(path, first, _SPLIT_FOLDERS.get(deeper[0].lower(), "") if deeper else ""))
        elif path.stem.casefold() in listed:
            files.append(ClassFile(path, first, listed[path.stem.casefold()]))
    if files and skipped:
        log.warning(f"Left out {len(skipped)} files that are not {kind}, such as {skipped[0]}.")
    loose = [file for file in files if not file.split]
    if loose and len(loose) < len(files):
        raise InputError(f"{loose[0].path} is in no train or test folder, while other files are. Move it into one.")
    return files


def class_folder_names(root: Path) -> list[str]:
    """Every class folder's name, even if it is empty."""
    splits = [top for top in root.glob("*/") if top.name.lower() in _SPLIT_FOLDERS]
    folders = (folder for parent in splits or [root] for folder in parent.glob("*/"))
    return sorted({folder.name for folder in folders if is_visible(Path(folder.name))})


def inside_wrapper(path: Path, is_known_layout: Callable[[Path], bool] = lambda _: False) -> Path:
    """The one folder that an archive put inside `path`, if it holds the classes or a known layout, or else `path`."""
    entries = [entry for entry in path.glob("*") if is_visible(Path(entry.name))]
    if len(entries) != 1 or not entries[0].is_dir():
        return path
    # With files or splits straight below it, it is the only class and no wrapper.
    inner = entries[0]
    holds_classes = any(child.name.lower() not in _SPLIT_FOLDERS or any(child.glob("*/")) for child in inner.glob("*/"))
    return inner if is_known_layout(inner) or (holds_classes and inner.name.lower() not in _SPLIT_FOLDERS) else path
