"""Where trained models and their cards are kept. Importing this does not load TensorFlow."""

from pathlib import Path
from typing import Any

from pc_adv.results.formats import read_json

MODEL_FILE = "model.keras"
WEIGHTS_FILE, PROGRAM_FILE = "model.pt", "model.pt2"  # Of a PyTorch module: its state dict, and all of it.
CARD_FILE = "card.json"
SETTINGS_FILE = "settings.json"
RECORDS = Path("docs", "records")


def shipped_folders() -> dict[str, Path]:
    """The folder of each checkpoint that comes with the project, by name."""
    return {card.parent.name: card.parent for card in sorted(_shipped(Path("checkpoints")).glob(f"*/{CARD_FILE}"))}


def shipped_records() -> Path:
    """The project's own measurements, with a subfolder for each experiment and one for the leaderboard."""
    return _shipped(RECORDS)


def _shipped(folder: Path) -> Path:
    """A wheel carries it inside the package, and a checkout has it beside that."""
    package = Path(__file__).resolve().parents[1]
    return package / folder.name if (package / folder.name).is_dir() else package.parent / folder


def shipped_cards(domain: str) -> dict[str, dict[str, Any]]:
    """The cards of the shipped checkpoints for "clouds" or "signs", by name."""
    cards = {name: read_json(folder / CARD_FILE) for name, folder in shipped_folders().items()}
    return {name: card for name, card in cards.items() if card["domain"] == domain}


def locate(model: str | Path) -> Path:
    """The path that a MODEL argument means. A shipped name wins over a folder of that name; `./name` does not."""
    return shipped_folders().get(model, Path(model)) if isinstance(model, str) else model


def read_card(model: str | Path) -> dict[str, Any] | None:
    """The card of a shipped checkpoint or a finished run, and None for any other model."""
    path = locate(model) / CARD_FILE
    return read_json(path) if path.is_file() else None
