"""Flags that say which clouds to use."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from pc_adv.core.examples import Examples
    from pc_adv.core.victims import Victim

DATA_HELP = (
    "modelnet40 or modelnet10 (downloaded once), shapes (synthetic), a folder in a published layout or with "
    "one subfolder for each class, or an .h5 or .npz file with data and label."
)
TestData = Annotated[str, typer.Option(help=DATA_HELP + " Its test split is used, or all of it if it has none.")]
Points = Annotated[
    int | None, typer.Option(min=2, help="Points a cloud. By default the model's own; all, for a lone file.")
]
FolderUp = Annotated[
    str | None,
    typer.Option(metavar="AXIS", help="The data's vertical axis: z for Princeton's meshes, else y, by default."),
]
TestUp = Annotated[
    str | None,
    typer.Option(
        metavar="AXIS", help="The axis to turn to Y: x, y, z, -x and so on. By default the one that suits the model."
    ),
]
Rescale = Annotated[
    bool | None,
    typer.Option(
        "--rescale/--no-rescale",
        show_default=False,
        help="Whether to centre each cloud and scale it to a radius of 1. By default whichever suits the model.",
    ),
]
Variant = Annotated[
    str | None,
    typer.Option(
        help="ScanObjectNN's: obj_bg (the default), obj_only, pb_t25, pb_t25_r, pb_t50_r or pb_t50_rs. "
        "Resampled ModelNet's: modelnet40 or modelnet10."
    ),
]


def load_for_model(
    model: str,
    victim: "Victim",
    data: str,
    points: int | None,
    up: str | None,
    variant: str | None,
    rescale: bool | None = None,
) -> tuple["Victim", "Examples"]:
    """The data as the model takes it, less any that it was trained on.

    It is refused if no reading is clearly right, unless the user has chosen one.
    """
    from pc_adv.core.commands.evaluations import without_training_data
    from pc_adv.core.environment import announce_device
    from pc_adv.fitting import load_for

    insist = up is None and rescale is None
    victim, examples = load_for(
        victim, data, points=points, up=up and up.lower(), variant=variant, rescale=rescale, insist=insist
    )
    examples = without_training_data(model, examples)
    announce_device()
    return victim, examples
