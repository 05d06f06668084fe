"""A CapsAttack's iterates, stored as they come, so that one that loses its server resumes."""

from collections.abc import Callable
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

import numpy as np

from capsnet_gtsrb.attacks.capsattack import CapsAttack, Iterate, Trace
from pc_adv.results.records import Records
from pc_adv.support.terminal import log
from pc_adv.victims.victim import Victim

PROGRESS_FILE = "progress.json"


def open_progress(
    folder: Path, attack: CapsAttack, victim: Victim, image: np.ndarray, target: str, overwrite: bool
) -> Records:
    picture = sha256(image.tobytes()).hexdigest()
    settings = {"model": victim.describe(), "attack": asdict(attack), "image": picture, "target": target}
    return Records(folder, settings, overwrite=overwrite, file=PROGRESS_FILE)


def run_resumably(
    progress: Records, attack: CapsAttack, victim: Victim, image: np.ndarray, on_iterate: Callable[[Iterate], None]
) -> Trace:
    """`attack.run`, from where `progress` ends."""
    earlier = [
        Iterate(**row | {"image": np.array(row["image"], np.uint8), "probabilities": np.array(row["probabilities"])})
        for row in map(progress.__getitem__, progress)
    ]
    if earlier:
        log.info(f"Resuming {progress.folder} after iteration {len(earlier)}.")

    def store(iterate: Iterate) -> None:
        arrays = {"image": iterate.image.tolist(), "probabilities": iterate.probabilities.tolist()}
        progress.cell(str(iterate.iteration), lambda: asdict(iterate) | arrays)
        on_iterate(iterate)

    return attack.run(victim, image, progress.settings["target"], store, earlier)
