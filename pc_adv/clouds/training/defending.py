"""Storing a classifier behind DUP-Net, with a card that says what the defence costs and what it stops."""

from pathlib import Path
from typing import Any

from pc_adv.backend import environment
from pc_adv.backend.keras_files import save_exactly, source_file
from pc_adv.clouds.fitting import coordinate_ball, radius_for
from pc_adv.data.examples import Examples
from pc_adv.dupnet import DUPNet
from pc_adv.results.result import Result
from pc_adv.support.terminal import log
from pc_adv.training.cards import first_measurements, identity, write_card
from pc_adv.training.folder import RunFolder
from pc_adv.victims.victim import Victim


def store_defended(
    model: DUPNet,
    part_cards: dict[str, dict[str, Any] | None],
    test: Examples,
    attacked: Examples,
    seed: int,
    out: Path,
    overwrite: bool,
) -> tuple[dict[str, Any], Result]:
    """Write a folder that commands take as a MODEL. Returns its card and the adaptive attack's result.

    `part_cards` has those of the "classifier" and the "upsampler", or None for a part without one.
    """
    victim, folder = Victim(model), RunFolder(out)
    parts = {name: identity(part) for name in part_cards if (part := getattr(model, name)) is not None}
    recipe = {"name": "defend", "neighbours": model.neighbours, "alpha": model.alpha, "seed": seed}
    described = {"defence": model.defence().name, **parts, **identity(model)}
    sources = map(source_file, (model.classifier, model.upsampler))
    files = folder.open({"recipe": recipe, "model": described}, overwrite=overwrite, inputs=sources)
    environment.announce_device()
    log.info(f"Classifying {len(test):,} test examples, and attacking {len(attacked):,} with the adaptive PGD-200.")
    threat = coordinate_ball("inf", radius_for(test, None), 3)
    measurements, result = first_measurements(victim, test, attacked, threat, seed)
    cards = [card for card in part_cards.values() if card]
    trained_on = (part_cards["classifier"] or {}).get("data", {"name": test.name})
    facts: dict[str, Any] = {"model": described, "recipe": recipe, "data": {**trained_on, "test": test.describe()}}
    facts["note"] = " ".join(["Its parts were trained apart.", *(own["note"] for own in cards if "note" in own)])
    facts["training_seconds"] = sum(own["training_seconds"] for own in cards)
    facts["terms"] = " ".join(dict.fromkeys(own["terms"] for own in cards)) or "Those of its parts."
    with files.writing():
        save_exactly(model, folder.model)
        result.save(folder.path)
        return write_card(folder.path, "clouds", model, measurements, **facts), result
