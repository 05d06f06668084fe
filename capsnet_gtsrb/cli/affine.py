"""`capsnet-gtsrb affine`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from capsnet_gtsrb.cli.options import DATA_HELP, PAPER_MODELS, Crop, Models, Photo, open_victims, photo_or_drawing
from pc_adv.commands import display, options, runner
from pc_adv.results.formats import write_json
from pc_adv.results.out_folders import OutFolder, experiment_folder
from pc_adv.results.records import RECORDS_FILE
from pc_adv.support.errors import InputError, require_choice
from pc_adv.support.files import new_run_folder, refuse_to_replace

if TYPE_CHECKING:
    import numpy as np

    from pc_adv.data.examples import Examples
    from pc_adv.victims.victim import Victim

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
    require_choice("--fill", fill.lower(), ("edge", "black"))
    if data and options.given(image=image, crop=crop, rotate=rotate, shift=shift, zoom=zoom):
        raise InputError(
            "--data measures curves over fixed amounts. Leave out --image, --crop, --rotate, --shift and --zoom."
        )
    if limit and not data:
        raise InputError("--limit samples a test set. Name one with --data.")
    runner.start_backend()
    from capsnet_gtsrb.experiments.samples import load_for_each
    from capsnet_gtsrb.viewing import image_shape

    victims = open_victims(models or PAPER_MODELS, described)
    if data:
        samples = load_for_each(victims, data, limit, seed)
        _curves(victims, samples, fill.lower(), out or Path("runs", "affine-curves"), overwrite, as_json)
    else:
        images = {name: photo_or_drawing(image, crop, image_shape(victim)) for name, victim in victims.items()}
        amounts = _USUAL_AMOUNTS | options.given(rotation=rotate, shift=shift, zoom=zoom)
        files = OutFolder(out or new_run_folder("affine"), inputs=[image])
        _one_image(victims, images, amounts, fill.lower(), files, overwrite, as_json)


def _one_image(
    victims: dict[str, "Victim"],
    images: dict[str, "np.ndarray"],
    amounts: dict[str, float],
    fill: str,
    files: OutFolder,
    overwrite: bool,
    as_json: bool,
) -> None:
    from capsnet_gtsrb.experiments.affine import classify_views, views_of
    from capsnet_gtsrb.figures.studies import draw_views
    from pc_adv.backend.environment import announce_device

    picture = files.path / "affine.png"
    files.check(picture)
    refuse_to_replace([picture], overwrite)
    views = {name: views_of(image, amounts, fill) for name, image in images.items()}
    announce_device()
    answers = {name: classify_views(victim, views[name]) for name, victim in victims.items()}
    shown = next(iter(views.values()))
    files.claim(picture)
    draw_views(picture, shown, answers)
    if as_json:
        rows = [{"model": name, **answer} for name, own in answers.items() for answer in own]
        display.print_json({"predictions": rows, "picture": str(picture)})
    else:
        columns = [[f"{answer['name']}, {answer['probability']:.1%}" for answer in own] for own in answers.values()]
        display.print_table(["", *answers], zip(map(str.capitalize, shown), *columns, strict=True))
        display.print_line(f"Saved {picture}.")


def _curves(
    victims: dict[str, "Victim"], samples: dict[str, "Examples"], fill: str, out: Path, overwrite: bool, as_json: bool
) -> None:
    from capsnet_gtsrb.experiments.affine import accuracy_curves
    from capsnet_gtsrb.figures.studies import draw_accuracy_curves
    from pc_adv.backend.environment import announce_device

    summary, picture = out / "summary.json", out / "curves.png"
    files = experiment_folder(out, summary.name, picture.name)
    files.check(out / RECORDS_FILE, summary, picture)
    announce_device()
    with files.writing():
        rows = accuracy_curves(victims, samples, fill, out, overwrite)
        write_json(summary, {"rows": rows})
        draw_accuracy_curves(picture, rows)
    if as_json:
        display.print_json({"rows": rows, "picture": str(picture)})
    else:
        table: dict[str, list[str]] = {}
        for row in rows:
            table.setdefault(f"{row['transform'].capitalize()} {row['amount']:g}", []).append(f"{row['accuracy']:.1%}")
        display.print_table(["", *victims], ([title, *cells] for title, cells in table.items()))
        display.print_line(f"Accuracy on {rows[0]['examples']:,} test images. Saved {picture}.")
