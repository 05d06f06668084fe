"""Flags that say which clouds to use."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

import pc_adv
from pc_adv.commands.options import ModelFlags, Size, given
from pc_adv.commands.problems import DataFlags
from pc_adv.support.errors import InputError

DATA_HELP = (
    "modelnet40 or modelnet10 (downloaded once), shapes (synthetic), a folder in a published layout or with "
    "one subfolder for each class, or an .h5 or .npz file with data and label."
)
TestData = Annotated[str, typer.Option(help=DATA_HELP + " Its test split is used, or all of it if it has none.")]
Points = Annotated[int | None, typer.Option(min=2, help="Points a cloud. By default the model's; all of a lone file.")]
FolderUp = Annotated[
    str | None,
    typer.Option(metavar="AXIS", help="The data's vertical axis: z for Princeton's meshes, else y, by default."),
]
Sampling = Annotated[
    str | None, typer.Option(help="Which points a model for few gets: first or farthest. By default what suits it.")
]
Variant = Annotated[
    str | None,
    typer.Option(
        help="ScanObjectNN's: obj_bg (the default), obj_only, pb_t25, pb_t25_r, pb_t50_r or pb_t50_rs. "
        "Resampled ModelNet's: modelnet40 or modelnet10."
    ),
]


@dataclass(frozen=True, kw_only=True)
class CloudData(DataFlags):
    data: TestData
    points: Points = None
    sampling: Sampling = None
    up: Annotated[
        str | None,
        typer.Option(metavar="AXIS", help="The vertical one: x, y, z, -x and so on. By default what suits the model."),
    ] = None
    rescale: Annotated[
        bool | None,
        typer.Option(
            "--rescale/--no-rescale",
            show_default=False,
            help="Whether to centre each cloud and scale it to a radius of 1. By default whichever suits the model.",
        ),
    ] = None
    variant: Variant = None
    rotate: Annotated[bool, typer.Option("--rotate", help="First turn each cloud to a random heading.")] = False
    count: Annotated[int | None, typer.Option(min=1, help="Points to drop or add. By default a twentieth.")] = None

    def load(self, victim: "pc_adv.Victim", described: ModelFlags) -> tuple["pc_adv.Victim", "pc_adv.Examples"]:
        from pc_adv.clouds.fitting import load_for

        frame: dict[str, Any] = {"up": self.up and self.up.lower(), "rescale": self.rescale}
        thinning: dict[str, Any] = {"points": self.points, "sampling": self.sampling and self.sampling.lower()}
        return load_for(victim, self.data, variant=self.variant, **thinning, **frame, insist=not given(**frame))

    def as_stored(self) -> "pc_adv.Examples":
        return pc_adv.load_data(self.data, variant=self.variant)

    def ball(
        self, victim: "pc_adv.Victim", examples: "pc_adv.Examples", norm: str, size: Size | None
    ) -> "pc_adv.Threat":
        from pc_adv.clouds.fitting import coordinate_ball, radius_for

        return coordinate_ball(norm, radius_for(examples, size and size.amount), examples.shape[1])

    def varied(self, victim: "pc_adv.Victim", examples: "pc_adv.Examples", seed: int) -> "pc_adv.Examples":
        from pc_adv.clouds.fitting import rotated

        return rotated(examples, seed, is_y_up=victim.abilities.is_ours) if self.rotate else examples

    def threat_for(
        self, attack: "pc_adv.Attack | None", threat: "pc_adv.Threat", examples: "pc_adv.Examples"
    ) -> "pc_adv.Threat":
        from pc_adv.clouds.threats.point_count import AddedPoints, DroppedPoints, usual_count

        count, wanted = self.count or usual_count(examples.shape[0]), attack and attack.threats
        if wanted in (DroppedPoints, AddedPoints) and threat.name in ("linf", "l2"):
            return DroppedPoints(count) if wanted is DroppedPoints else AddedPoints(count, threat.epsilon)
        if self.count:
            raise InputError("--count is for evaluate with --attack drop or --attack add.")
        return threat
