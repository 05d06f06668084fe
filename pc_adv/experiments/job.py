"""What an experiment is asked for. The fields are the flags of `pc-adv reproduce`, so nothing here loads TensorFlow."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from pc_adv.commands import options
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError

NAMES = "table1 table2 table3 table4 table7 figure3 figure4 figure6 figure6a figure6b figure7 figure12 figure13".split()
NAMES += ["figure14", "figure15", "claims", "lead"]
PARTS = {"figure6": ("figure6a", "figure6b"), "figure15": ("figure14",)}
_BUDGETS = "smoke (a check that it runs), cpu (hours on 2 cores) or paper (its settings)."
_DATA = "modelnet40, modelnet10, shapes (synthetic), or a folder or file as for train. By default the paper's."
_MODEL = "For table1 and table2: your own DUP-Net or GvG to attack."
_POOLING = "Measure only this pooling, which may be a module:Class. Repeatable."
_STORE = "Where experiments keep the trained models that they share."


@dataclass(frozen=True, kw_only=True)
class Job:
    name: Annotated[str, typer.Argument(metavar="NAME", help=f"{', '.join(NAMES)}.")]
    budget: Annotated[str, typer.Option(help=_BUDGETS)] = "cpu"
    data: Annotated[str | None, typer.Option(help=_DATA)] = None
    model: Annotated[str | None, typer.Option(metavar="MODEL", help=_MODEL)] = None
    pooling: Annotated[list[str] | None, typer.Option(help=_POOLING)] = None
    epochs: Annotated[int | None, typer.Option(min=1, help="Of training. By default the budget's.")] = None
    points: Annotated[int | None, typer.Option(min=2, help="Points a cloud. By default the budget's.")] = None
    limit: Annotated[int | None, typer.Option(min=1, help="Clouds to attack. By default the budget's.")] = None
    seed: options.Seed = 0
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default runs/NAME-BUDGET.")] = None
    model_store: Annotated[Path, typer.Option(metavar="DIR", help=_STORE)] = Path("runs", "models")
    estimate: Annotated[bool, typer.Option(show_default=False, help="Only say how long it would take.")] = False
    redraw: Annotated[bool, typer.Option(show_default=False, help="Only draw from the stored records.")] = False
    overwrite: options.Overwrite = False

    @property
    def folder(self) -> Path:
        return self.out or Path("runs", f"{self.name}-{self.budget}")

    def parts(self) -> list["Job"]:
        """A job for each study that the name stands for. Several get a subfolder each."""
        names = PARTS.get(self.name, (self.name,))
        return [replace(self, name=own, out=self.out / own if self.out and names[1:] else self.out) for own in names]

    def open_records(self, settings: dict[str, Any]) -> Records:
        own = {"experiment": self.name, "budget": self.budget, "seed": self.seed}
        return Records(self.folder, own | settings, overwrite=self.overwrite)

    def refuse_training_flags(self) -> None:
        if self.pooling or self.epochs or self.points:
            raise InputError(f"{self.name} trains nothing, so it takes no `pooling`, `epochs` or `points`.")
