"""A picture of what a white-box attack did to a few images."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from capsnet_gtsrb.data.classes import class_name
from capsnet_gtsrb.figures.panels import magnified_change, plain, show_image
from pc_adv.core.examples import Examples
from pc_adv.core.pictures import CLEAN, FOOLED, HELD, attack_title, one_of_each_class, save_figure
from pc_adv.core.results import ADVERSARIAL_FILE, Result

PICTURE_FILE = "signs.png"


def draw_stored_attack(path: Path, examples: Examples, result: Result) -> None:
    """Draw a few of the adversarial images that an evaluation stored beside `path`."""
    assert result.adversarial_predictions is not None
    shown = one_of_each_class(result.labels, result.clean_predictions == result.labels)
    low, high = result.settings["model"]["bounds"]
    stored = np.load(path.parent / ADVERSARIAL_FILE, mmap_mode="r")
    figure = Figure(figsize=(max(2 * len(shown) + 0.4, 7), 6.8), layout="constrained")
    figure.suptitle(attack_title(result), parse_math=False)
    grid = figure.subplots(3, len(shown), squeeze=False)
    for panels, position, clean in zip(grid.T, shown, examples.inputs(shown), strict=True):
        label, answer = result.labels[position], result.adversarial_predictions[position]
        caption = f"{'still' if answer == label else 'fooled:'} {class_name(answer, examples.class_names)}"
        clean, attacked = (np.clip((image - low) / (high - low), 0, 1) for image in (clean, stored[position]))
        show_image(panels[0], clean, plain(class_name(label, examples.class_names), 22), CLEAN)
        show_image(panels[1], attacked, plain(caption, 22), HELD if answer == label else FOOLED)
        show_image(panels[2], magnified_change(clean, attacked))
    for axes, title in zip(grid[:, 0], ("Clean", "Attacked", "Difference, magnified"), strict=True):
        axes.set_ylabel(title)
    save_figure(figure, path)
