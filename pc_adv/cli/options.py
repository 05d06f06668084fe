"""Flags that say which clouds to use."""

from typing import Annotated

import typer

DATA_HELP = (
    "modelnet40 or modelnet10 (downloaded once), shapes (synthetic), a folder in a published layout or with "
    "one subfolder for each class, or an .h5 or .npz file with data and label."
)
FolderUp = Annotated[
    str | None,
    typer.Option(
        metavar="AXIS",
        help="The vertical axis of files in class folders: z for Princeton's meshes, else y, by default.",
    ),
]
Variant = Annotated[
    str | None,
    typer.Option(help="ScanObjectNN's: obj_bg (the default), obj_only, pb_t25, pb_t25_r, pb_t50_r or pb_t50_rs."),
]
