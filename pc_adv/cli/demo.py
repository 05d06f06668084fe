"""What `pc-adv train` does without data: a small model, trained plainly and adversarially, side by side."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.attacks.pgd import PGD
from pc_adv.attacks.running import run_attack
from pc_adv.clouds.pictures import PICTURE_FILE, Row, attack_figure
from pc_adv.clouds.training.architecture import build_classifier
from pc_adv.clouds.training.recipes import CloudRecipe, get_recipe
from pc_adv.clouds.training.run import threat_for_testing, train
from pc_adv.commands import display
from pc_adv.data.examples import Examples
from pc_adv.results.formats import read_json
from pc_adv.results.out_folders import OutFolder
from pc_adv.results.pictures import attack_title, one_of_each_class, save_figure
from pc_adv.support.files import new_run_folder
from pc_adv.support.terminal import log
from pc_adv.training.folder import RunFolder
from pc_adv.victims.victim import Victim

POINTS = 256
ARCHITECTURE = {"pooling": "deepsym", "pooling_options": {"widths": [32, 8]}, "widths": [32, 64], "head_widths": [64]}
RECIPE_CHANGES = {"epochs": 8, "learning_rate": 5e-3, "coarse_share": 0.0}
_PLAIN, _ADVERSARIAL = "Plain training", "Adversarial training"
_HOW_ATTACKED = ("name", "objective", "threat", "epsilon", "jitter")  # All that sets the twins' recipes apart.


def run_demo(
    architecture: dict[str, Any],
    training: Examples,
    test: Examples,
    recipe: CloudRecipe,
    limit: int | None,
    out: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Train the recipe into `out` and its plain twin into `out/plain`, attack both, and draw the attacks."""
    out, test = out or new_run_folder("demo"), test.sample(limit, recipe.seed)
    picture, twin = out / PICTURE_FILE, out / "plain"
    files = OutFolder(out, implied=_implied(RunFolder(out), RunFolder(twin)))
    for earlier in filter(Path.exists, (picture, twin)):
        files.claim(earlier)
    log.info("No --data was given, so this is a demo on synthetic shapes.")
    jobs = {_ADVERSARIAL if recipe.epsilon else _PLAIN: (recipe, out, overwrite)}
    if recipe.epsilon:
        plain = {name: getattr(get_recipe("plain"), name) for name in _HOW_ATTACKED}
        jobs[_PLAIN] = (replace(recipe, **plain, more_threats=()), twin, True)

    threat = threat_for_testing(recipe, training)
    victims, results = {}, {}
    for title, (settings, folder, replaces) in jobs.items():
        log.info(f"{title}:")
        if folder == twin:
            files.claim(twin)
        model = build_classifier(architecture, training.classes, training.shape[0], recipe.seed)
        results[title] = train(model, training, test, settings, out=folder, threat=threat, overwrite=replaces).result
        victims[title] = Victim(model)

    titles = sorted(jobs, reverse=True)
    both_right = np.all([result.clean_predictions == result.labels for result in results.values()], axis=0)
    shown = test.subset(one_of_each_class(test.labels, both_right))
    rows, batch = [], (shown.inputs(), shown.labels)
    for title in titles:
        outcome = run_attack(PGD(), victims[title], threat, *batch, seed=recipe.seed, indices=shown.indices)
        rows.append(Row(f"Attacked after\n{title.lower()}", outcome.adversarial, outcome.predictions))
    headline = results[titles[-1]]
    files.claim(picture)
    save_figure(attack_figure(shown, rows, attack_title(headline.settings)), picture)

    if as_json:
        extras = {"plain": results[_PLAIN].summary(), "synthetic": True, "run": str(out), "picture": str(picture)}
        display.print_json(headline.summary() | extras)
    else:
        display.print_accuracies({title: results[title].summary() for title in titles})
        display.print_line(f"Clean and adversarial clouds: {picture}")
        display.print_line("These shapes are synthetic, and the figures say nothing about real data. For that, run:")
        display.print_line("  pc-adv train --data modelnet40 --pooling max")


def _implied(run: RunFolder, twin: RunFolder) -> Iterator[str]:
    """A run's files, and the demo's own if that run has a finished twin."""
    yield from run.implied()
    if run.card.exists() and twin.card.exists():
        own, twins = (read_json(folder.card) for folder in (run, twin))
        if (twins["recipe"]["name"], twins["data"]) == ("plain", own["data"]):
            yield from (PICTURE_FILE, twin.path.name)
