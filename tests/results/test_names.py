"""Class names, from their file to a figure."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from matplotlib.text import Text

from capsnet_gtsrb.figures import attack
from pc_adv import Examples, InputError, LinfBall
from pc_adv.clouds.pictures import Row, attack_figure
from pc_adv.results.fonts import can_draw, drawable
from pc_adv.results.pictures import save_figure
from pc_adv.support.files import read_names
from tests.helpers import normal

# A private character is in no font. The circled letter is in one that comes with Matplotlib, but not in its default.
NAMES = ("椅子", "\U0010fffd", "Ⓐ", r"$\bad{x}$")


@pytest.mark.parametrize("content", ["", "\ufeff \r\n\r\n"])
def test_a_file_of_no_names_is_refused(content):
    Path("names.txt").write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=r"names\.txt is empty"):
        read_names(Path("names.txt"))


def test_only_what_no_font_has_is_replaced():
    assert can_draw("Ⓐ Straße стул")
    assert drawable("a \U0010fffd\U0010fffd b") == "a [U+10FFFD...] b"


@pytest.mark.parametrize("domain", ["clouds", "signs"])
def test_any_name_is_drawn_without_a_warning(domain, caplog):
    inputs, labels = normal(4, 4, 3) if domain == "clouds" else np.zeros((4, 2, 2, 3), "float32"), np.arange(4)
    examples = Examples(inputs, labels, class_names=NAMES)
    settings = {"model": {"bounds": (0, 1)}, "data": {"name": "標識"}, "threat": LinfBall(0.1).describe()}
    if domain == "clouds":
        figure = attack_figure(examples, [Row("Attacked", inputs, labels)], "点云")
    else:
        figure = attack.attack_figure(examples, inputs, labels, settings)
    with warnings.catch_warnings(action="error"):
        save_figure(figure, Path("figure.png"))
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    assert "still Ⓐ" in [text.get_text() for text in figure.findobj(Text)]
