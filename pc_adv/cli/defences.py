"""`pc-adv defend`, `pc-adv train-upsampler` and `pc-adv import`."""

from pathlib import Path
from typing import Annotated

import typer

import pc_adv
from pc_adv.cli.options import DATA_HELP, CloudData, FolderUp, Points, TestData, Variant
from pc_adv.cli.sizes import USUAL_BATCH, check_batch
from pc_adv.commands import display, options, runner
from pc_adv.commands.problems import without_training_data
from pc_adv.results.checkpoints import read_card
from pc_adv.support.errors import require_choice
from pc_adv.support.files import read_names


def train_upsampler(
    data: Annotated[str, typer.Option(help=DATA_HELP)],
    ratio: Annotated[int, typer.Option(min=1, max=64, help="Output points for each input point.")] = 2,
    points: Annotated[int, typer.Option(min=2, help="Points a cloud: ratio times as many as it will be given.")] = 2048,
    patch_points: Annotated[int | None, typer.Option(min=8, help="Points a patch. By default an eighth.")] = None,
    epochs: Annotated[int, typer.Option(min=1, help="Each takes one new patch from each cloud.")] = 10,
    batch_size: Annotated[int, typer.Option(min=1, help="Patches a step.")] = 8,
    learning_rate: Annotated[float, typer.Option(help="Its highest value.")] = 1e-3,
    seed: options.Seed = 0,
    limit: options.Limit = None,
    up: FolderUp = None,
    variant: Variant = None,
    out: options.RunFolder = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Train PU-Net, DUP-Net's upsampler, on patches of clouds.

    If it is stopped, the same command resumes it from its last epoch.
    """
    check_batch(batch_size, patch_points or points // 8 or 1, "--batch-size, --points or --patch-points")
    check_batch(USUAL_BATCH, points)
    runner.start_backend()
    from pc_adv.clouds.training.upsampler import UpsamplerRecipe, train_upsampler

    splits = pc_adv.load_splits(data, points=points, up=up and up.lower(), variant=variant)
    training, test = (examples.cropped(slice(None), slice(3)) for examples in splits)
    patches = {"ratio": ratio, "patch_points": patch_points or max(8 * ratio, training.shape[0] // 8)}
    recipe = UpsamplerRecipe(epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, seed=seed, **patches)
    folder, card = train_upsampler(training, test.sample(limit, seed), recipe, out, overwrite)
    in_words = (
        f"Chamfer distance to {card['chamfer_examples']:,} whole test clouds: {card['chamfer_distance']:.2e} "
        f"after upsampling, {card['chamfer_distance_of_input']:.2e} before. Stored in {folder}."
    )
    display.print_either(as_json, card | {"run": str(folder)}, in_words)


def defend(
    *,
    model: options.KerasModel,
    data: TestData,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the defended model and its card.")],
    upsampler: Annotated[str, typer.Option(metavar="MODEL", help="A PU-Net, or none.")] = "punet",
    neighbours: Annotated[int, typer.Option(min=0, help="Outlier removal's k. 0 switches it off.")] = 2,
    alpha: Annotated[float, typer.Option(min=0, help="Outlier removal's threshold, in standard deviations.")] = 1.1,
    limit: options.Limit = None,
    attack_limit: options.AttackLimit = 100,
    points: Points = None,
    up: FolderUp = None,
    variant: Variant = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    described: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Put DUP-Net in front of a classifier, and measure it against an attacker who knows that."""
    check_batch(USUAL_BATCH, points)
    runner.start_backend()
    from pc_adv.clouds.training.defending import store_defended
    from pc_adv.dupnet import DUPNet
    from pc_adv.training.cards import summary_of

    bare = described.open(model)
    restorer = None if upsampler.lower() == "none" else pc_adv.load_model(upsampler)
    defended = DUPNet(bare, restorer, neighbours=neighbours, alpha=alpha)
    defended.get_config()  # Refuses now what could not be saved later.
    test = CloudData(data=data, points=points, up=up, variant=variant).load(pc_adv.Victim(defended), described)[1]
    test = without_training_data(model, test).sample(limit, seed)
    cards = {"classifier": read_card(model), "upsampler": None if restorer is None else read_card(upsampler)}
    stored = store_defended(defended, cards, test, test.sample(attack_limit, seed), seed, out, overwrite)
    display.print_run(out, summary_of(*stored), as_json)


def import_(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="pointnet or punet.")],
    checkpoint: Annotated[
        Path, typer.Argument(help="A TensorFlow 1 checkpoint's prefix, .index file or folder, or IF-Defense's .npz.")
    ],
    out: options.KerasFile,
    ratio: Annotated[int, typer.Option(min=1, max=64, help="For punet: how many of its branches to take.")] = 2,
    classes: Annotated[Path | None, typer.Option(metavar="FILE", help="For pointnet: its classes, one a line.")] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Convert the weights of the official PointNet or PU-Net."""
    require_choice("KIND", kind.lower(), ("pointnet", "punet"))
    options.check_keras_file(out, overwrite)
    runner.start_backend(tensorflow_only=checkpoint.suffix.lower() != ".npz")
    from pc_adv.backend.keras_files import save_exactly
    from pc_adv.dupnet import import_punet
    from pc_adv.pointnet import import_pointnet

    if kind.lower() == "punet":
        model = import_punet(checkpoint, ratio)
    else:
        model = import_pointnet(checkpoint, read_names(classes) if classes else None)
    save_exactly(model, out)
    display.print_either(as_json, {"path": str(out), "model": kind.lower()}, f"Wrote {out}, a {type(model).__name__}.")
