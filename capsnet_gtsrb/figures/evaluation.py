"""A picture of what an attack did to a few images."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from capsnet_gtsrb.figures.panels import magnified_change, plain, show_image
from pc_adv.data.examples import Examples
from pc_adv.results.descriptions import answer_name
from pc_adv.results.pictures import CLEAN, FOOLED, HELD, attack_title, class_caption


def attack_figure(examples: Examples, images: np.ndarray, answers: np.ndarray, settings: dict[str, Any]) -> Figure:
    """Each clean image, the attacked one under the model's answer, and their difference."""
    low, high = settings["model"]["bounds"]
    figure = Figure(figsize=(max(2 * len(examples) + 0.4, 7), 6.8), layout="constrained")
    figure.suptitle(attack_title(settings), parse_math=False)
    grid = figure.subplots(3, len(examples), squeeze=False)
    columns = zip(grid.T, examples.inputs(), examples.labels, images, answers, strict=True)
    for panels, clean, label, attacked, answer in columns:
        truth, given = (class_caption(own, answer_name(own, examples.class_names)) for own in (label, answer))
        caption = f"{'still' if answer == label else 'fooled:'} {given}"
        clean, attacked = (np.clip((image - low) / (high - low), 0, 1) for image in (clean, attacked))
        if settings.get("reading", {}).get("bgr"):
            clean, attacked = clean[..., ::-1], attacked[..., ::-1]
        show_image(panels[0], clean, plain(truth, 22), CLEAN)
        show_image(panels[1], attacked, plain(caption, 22), HELD if answer == label else FOOLED)
        show_image(panels[2], magnified_change(clean, attacked))
    for axes, title in zip(grid[:, 0], ("Clean", "Attacked", "Difference, magnified"), strict=True):
        axes.set_ylabel(title)
    return figure
