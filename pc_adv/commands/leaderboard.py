"""The `leaderboard` commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pc_adv.commands import display, options, runner
from pc_adv.commands.audits import ATTACKS_HELP, stem_of
from pc_adv.commands.problems import DataFlags, Problem
from pc_adv.commands.program import Program, Subcommands
from pc_adv.results.out_folders import OutFolder
from pc_adv.support.errors import InputError
from pc_adv.support.files import staged
from pc_adv.support.terminal import quiet

if TYPE_CHECKING:
    from pc_adv.auditing.leaderboard.measuring import Entrant
    from pc_adv.auditing.leaderboard.records import Record
    from pc_adv.auditing.leaderboard.standings import Standing

_OWN = Path("runs", "leaderboard")
Paths = Annotated[
    list[Path] | None,
    typer.Argument(metavar="RECORDS...", help=f"Files or folders, beside the shipped records. By default {_OWN}."),
]


@dataclass(frozen=True, kw_only=True)
class Description:
    name: Annotated[str | None, typer.Option(help="The row's. By default that of MODEL's file or folder.")] = None
    about: Annotated[str | None, typer.Option(metavar="TEXT", help="What the model is, in a few words.")] = None
    credit: Annotated[str | None, typer.Option(metavar="TEXT", help="Who made it, and under which terms.")] = None
    reported_clean: Annotated[float | None, typer.Option(metavar="FRACTION", help="A published accuracy.")] = None
    reported_robust: Annotated[float | None, typer.Option(metavar="FRACTION", help="One under attack.")] = None
    reported_by: Annotated[str | None, typer.Option(metavar="TEXT", help="Their source, and its attack.")] = None

    def __post_init__(self) -> None:
        if self.name is not None and not any(map(str.isalnum, self.name)):
            raise InputError("--name needs a letter or a digit.")
        if bool(self._shares) != bool(self.reported_by):
            raise InputError("--reported-by goes with --reported-clean or --reported-robust. Give both, or neither.")
        if not all(0 <= share <= 1 for share in self._shares.values()):
            raise InputError("A reported accuracy is a fraction from 0 to 1, such as 0.4 for 40%.")

    @property
    def _shares(self) -> dict[str, float]:
        return options.given(clean_accuracy=self.reported_clean, robust_accuracy=self.reported_robust)

    def write_into(self, record: "Record") -> None:
        from pc_adv.auditing.leaderboard.records import Reported

        vars(record).update(options.given(about=self.about, credit=self.credit))
        if self.reported_by:
            record.reported = Reported(source=self.reported_by, **self._shares)


def add(
    *,
    program: Program,
    model: options.Model,
    test_data: DataFlags,
    description: Description,
    attack: Annotated[
        list[str] | None, typer.Option(help="Try this one too, on the examples that hold. " + ATTACKS_HELP)
    ] = None,
    result: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Count this finished audit or evaluation of the model with --limit 500."),
    ] = None,
    defence: options.Defence = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder of records.")] = _OWN,
    work: Annotated[Path, typer.Option(metavar="DIR", help="For the reports.")] = Path("runs", "leaderboard-work"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Measure anew. Further attacks stay.")] = False,
    described: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Measure a model as all others on its board were, and write its record.

    If it is stopped, the same command resumes it. A model that has a record meets only the attacks that are new.
    """
    runner.start_backend()
    from pc_adv.auditing.leaderboard import standings
    from pc_adv.auditing.leaderboard.measuring import Entrant, sample_of
    from pc_adv.auditing.leaderboard.records import BOARDS, slug

    attacks, known = list(map(program.domain.attack, attack or ())), _records([out], may_be_empty=True)
    threat_flags = options.ThreatFlags(program=program)
    problem = Problem(test_data=test_data, threat_flags=threat_flags, defence=defence, described=described)
    ((victim, test, (ball,)),) = problem.load([model]).values()
    if test.name not in BOARDS:
        raise InputError(f"There is no board for {test.name}. The boards are {'; '.join(BOARDS)}. Use compare.")
    with quiet():  # What there is to say of the data has been said.
        sample = sample_of(test_data.as_stored())
    name = description.name or stem_of(model)
    work = work / slug(test.name) / slug(name)
    entrant = Entrant.of(program.domain, victim, test, ball, sample, name, work=work, overwrite=overwrite)
    _go_on(entrant, known, out)
    description.write_into(record := entrant.record)
    for folder in result or ():
        entrant.take(folder)
    path = record.save(out)
    entrant.complete(out, attacks)
    ranked = standings.standings(_records([out]).values())
    if as_json:
        display.print_json({"name": name, "board": record.board, **standings.figures_of(record), "record": str(path)})
        return
    _print(next(own for own in ranked if record.key in (row.key for row in own.ranked)))
    display.print_line(f"The record is {path}. {program.name} leaderboard build makes the page.")


def check(paths: Paths = None, as_json: options.Json = False) -> None:
    """Work out each record's figures from its outcomes, and see that it keeps its board's rules."""
    runner.start_backend()
    from pc_adv.auditing.leaderboard.standings import standings

    records = _records(paths or [_OWN], may_be_empty=not paths)
    boards = [own.summary() for own in standings(records.values())]
    lacking = [f"{file} lacks: {'; '.join(own.missing())}." for file, own in records.items() if own.missing()]
    if lacking:
        raise InputError(f"{' '.join(lacking)} Run leaderboard add on it again.")
    display.print_either(as_json, {"records": len(records), "boards": boards}, f"All {len(records)} records are sound.")


def build(
    paths: Paths = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For index.html.")] = _OWN,
    as_json: options.Json = False,
) -> None:
    """Rank the records, and write a page with sortable tables and plots."""
    runner.start_backend()
    from pc_adv.auditing.leaderboard.page import PAGE_FILE, page_of
    from pc_adv.auditing.leaderboard.standings import standings

    ranked = standings(_records(paths or [_OWN], may_be_empty=not paths).values())
    with OutFolder(out).writing(), staged(page := out / PAGE_FILE) as temporary:
        temporary.write_text(page_of(ranked), encoding="utf-8")
    if as_json:
        display.print_json({"boards": [own.summary() for own in ranked], "page": str(page)})
        return
    for standing in ranked:
        _print(standing)
    display.print_line(f"Page: {page}")


def _records(paths: list[Path], *, may_be_empty: bool = False) -> dict[Path, "Record"]:
    """The shipped ones, and then those."""
    from pc_adv.auditing.leaderboard.standings import files_in, read_records, shipped_folder

    return read_records([*files_in(shipped_folder()), *(own for own in paths if not may_be_empty or files_in(own))])


def _go_on(entrant: "Entrant", known: dict[Path, "Record"], out: Path) -> None:
    """From the model's record in `out`, or else from its shipped one. Another model's name is refused."""
    new = entrant.record
    own = new.path_in(out).resolve()
    for file, stored in reversed(known.items()):
        if not ((is_own := file.resolve() == own) or stored.key == new.key):
            continue
        if not (difference := entrant.difference_from(stored)):
            entrant.go_on_from(stored)
            return
        if not (is_own and entrant.overwrite):
            cure = "Give another --name" + (", or pass --overwrite to replace it." if is_own else ".")
            raise InputError(f"{file} is the record of another model or sample: {difference}. {cure}")


def _print(standing: "Standing") -> None:
    from pc_adv.auditing.leaderboard.tables import main_grid

    grid = main_grid(standing)
    display.print_line(standing.title)
    display.print_table(grid.header, grid.texts("Best known"))
    for note in (*grid.notes, ""):
        display.print_line(note)


LEADERBOARD = Subcommands("leaderboard", "Rank models that were measured alike.", [add, check, build])
