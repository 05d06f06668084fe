"""GTSRB's classes, and which confusions between such signs are dangerous."""

import re
from collections.abc import Callable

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
# What tells these from all others is wider than a sticker. A digit, or a triangle's pictogram, is not.
WIDE_SIGNS = tuple(GTSRB_CLASSES[label] for label in (6, 9, 10, 12, 13, 14, 15, 17, *range(32, 43)))
_HALTING = {"stop": 0, "no entry": 0, "no vehicles": 0, "yield": 1, "give way": 1}  # The lower, the stricter.


def _speeds(truth: str, answer: str) -> bool:
    limit, taken = (re.match(r"speed limit\D*(\d+)", name) for name in (truth, answer))
    return bool(limit and (re.match("end of.*limit", answer) or (taken and int(taken[1]) > int(limit[1]))))


def _are_directions(*names: str) -> bool:
    return all(name.startswith(("turn", "keep", "go straight", "ahead only")) for name in names)


# What a driver does who takes one sign for another, the gravest first. Names are in lower case, with spaces.
HAZARDS: dict[str, Callable[[str, str], bool]] = {
    "Fails to stop or give way": lambda truth, answer: _HALTING.get(truth, 2) < _HALTING.get(answer, 2),
    "Goes the wrong way": _are_directions,
    "Drives too fast": _speeds,
    "Overtakes where that is forbidden": lambda truth, answer: "no passing" in truth[:10] and "end of no" in answer,
}
