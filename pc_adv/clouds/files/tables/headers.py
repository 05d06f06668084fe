"""What a table's header says of its columns."""

import re
from dataclasses import dataclass

from pc_adv.clouds.files.tables.cells import split_cells

_AXIS_WORDS = ({"x", "easting", "east"}, {"y", "northing", "north"}, {"z", "elevation", "elev", "height", "altitude"})
_NOT_A_POSITION = {"normal", "norm", "n", "pixel", "sigma", "error", "std"}


@dataclass(frozen=True)
class Header:
    """Each column's name, as lower-case words."""

    words: list[set[str]]

    @classmethod
    def of(cls, line: str, separator: str) -> "Header":
        """The line read as a header. Units in brackets are left out."""
        line = re.sub(r"\(.*?\)|\[.*?]", "", line.lstrip(" #/%"))
        names = split_cells(line, separator)
        if separator == " " and re.search("[,;]", line):
            names = re.split(r"\s*[,;]\s*", line.strip())
        spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower() for name in names)
        words = [set(re.findall(r"[^\W\d_]+", name)) or {name.strip()} - {""} for name in spaced]
        return cls(words)

    def axes(self) -> tuple[int, ...] | None:
        """The columns called x, y and z, as in "X", "//X", "x (m)", "pos_x" or "Easting"."""
        columns = []
        for axis in _AXIS_WORDS:
            named = [column for column, name in enumerate(self.words) if name & axis and not name & _NOT_A_POSITION]
            if not named:
                return None
            # Of several, the plainest: "z" before "height", and that before "antenna height".
            columns.append(min(named, key=lambda column: sum(map(len, self.words[column]))))
        return tuple(columns) if len(set(columns)) == 3 else None

    def after_row_names(self) -> "Header":
        """R and pandas can leave their column of row names out of the header."""
        return Header([set(), *self.words])
