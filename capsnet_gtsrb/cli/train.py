"""What `capsnet-gtsrb train` takes and does for signs."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

import typer

import capsnet_gtsrb
from capsnet_gtsrb.cli.options import DATA_HELP
from pc_adv.commands.options import Size, given
from pc_adv.commands.training import Request, TrainingFlags
from pc_adv.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class SignTraining(TrainingFlags):
    data: Annotated[str, typer.Option(help=DATA_HELP)] = "gtsrb"
    model: Annotated[str | None, typer.Option(help="capsnet (the default), lenet, vgg, contrast or compact.")] = None
    routing: Annotated[
        int | None,
        typer.Option(min=1, max=100, help="The CapsuleNet's iterations: 3 by default; 1 is Kumar's released network."),
    ] = None

    def check(self, batch_size: int | None, has_start: bool) -> dict[str, Any]:
        return {"model": self.model, "routing": self.routing}

    def recipes(self) -> Collection[str]:
        from capsnet_gtsrb.training.recipes import OWN_MODELS, RECIPES

        return {**RECIPES["capsnet"], **OWN_MODELS}

    def prepare(self, request: Request) -> dict[str, Any]:
        from capsnet_gtsrb.training.recipes import OWN_MODELS, usual_ball
        from capsnet_gtsrb.training.run import build_model, kind_of
        from capsnet_gtsrb.viewing import bounded, image_shape
        from pc_adv import backend
        from pc_adv.evaluation.readings import settled_splits

        devices, size, stored = backend.distribution_scope(), request.size, request.stored.get("model", {})
        changes = request.changes | given(epsilon=size and size.amount)
        if "threat" in changes and not (changes["threat"] or size or request.stored or request.recipe in OWN_MODELS):
            size = Size(8 / 255, True)  # A ball was named, and these recipes would otherwise train plainly.
            changes["epsilon"] = size.amount
        if request.start:
            victim, is_plain = bounded(request.start), str(changes.get("objective")).lower() == "plain"
            if request.recipe in OWN_MODELS and not (size or is_plain):  # Their radii are shares of the pixel range.
                size = Size(capsnet_gtsrb.get_recipe("vgg", request.recipe).epsilon, True)
            if size or (request.recipe == "tune" and not is_plain):
                epsilon = size.in_units_of(victim.spec.bounds or (0, 1)) if size else None
                changes["epsilon"] = usual_ball(victim, epsilon=epsilon).epsilon
            recipe = capsnet_gtsrb.get_recipe(kind_of(victim.model) or "vgg", request.recipe, **changes)
            training, test = capsnet_gtsrb.load_splits(self.data, shape=image_shape(victim), bounds=victim.spec.bounds)
            training, test = (training, test) if kind_of(victim.model) else settled_splits(victim, [(training, test)])
        else:
            kind = (self.model or stored.get("kind") or OWN_MODELS.get(request.recipe, "capsnet")).lower()
            recipe = capsnet_gtsrb.get_recipe(kind, request.recipe, **changes)
            if self.routing and kind != "capsnet":
                raise InputError(f"--routing is for the CapsuleNet, and {kind} has no capsules.")
            shaping = (stored.get("options", {}) if stored.get("kind") == kind else {}) | given(routing=self.routing)
            training, test = capsnet_gtsrb.load_splits(self.data)
            with devices:
                victim = bounded(build_model(kind, training.classes, recipe, **shaping))
        return {"model": victim, "training": training, "test": test, "recipe": recipe}
