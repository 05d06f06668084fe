"""Listing a folder with one subfolder for each class."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log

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
    starts = [*root.glob("*/*/")]
    found = {*root.glob("*/*"), *(path for start in starts for path in start.rglob("*"))}
    for path in sorted(path for path in found if path.is_file() and is_visible(path.relative_to(root))):
        first, *deeper = path.relative_to(root).parts[:-1]
        if path.suffix.lower() not in suffixes or path.stem.lower() in _NOTES or _is_gltf_buffer(path):
            skipped.append(path)
        elif first.lower() in _SPLIT_FOLDERS:
            if not deeper:
                raise InputError(f"{path} has no class. Put it in a subfolder of {first} that is named for one.")
            files.append(ClassFile(path, deeper[0], _SPLIT_FOLDERS[first.lower()]))
        elif not listed:
            files.append(ClassFile(path, first, _SPLIT_FOLDERS.get(deeper[0].lower()) if deeper else None))
        elif path.stem.casefold() in listed:
            files.append(ClassFile(path, first, listed[path.stem.casefold()]))
    if files and skipped:
        log.warning(f"Left out {len(skipped)} files that are not {kind}, such as {skipped[0]}.")
    loose = [file for file in files if file.split is None]
    if loose and len(loose) < len(files):
        raise InputError(f"{loose[0].path} is in no train or test folder, while other files are. Move it into one.")
    return files


def class_folder_names(root: Path) -> list[str]:
    """Every class folder's name, even if it is empty."""
    tops = [*root.glob("*/")]
    splits = [top for top in tops if top.name.lower() in _SPLIT_FOLDERS]
    folders = [folder for split in splits for folder in split.glob("*/")] if splits else tops
    return sorted({folder.name for folder in folders if is_visible(Path(folder.name))})


def _is_gltf_buffer(path: Path) -> bool:
    return path.suffix.lower() == ".bin" and path.with_suffix(".gltf").exists()


def inside_wrapper(path: Path) -> Path:
    """The one folder that an archive put inside `path`, if that holds the classes, or else `path` itself."""
    entries = [entry for entry in path.glob("*") if is_visible(Path(entry.name))] if path.is_dir() else []
    if len(entries) != 1 or not entries[0].is_dir() or entries[0].name.lower() in _SPLIT_FOLDERS:
        return path
    # With files or splits straight below it, it is the only class and no wrapper.
    holds_classes = any(child.name.lower() not in _SPLIT_FOLDERS for child in entries[0].glob("*/"))
    return entries[0] if holds_classes or any(entries[0].glob("*/*/")) else path
