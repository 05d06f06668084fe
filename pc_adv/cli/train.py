"""What `pc-adv train` takes and does for clouds."""

import json
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import pc_adv
from pc_adv.cli.options import DATA_HELP, FolderUp, Sampling, Variant
from pc_adv.cli.sizes import USUAL_BATCH, check_batch, check_widths
from pc_adv.commands import options
from pc_adv.commands.training import FROM_RECIPE, Request, TrainingFlags
from pc_adv.support.errors import InputError

_BACKBONES = "pointnet (the default), deepsets or dss, with any pooling; or boxes, pointnet-tnet, pointnet2 or gvg."
_POOLINGS = "deepsym (the default), max, sum, median, att, att-gate, pma, fspool, softpool, box or module:Class."


@dataclass(frozen=True, kw_only=True)
class CloudTraining(TrainingFlags):
    data: Annotated[str | None, typer.Option(help=DATA_HELP + " Without it, a demo runs on synthetic shapes.")] = None
    backbone: Annotated[str | None, typer.Option(help=_BACKBONES)] = None
    pooling: Annotated[str | None, typer.Option(help=_POOLINGS)] = None
    pooling_options: Annotated[
        str | None, typer.Option(metavar="JSON", help="""The pooling's arguments, such as '{"widths": [128, 16]}'.""")
    ] = None
    widths: Annotated[str | None, typer.Option(metavar="N,N", help="The point layers', for the backbone's own.")] = None
    head_widths: Annotated[str | None, typer.Option(metavar="N,N", help="The same for the head.")] = None
    points: Annotated[int | None, typer.Option(min=2, help="By default 1024 a cloud; all, for a lone file.")] = None
    rotate: Annotated[bool | None, typer.Option("--rotate/--no-rotate", help="Random headings." + FROM_RECIPE)] = None
    sampling: Sampling = None
    up: FolderUp = None
    variant: Variant = None
    attack_limit: options.AttackLimit = None

    @property
    def sizes(self) -> dict[str, list[int]]:
        typed = options.given(widths=self.widths, head_widths=self.head_widths)
        return {name: _parse_widths(name, text) for name, text in typed.items()}

    def check(self, batch_size: int | None, has_start: bool) -> dict[str, Any]:
        _parse_options(self.pooling_options)
        check_batch(min(batch_size or USUAL_BATCH, USUAL_BATCH), self.points)
        check_widths([width for own in self.sizes.values() for width in own])
        if has_start and self.data is None:
            raise InputError("--from needs --data to train on.")
        return {name: getattr(self, name) for name in ("backbone", "pooling", "pooling_options")} | self.sizes

    def recipes(self) -> Collection[str]:
        from pc_adv.clouds.training.recipes import RECIPES

        return RECIPES

    def prepare(self, request: Request) -> dict[str, Any] | None:
        from pc_adv import backend
        from pc_adv.backbones.inputs import cloud_shape
        from pc_adv.cli import demo
        from pc_adv.clouds.fitting import splits_for
        from pc_adv.clouds.training.architecture import build_classifier, choose_architecture
        from pc_adv.clouds.training.recipes import ARCHITECTURES

        stored, model, is_demo = request.stored, request.start, self.data is None
        devices = nullcontext() if is_demo else backend.distribution_scope()
        if is_demo and stored:
            raise InputError(f"Repeating {request.recipe} needs its --data too. A run stores a hash, not a path.")
        changes = request.changes | options.given(epsilon=request.size and request.size.amount, rotate=self.rotate)
        recipe = pc_adv.get_recipe(request.recipe, **(demo.RECIPE_CHANGES if is_demo else {}) | changes)
        points, columns = demo.POINTS if is_demo else stored["data"]["shape"][0] if "data" in stored else None, 3
        if model:
            fixed_points, columns = cloud_shape(model)
            points = fixed_points or points or (None if Path(str(self.data)).is_file() else model.spec.points)
        else:
            usual = demo.ARCHITECTURE if is_demo else stored.get("model", ARCHITECTURES.get(request.recipe, {}))
            chosen = _parse_options(self.pooling_options)
            architecture = choose_architecture(usual, self.backbone, self.pooling, chosen, **self.sizes)
            build_classifier(architecture, classes=2, points=2, seed=0)  # A wrong name should not wait for a download.
        reading: dict[str, Any] = {"up": self.up and self.up.lower(), "variant": self.variant, "columns": columns}
        reading["points"] = self.points or points

        def load(sampling: str) -> list[pc_adv.Examples]:
            splits = pc_adv.load_splits(self.data or "shapes", sampling=sampling, **reading)
            return [examples.cropped(slice(None), slice(columns)) for examples in splits]

        sampling = self.sampling and self.sampling.lower()
        if model and (sampling or not model.abilities.is_ours):
            model, training, test = splits_for(model, load, sampling)
        elif sampling:
            raise InputError("--sampling is for the model of --from. Leave it out.")
        else:
            training, test = load("first")
        if self.points and training.shape[0] < self.points:
            raise InputError(f"{self.data} has only {training.shape[0]} points a cloud. Lower --points.")
        recipe = recipe if request.size or stored else recipe.sized_for(training)
        if is_demo:
            demo.run_demo(architecture, training, test, recipe, as_json=request.as_json, **request.run)
            return None
        with devices:
            model = model or build_classifier(architecture, training.classes, training.shape[0], recipe.seed)
        return {"model": model, "training": training, "test": test, "recipe": recipe, "attack_limit": self.attack_limit}


def _parse_widths(name: str, text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and int(word) for word in words):
        raise InputError(f"--{name.replace('_', '-')} takes whole numbers above 0, such as 64,128, not {text!r}.")
    return [int(word) for word in words]


def _parse_options(text: str | None) -> dict[str, Any]:
    try:
        parsed = json.loads(text or "{}")
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict):
        raise InputError(f"""--pooling-options must be a JSON object, such as '{{"remap": true}}', not {text}.""")
    return parsed
