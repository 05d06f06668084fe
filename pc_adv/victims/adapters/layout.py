"""Where things are in an export. Importing this does not load TensorFlow."""

from pathlib import Path

GRAPH_FILE = "saved_model.pb"
_EXTRA = Path("assets.extra")  # TF Serving leaves this folder to its users, but for the warm-up file.
DESCRIPTION_FILE = _EXTRA / "pc_adv.json"
REQUEST_FILE = _EXTRA / "request.json"
WARM_UP_FILE = _EXTRA / "tf_serving_warmup_requests"
DEFAULT_SIGNATURE, RAW_SIGNATURE, DESCRIBE_SIGNATURE = "serving_default", "raw", "describe"


def versions(base: Path) -> dict[int, Path]:
    """The numbered folders in `base`."""
    return {int(path.name): path for path in base.glob("*") if path.name.isdecimal()}


def find_saved_model(path: Path) -> Path | None:
    """`path` if it is a SavedModel, or its highest version if it is a base folder, as TF Serving chooses."""
    numbered = versions(path)
    folder = path if (path / GRAPH_FILE).exists() or not numbered else numbered[max(numbered)]
    return folder if (folder / GRAPH_FILE).exists() else None
