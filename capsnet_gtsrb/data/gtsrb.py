"""Finding GTSRB's images and labels in the official folders and in the Kaggle layout."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from capsnet_gtsrb.data.images import IMAGE_SUFFIXES
from pc_adv.data.class_folders import is_visible
from pc_adv.data.downloads import Download
from pc_adv.support.errors import InputError
from pc_adv.support.files import SPREADSHEET_ERROR

TERMS = "GTSRB (Stallkamp, Schlipsing, Salmen and Igel, IJCNN 2011) is free to use; its authors ask to be cited."
_ARCHIVE = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/GTSRB_Final_"
DOWNLOADS = {
    "train": [Download("gtsrb-train", (_ARCHIVE + "Training_Images.zip",), "md5:f33fd80ac59bff73c82d25ab499e03a3")],
    "test": [
        Download("gtsrb-test", (_ARCHIVE + "Test_Images.zip",), "md5:c7e4e6327067d32654124b0fe9e82185"),
        Download("gtsrb-test-labels", (_ARCHIVE + "Test_GT.zip",), "md5:fe31e9c9270bbcd7b84b7f21a9d9d9e5"),
    ],
}
_TEST_LABELS = "GT-final_test.csv"
# "Training" is the folder of the smaller release that torchvision downloads.
_MARKERS = {"train": ("Final_Training/Images", "Training/00000/GT-00000.csv"), "test": ("Final_Test/Images",)}

Listing = list[tuple[Path, int]]


def _find(roots: Sequence[Path], name: str) -> Path | None:
    """`name` in one of the roots, or as far below as unpacking each archive into its own folder puts it."""
    found = ((root, path) for depth in ("", "*/", "*/*/") for root in roots for path in sorted(root.glob(depth + name)))
    return next((path for root, path in found if is_visible(path.relative_to(root))), None)


def official_images(roots: Sequence[Path], split: str) -> Path | None:
    """The official folder of that split's images, if it is under one of the roots."""
    marker = next(filter(None, (_find(roots, name) for name in _MARKERS[split])), None)
    return marker.parents[1] if marker and marker.is_file() else marker


def list_official(roots: Sequence[Path], split: str) -> Listing:
    """That split's files and labels."""
    folder = official_images(roots, split)
    if folder is None:
        raise InputError(f"{roots[0]} has no {_MARKERS[split][0]} folder.")
    if split == "train":
        files = (path for path in sorted(folder.glob("*/[!.]*")) if path.suffix.lower() in IMAGE_SUFFIXES)
        return [(path, int(path.parent.name)) for path in files if path.parent.name.isdecimal()]
    beside = (place / _TEST_LABELS for place in (folder, *folder.resolve().parents[:3]))
    table = next((path for path in beside if path.is_file()), None) or _find(roots, _TEST_LABELS)
    if table is None:
        raise InputError(f"The labels, {_TEST_LABELS}, are missing. Unpack GTSRB_Final_Test_GT.zip into {roots[0]}.")
    return read_label_table(table, folder)


def split_files(folder: Path, suffix: str) -> dict[str, list[Path]]:
    """The files with this suffix that are called train or test, in any letter case. One called valid follows train."""
    files = {path.stem.lower(): path for path in folder.glob("*") if path.suffix.lower() == suffix and path.is_file()}
    names = {"train": ("train", "valid"), "test": ("test",)}
    return {split: [files[name] for name in names[split] if name in files] for split in names if split in files}


def read_label_table(table: Path, folder: Path) -> Listing:
    """The rows of a table with the columns ClassId, and Filename or Path, relative to `folder`."""
    lines = table.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    header, separator, columns = _find_header(table, lines)
    listing: dict[Path, int] = {}
    for number, line in enumerate(lines[header + 1 :], header + 2):
        cells = _cells(line, separator)
        is_comment = line.startswith("#") and not SPREADSHEET_ERROR.match(line)
        if not any(cells) or line == lines[header] or is_comment:
            continue
        name, label = (cells[column] if column < len(cells) else "" for column in columns)
        whole_number = re.fullmatch(r"(\d+)(?:[.,]0*)?", label)
        if not name or not whole_number:
            raise InputError(f"{table}, line {number} ({line[:60]!r}) needs a file's name and a class's number.")
        path = folder.joinpath(*PureWindowsPath(name).parts)  # A Windows path splits at either kind of slash.
        if listing.setdefault(path, int(whole_number[1])) != int(whole_number[1]):
            raise InputError(f"{table}, line {number} gives {name} a second class. Keep one.")
    if not listing:
        raise InputError(f"{table} lists no images below its header.")
    return list(listing.items())


def _find_header(table: Path, lines: list[str]) -> tuple[int, str, tuple[int, int]]:
    for number, line in enumerate(lines):
        for separator in ";,\t|":
            names = [re.sub(r"[\s_]", "", cell.lower()) for cell in _cells(line, separator)]
            file_column = next((name for name in ("path", "filename") if name in names), None)
            if file_column and "classid" in names:
                return number, separator, (names.index(file_column), names.index("classid"))
    raise InputError(f"{table} needs a header with ClassId, and Filename or Path, and must be saved as UTF-8.")


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
