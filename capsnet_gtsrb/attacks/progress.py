"""A CapsAttack's iterates, stored as they come, so that one that loses its server resumes."""

from collections.abc import Callable
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

import numpy as np

from capsnet_gtsrb.attacks.capsattack import CapsAttack, Iterate, Trace
from pc_adv.core.files import first_difference, read_json, write_json
from pc_adv.core.terminal import tell
from pc_adv.core.victims import Victim

PROGRESS_FILE = "progress.json"


def run_resumably(
    folder: Path,
    attack: CapsAttack,
    victim: Victim,
    image: np.ndarray,
    target: str,
    on_iterate: Callable[[Iterate], None],
) -> Trace:
    """`attack.run`, from where an attack with the same settings stopped in `folder`."""
    path, picture = folder / PROGRESS_FILE, sha256(image.tobytes()).hexdigest()
    settings = {"model": victim.describe(), "attack": asdict(attack), "image": picture, "target": target}
    stored = read_json(path) if path.exists() else None
    rows = stored["iterates"] if stored and not first_difference(stored["settings"], settings) else []
    if rows:
        tell(f"Resuming {folder} after iteration {len(rows)}.")
    arrays = (
        {"image": np.array(row["image"], np.uint8), "probabilities": np.array(row["probabilities"])} for row in rows
    )
    earlier = [Iterate(**row | own) for row, own in zip(rows, arrays, strict=True)]

    def store(iterate: Iterate) -> None:
        rows.append(
            asdict(iterate) | {"image": iterate.image.tolist(), "probabilities": iterate.probabilities.tolist()}
        )
        write_json(path, {"settings": settings, "iterates": rows}, indent=None)
        on_iterate(iterate)

    return attack.run(victim, image, target, store, earlier)
