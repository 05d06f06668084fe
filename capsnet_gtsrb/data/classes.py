"""GTSRB's classes, and which confusions between such signs are dangerous."""

import re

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
_HALTING = {"stop": 0, "no entry": 0, "no vehicles": 0, "yield": 1, "give way": 1}  # The lower, the stricter.


def hazard(truth: str, answer: str) -> str | None:
    """What a driver would do wrong who took one sign for the other, where their names show that.

    >>> hazard("Stop", "Speed limit (50km/h)"), hazard("Speed limit (50km/h)", "Speed limit (30km/h)")
    ('Fails to stop or give way', None)
    """
    truth, answer = (re.sub(r"[\s_-]+", " ", name.casefold()) for name in (truth, answer))
    limit, taken = (re.match(r"speed limit\D*(\d+)", name) for name in (truth, answer))
    if _HALTING.get(truth, 2) < _HALTING.get(answer, 2):
        return "Fails to stop or give way"
    if limit and (re.match("end of.*limit", answer) or (taken and int(taken[1]) > int(limit[1]))):
        return "Drives too fast"
    if truth.startswith("no passing") and answer.startswith("end of") and "passing" in answer:
        return "Overtakes where that is forbidden"
    is_order = all(name.startswith(("turn", "keep", "go straight", "ahead only")) for name in (truth, answer))
    return "Goes the wrong way" if is_order else None
