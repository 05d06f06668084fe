"""`capsnet-gtsrb attack`."""

import re
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from capsnet_gtsrb.cli.options import Crop, Models, PerChannel, Photo, Window, photo_or_drawing
from pc_adv.commands import display, options, runner
from pc_adv.results.formats import write_json
from pc_adv.results.out_folders import OutFolder, own_json
from pc_adv.support.files import numbered_names, refuse_to_replace
from pc_adv.support.resources import require_memory
from pc_adv.support.terminal import log

REPORT_FILE, FIGURE_FILE, COMPARISON_FILE = "attack.json", "attack.png", "comparison.png"


@dataclass(frozen=True, kw_only=True)
class SearchFlags:
    """The settings of `CapsAttack`, by their names."""

    d_max: Annotated[float, typer.Option(help="The largest distance D that counts as imperceptible.")] = 520
    until_d_max: Annotated[
        bool, typer.Option("--until-d-max", help="After a success, go on widening the GAP until D reaches --d-max.")
    ] = False
    max_iterations: Annotated[int, typer.Option(min=1, help="Give up after this many.")] = 50
    candidates: Annotated[int, typer.Option(min=1, help="P: values probed in each channel.")] = 100
    changes: Annotated[int, typer.Option(min=1, help="V: values changed in an iteration.")] = 20
    per_channel: PerChannel = False
    window: Window = None
    delta: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="A change's size. By default a tenth of the highest value.")
    ] = None


def attack(
    *,
    image: Photo = None,
    crop: Crop = None,
    models: Models = None,
    target: Annotated[str, typer.Option(help="second or fifth most probable, or a class's number or name.")] = "second",
    search: SearchFlags,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default a new folder under runs.")] = None,
    overwrite: options.Overwrite = False,
    described: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Make a model see another sign, knowing only its probabilities (CapsAttack). By default, capsnet.

    An attack that fails is reported as such, with exit status 0. If it is stopped, the same command resumes it.
    """
    require_memory(2 * (search.window or 0) ** 2, f"A window of {search.window} pixels a side", "--window")
    chosen: dict[str, Any] = asdict(search) | {"delta": options.parse_amount("--delta", search.delta)}
    photo_or_drawing(image, crop, (1, 1, 3))  # A bad file should not wait for the models.
    runner.start_backend()
    from capsnet_gtsrb.attacks import verdict
    from capsnet_gtsrb.attacks.capsattack import CapsAttack, choose_target
    from capsnet_gtsrb.attacks.progress import PROGRESS_FILE, run_resumably
    from capsnet_gtsrb.figures.attack import draw_attack, draw_comparison
    from capsnet_gtsrb.viewing import image_shape, probabilities_of
    from pc_adv.backend.environment import announce_device

    settings = CapsAttack(**chosen)
    victims = described.open_each(models or ["capsnet"])
    images = {name: photo_or_drawing(image, crop, image_shape(victim)) for name, victim in victims.items()}
    for name, victim in victims.items():  # One model's objection should not come after another's whole attack.
        choose_target(target, probabilities_of(victim, images[name][None])[0], victim.spec.class_names)
    restarts = overwrite or (False if out else None)  # In a folder that we choose, another attack has been given up.
    usual = numbered_names(Path("runs", "attack"))
    out = out or next(path for path in usual if not path.exists() or any(path.rglob(PROGRESS_FILE)))
    folders = _folders(out, list(victims))
    written = (verdict.ORIGINAL_FILE, verdict.ADVERSARIAL_FILE, REPORT_FILE, FIGURE_FILE)
    shared = _checked_folders(out, list(folders.values()), PROGRESS_FILE, written, image)
    finished = [folder for folder in folders.values() if not (folder / PROGRESS_FILE).exists()]
    refuse_to_replace((folder / file for folder in finished for file in written), overwrite)
    refuse_to_replace([out / COMPARISON_FILE] if finished else [], overwrite)
    out.mkdir(parents=True, exist_ok=True)
    announce_device()
    if image is None:
        log.info("No --image was given, so this attacks a synthetic sign.")

    traces, reports = {}, []
    with ExitStack() as stack:
        for files in shared.values():
            stack.enter_context(files.writing())
        for name, victim in victims.items():
            traces[name] = run_resumably(settings, name, victim, images[name], target, folders[name], restarts)
        for name, victim in victims.items():  # Only now, so that no model's files stand in the way of resuming another.
            report = {"model": name, **verdict.save_and_judge(folders[name], victim, settings, traces[name])}
            write_json(folders[name] / REPORT_FILE, report)
            draw_attack(folders[name] / FIGURE_FILE, traces[name], report, victim.spec.class_names)
            reports.append(report | {"folder": str(folders[name])})
        if len(traces) > 1:
            draw_comparison(out / COMPARISON_FILE, traces, search.d_max)
    for folder in folders.values():
        shared[folder].remove(folder / PROGRESS_FILE)

    if as_json:
        display.print_json(reports[0] | ({"attacks": reports} if len(reports) > 1 else {}))
        return
    columns = [_column(report) for report in reports]
    display.print_table(["", *victims], ([row, *(column[row] for column in columns)] for row in columns[0]))
    if any(victim.spec.outputs == "lengths" for victim in victims.values()):
        display.print_line(display.LENGTHS_NOTE)
    if not all(report["success"] for report in reports):
        display.print_line("A failure does not show robustness. Try --window 3, or more --max-iterations.")
    comparison = f", and {out / COMPARISON_FILE}" if len(reports) > 1 else ""
    where = " and ".join(map(str, folders.values()))
    display.print_line(f"Saved {written[0]}, {written[1]} and {FIGURE_FILE} in {where}{comparison}.")


def _folders(out: Path, models: list[str]) -> dict[str, Path]:
    """`out` for a single model, and for several a subfolder each."""
    if len(models) == 1:
        return {models[0]: out}
    folders: dict[str, Path] = {}
    for model in models:
        stem = re.sub(r"[^\w-]+", "-", model.removesuffix(".keras")).strip("-")[-60:] or "model"
        folders[model] = next(path for path in numbered_names(out / stem.lower()) if path not in folders.values())
    return folders


def _checked_folders(
    out: Path, folders: list[Path], progress: str, written: tuple[str, ...], image: Path | None
) -> dict[Path, OutFolder]:
    """Each folder that the command writes to, once it is clear that nothing of the user's is in the way."""
    shared = {}
    for folder in folders:
        implied = [*own_json(folder, progress), *own_json(folder, REPORT_FILE, *written)]
        shared[folder] = OutFolder(folder, implied=implied, inputs=[image])
        shared[folder].check(*(folder / file for file in (progress, *written)))
    if len(folders) > 1:
        was_compared = len(list(out.glob(f"*/{REPORT_FILE}"))) > 1
        shared[out] = OutFolder(out, implied=[COMPARISON_FILE] if was_compared else [], inputs=[image])
        shared[out].check(out / COMPARISON_FILE)
    return shared


def _column(report: dict[str, Any]) -> dict[str, str]:
    first, d_max = report["first_success"], report["settings"]["attack"]["d_max"]
    before = report["original_label"]
    misses = "the label is unchanged" if report["final_label"] == before else "fooled, but not as aimed"
    column = {
        "Before": f"{report['original_name']}, {report['original_probability']:.1%}",
        "Target": report["target_name"],
        "After": f"{report['final_name']}, {report['final_probability']:.1%}",
        "Attack": "succeeded" if report["success"] else f"failed: {misses}",
        "First success": f"iteration {first['iteration']}, D {first['distance']:.1f}" if first else "none",
        "Iterations": str(report["iterations"]),
        "Queries": f"{report['queries']:,}",
        "D": f"{report['distance']:.1f}, {'within' if report['within_d_max'] else 'above'} D_MAX {d_max:g}",
        "L0": f"{report['l0']} values",
        "L2": f"{report['l2']:.3f}",
        "L-infinity": f"{report['linf']:.3f} ({round(255 * report['linf'])}/255)",
    }
    for row in report["survival"]:
        answer = "target" if row["survives"] else "original class" if row["label"] == before else "another class"
        caveat = "" if row["original_label"] == before else " (the clean image's changes too)"
        column[f"Label after {row['transform']}"] = answer + caveat
    return column
