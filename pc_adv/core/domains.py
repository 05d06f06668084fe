"""What clouds and signs each tell the shared commands about themselves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pc_adv.core.attacks.base import Attack
from pc_adv.core.attacks.estimation import SPSA
from pc_adv.core.attacks.random_search import RegionSearch
from pc_adv.core.examples import Examples
from pc_adv.core.pictures import one_of_each_class
from pc_adv.core.results import ADVERSARIAL_FILE, Result
from pc_adv.core.threats import NormBall, Threat
from pc_adv.core.victims import Victim

CleanRows = Callable[[np.ndarray], np.ndarray]  # From ascending positions in a result to those clean inputs.
OtherThreats = dict[str, tuple[Attack, Threat]]


@dataclass(frozen=True, kw_only=True)
class Domain:
    """One kind of input.

    Attributes:
        command: The program for it.
        rank: The number of axes of one example.
        attacks: Those that `--attack` offers here beside the generic ones.
        region_search: Its form of the Square attack.
        apgd_targets: How many classes an audit's targeted APGD aims at.
        explain: From a result's settings to its threat in plain words.
        usual_mistakes: What to check when clean accuracy is near chance.
        figure: From clean examples, their attacked inputs, the labels of those and the settings, to a picture.
        other_threats: From the victim, an example's shape, the ball and whether to be quick, to an audit's extra rows.
    """

    command: str
    rank: int
    attacks: Mapping[str, Attack]
    region_search: type[RegionSearch]
    apgd_targets: int
    explain: Callable[[dict[str, Any]], str]
    usual_mistakes: str
    picture_file: str
    figure: Callable[[Examples, np.ndarray, np.ndarray, dict[str, Any]], Figure]
    other_threats: Callable[[Victim, tuple[int, ...], NormBall, bool], OtherThreats] = lambda *_: {}

    @property
    def fallbacks(self) -> tuple[Attack, ...]:
        """What follows a gradient attack where some examples have no gradient."""
        return self.region_search(), SPSA()

    def stored_figure(
        self, folder: Path, result: Result, clean_rows: CleanRows, class_names: Sequence[str] | None
    ) -> Figure:
        """A few of the adversarial inputs in `folder`, beside the clean ones at the same positions."""
        assert result.adversarial_predictions is not None
        shown = one_of_each_class(result.labels, result.clean_predictions == result.labels)
        clean = Examples(clean_rows(shown), result.labels[shown], class_names=class_names)
        attacked = np.load(folder / ADVERSARIAL_FILE, mmap_mode="r")[shown]
        return self.figure(clean, attacked, result.adversarial_predictions[shown], result.settings)
