"""GTSRB's classes, and finding one by its number or name."""

import re
from collections.abc import Sequence

from pc_adv.core.descriptions import answer_name
from pc_adv.core.errors import InputError

GTSRB_CLASSES = (
    "Speed limit (20km/h)",
    "Speed limit (30km/h)",
    "Speed limit (50km/h)",
    "Speed limit (60km/h)",
    "Speed limit (70km/h)",
    "Speed limit (80km/h)",
    "End of speed limit (80km/h)",
    "Speed limit (100km/h)",
    "Speed limit (120km/h)",
    "No passing",
    "No passing for vehicles over 3.5 metric tons",
    "Right-of-way at the next intersection",
    "Priority road",
    "Yield",
    "Stop",
    "No vehicles",
    "Vehicles over 3.5 metric tons prohibited",
    "No entry",
    "General caution",
    "Dangerous curve to the left",
    "Dangerous curve to the right",
    "Double curve",
    "Bumpy road",
    "Slippery road",
    "Road narrows on the right",
    "Road work",
    "Traffic signals",
    "Pedestrians",
    "Children crossing",
    "Bicycles crossing",
    "Beware of ice/snow",
    "Wild animals crossing",
    "End of all speed and passing limits",
    "Turn right ahead",
    "Turn left ahead",
    "Ahead only",
    "Go straight or right",
    "Go straight or left",
    "Keep right",
    "Keep left",
    "Roundabout mandatory",
    "End of no passing",
    "End of no passing by vehicles over 3.5 metric tons",
)


def class_name(label: int, names: Sequence[str] | None) -> str:
    """The class's name, or its number if the model has no names."""
    return answer_name(label, names)


def find_class(wanted: str | int, names: Sequence[str] | None, count: int) -> int:
    """The label that a number, a name or an unambiguous part of a name means, in any letter case.

    >>> [find_class(wanted, GTSRB_CLASSES, 43) for wanted in ("14", "STOP", "20 km/h", "no passing", "ice")]
    [14, 14, 0, 9, 30]
    """
    text = str(wanted).strip()
    if re.fullmatch(r"-?\d+", text):
        if not 0 <= int(text) < count:
            raise InputError(f"The target {text} is not a class: the model's are 0 to {count - 1}.")
        return int(text)
    words, spelt = _words(text), [_words(name) for name in names or ()]
    matches = [label for label, name in enumerate(spelt) if name == words]
    matches = matches or [label for label, name in enumerate(spelt) if words.strip() and words in name]
    if len(matches) == 1:
        return matches[0]
    if matches:
        listed = "; ".join(f"{label}: {class_name(label, names)}" for label in matches)
        raise InputError(f"The target {text!r} fits several classes ({listed}). Give one's number.")
    raise InputError(f"No class is called {text!r}. A target is second, fifth, a number below {count} or a class name.")


def _words(name: str) -> str:
    """The name's words and numbers with a space on both sides of each, so that "20" is no part of "120"."""
    return " ".join(["", *re.findall(r"\d+|[^\W\d_]+", name.casefold()), ""])
