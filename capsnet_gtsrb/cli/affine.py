"""`capsnet-gtsrb affine`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from capsnet_gtsrb.cli.options import DATA_HELP, PAPER_MODELS, Crop, Models, Photo, photo_or_drawing
from pc_adv.commands import display, options, runner
from pc_adv.results.formats import write_json
from pc_adv.results.out_folders import OutFolder, experiment_folder
from pc_adv.results.records import RECORDS_FILE
from pc_adv.support.errors import InputError, require_choice
from pc_adv.support.files import new_run_folder, refuse_to_replace

_USUAL_AMOUNTS = {"rotation": 30.0, "shift": 4.0, "zoom": 1.5}


def affine(
    *,
    image: Photo = None,
    crop: Crop = None,
    rotate: Annotated[float | None, typer.Option(help="Degrees anticlockwise; 30 by default.")] = None,
    shift: Annotated[float | None, typer.Option(help="Pixels right and down; 4 by default.")] = None,
    zoom: Annotated[float | None, typer.Option(help="Above 1 enlarges; 1.5 by default.")] = None,
    data: Annotated[str | None, typer.Option(help="Measure accuracy curves on this test set: " + DATA_HELP)] = None,
    limit: options.Limit = None,
    seed: options.Seed = 0,
    models: Models = None,
    fill: Annotated[str, typer.Option(help="What comes into view from outside: edge or black.")] = "edge",
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default a folder under runs.")] = None,
    overwrite: options.Overwrite = False,
    described: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Rotate, shift and zoom one image, or with --data a whole test set. By default, for all three shipped models.

    If the curves are stopped, the same command resumes them.
    """
    require_choice("--fill", fill := fill.lower(), ("edge", "black"))
    if data and options.given(image=image, crop=crop, rotate=rotate, shift=shift, zoom=zoom):
        raise InputError("--data measures fixed amounts. Leave out --image, --crop, --rotate, --shift and --zoom.")
    if limit and not data:
        raise InputError("--limit samples a test set. Name one with --data.")
    runner.start_backend()
    from capsnet_gtsrb.experiments.affine import accuracy_curves, classify_views, views_of
    from capsnet_gtsrb.experiments.samples import Trial, load_for_each
    from capsnet_gtsrb.figures.studies import draw_accuracy_curves, draw_views
    from capsnet_gtsrb.viewing import image_shape
    from pc_adv.backend.environment import announce_device

    victims = described.open_each(models or PAPER_MODELS)
    if data:
        out = out or Path("runs", "affine-curves")
        trial = Trial(victims, load_for_each(victims, data, limit, seed), out, overwrite)
        summary, picture = out / "summary.json", out / "curves.png"
        files = experiment_folder(out, summary.name, picture.name)
        files.check(out / RECORDS_FILE, summary, picture)
        announce_device()
        with files.writing():
            write_json(summary, {"rows": (rows := accuracy_curves(trial, fill))})
            draw_accuracy_curves(picture, rows)
        _print_curves(list(victims), rows, picture, as_json)
        return

    images = {name: photo_or_drawing(image, crop, image_shape(victim)) for name, victim in victims.items()}
    files = OutFolder(out or new_run_folder("affine"), inputs=[image])
    files.check(picture := files.path / "affine.png")
    refuse_to_replace([picture], overwrite)
    amounts = _USUAL_AMOUNTS | options.given(rotation=rotate, shift=shift, zoom=zoom)
    views = {name: views_of(own, amounts, fill) for name, own in images.items()}
    announce_device()
    answers = {name: classify_views(victim, views[name]) for name, victim in victims.items()}
    files.claim(picture)
    draw_views(picture, next(iter(views.values())), answers)
    _print_answers(answers, picture, as_json)


def _print_answers(answers: dict[str, list[dict[str, Any]]], picture: Path, as_json: bool) -> None:
    if as_json:
        rows = [{"model": name, **answer} for name, own in answers.items() for answer in own]
        display.print_json({"predictions": rows, "picture": str(picture)})
        return
    titles = [answer["transform"].capitalize() for answer in next(iter(answers.values()))]
    columns = [[f"{answer['name']}, {answer['probability']:.1%}" for answer in own] for own in answers.values()]
    display.print_table(["", *answers], zip(titles, *columns, strict=True))
    display.print_line(f"Saved {picture}.")


def _print_curves(models: list[str], rows: list[dict[str, Any]], picture: Path, as_json: bool) -> None:
    if as_json:
        display.print_json({"rows": rows, "picture": str(picture)})
        return
    table: dict[str, list[str]] = {}
    for row in rows:
        table.setdefault(f"{row['transform'].capitalize()} {row['amount']:g}", []).append(f"{row['accuracy']:.1%}")
    display.print_table(["", *models], ([title, *cells] for title, cells in table.items()))
    display.print_line(f"Accuracy on {rows[0]['examples']:,} test images. Saved {picture}.")
