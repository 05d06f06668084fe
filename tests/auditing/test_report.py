"""What a reviewer reads."""

import re
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import capsnet_gtsrb
import pc_adv
from capsnet_gtsrb.domain import SIGNS
from tests.helpers import linear_model

NAMES = ["Stop", "Speed limit (50km/h)", "Road work", "Bumpy road"]


def test_it_opens_with_the_facts_puts_danger_first_and_ranks_no_small_class():
    labels = np.repeat([0, 1, 2, 3], [2, 20, 25, 3])
    images = np.full((len(labels), 2, 2, 3), 0.5, "float32")
    images[np.arange(len(labels)), labels // 2, labels % 2] = np.array([0.55, 0.9, 0.55, 0.9])[labels, None]
    kernel = np.repeat(np.eye(4).reshape(2, 2, 1, 4), 3, axis=2)
    examples, model = pc_adv.Examples(images, labels, class_names=NAMES), linear_model(kernel, np.array([0, 0.1, 0, 0]))
    suite = pc_adv.Suite("short", 1, [pc_adv.PGD(steps=30)])
    found = capsnet_gtsrb.audit(model, examples, pc_adv.LinfBall(0.01), suite=suite, out="out", min_clean=0.95)
    text = " ".join(re.sub(r"<[^>]*>", " ", Path("out/report.html").read_text().partition("<body>")[2]).split())
    order = ["Model Sequential", "50 examples", date.today().isoformat(), "2.55 of 255 levels", "Verdict Failed"]
    order += ["fooled the model on 27 of the 50", "What was not tested", "stickers", "against the threat's size"]
    order += ["Stop Speed limit (50km/h) 2 of 2 Fails to stop", "Road work Speed limit (50km/h) 25 of 25"]
    order += ["Adversarial examples", "The weakest classes", "2 of 4", "Reviewed by"]
    assert sorted(order, key=text.index) == order
    assert "&amp;" not in text
    assert not re.search("Stop|Bumpy", text.partition("The weakest classes")[2])
    assert found.objections(min_clean=0.9) == []


@pytest.mark.parametrize(
    ("truth", "answer", "words"),
    [
        ("stop", "yield", "stop"),
        ("Yield", "Stop", None),
        ("speed_limit_30", "speed_limit_100", "too fast"),
        ("Speed limit (80km/h)", "End of speed limit (80km/h)", "too fast"),
        ("Speed limit (50km/h)", "Speed limit (30km/h)", None),
        ("No passing", "End of no passing", "Overtakes"),
        ("Keep right", "Keep left", "wrong way"),
        ("class 3", "class 4", None),
    ],
)
def test_hazards(truth, answer, words):
    found = SIGNS.hazard(truth, answer)
    assert words in found if words else found is None
