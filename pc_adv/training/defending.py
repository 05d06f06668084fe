"""Storing a classifier behind DUP-Net, with a card that says what the defence costs and what it stops."""

from pathlib import Path
from typing import Any

from pc_adv.core import environment
from pc_adv.core.cards import card_figures, identity
from pc_adv.core.examples import Examples
from pc_adv.core.files import write_json
from pc_adv.core.keras_files import save_exactly, source_file
from pc_adv.core.results import Result
from pc_adv.core.terminal import tell
from pc_adv.core.training.folder import RunFolder
from pc_adv.core.victims import Victim
from pc_adv.dupnet import DUPNet
from pc_adv.fitting import coordinate_ball, radius_for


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
    parts = {name: identity(Victim(part)) for name in part_cards if (part := getattr(model, name)) is not None}
    recipe = {"name": "defend", "neighbours": model.neighbours, "alpha": model.alpha, "seed": seed}
    described = {"defence": model.defence().name, **parts, **identity(victim)}
    sources = map(source_file, (model.classifier, model.upsampler))
    files = folder.open({"recipe": recipe, "model": described}, overwrite=overwrite, inputs=sources)
    environment.announce_device()
    tell(f"Classifying {len(test):,} test examples, and attacking {len(attacked):,} with the adaptive PGD-200.")
    figures, result = card_figures(victim, test, attacked, coordinate_ball("inf", radius_for(test, None), 3), seed)
    cards = [card for card in part_cards.values() if card]
    trained_on = (part_cards["classifier"] or {}).get("data", {"name": test.name})
    card = {
        "domain": "clouds",
        "model": described,
        **figures,
        "recipe": recipe,
        "data": {**trained_on, "test": test.describe()},
        "note": " ".join(["Its parts were trained apart.", *(own["note"] for own in cards if "note" in own)]),
        "hardware": environment.hardware(),
        "training_seconds": sum(own["training_seconds"] for own in cards),
        "versions": environment.versions(),
        "terms": " ".join(dict.fromkeys(own["terms"] for own in cards)) or "Those of its parts.",
    }
    with files.writing():
        save_exactly(model, folder.model)
        result.save(folder.path)
        write_json(folder.card, card)
    return card, result
