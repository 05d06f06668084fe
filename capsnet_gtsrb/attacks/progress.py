"""A CapsAttack's iterates, stored as they come, so that one that loses its server resumes."""

from dataclasses import asdict
from hashlib import sha256
from pathlib import Path

import numpy as np

from capsnet_gtsrb.attacks.capsattack import CapsAttack, Iterate, Trace
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError, ServerError
from pc_adv.support.terminal import log, progress_bar
from pc_adv.victims.victim import Victim

PROGRESS_FILE = "progress.json"


def run_resumably(
    attack: CapsAttack, name: str, victim: Victim, image: np.ndarray, target: str, folder: Path, overwrite: bool | None
) -> Trace:
    """`attack.run`, from where `folder`'s progress ends. An `overwrite` of None replaces only another attack's."""
    picture = sha256(image.tobytes()).hexdigest()
    settings = {"model": victim.describe(), "attack": asdict(attack), "image": picture, "target": target}
    try:
        progress = Records(folder, settings, overwrite=bool(overwrite), file=PROGRESS_FILE)
    except InputError:
        progress = Records(folder, settings, overwrite=overwrite is None, file=PROGRESS_FILE)
    earlier = [
        Iterate(**row | {"image": np.array(row["image"], np.uint8), "probabilities": np.array(row["probabilities"])})
        for row in map(progress.__getitem__, progress)
    ]
    if earlier:
        log.info(f"Resuming {folder} after iteration {len(earlier)}.")
    with progress_bar(f"Attacking {name}", attack.max_iterations) as update:

        def store(iterate: Iterate) -> None:
            arrays = {"image": iterate.image.tolist(), "probabilities": iterate.probabilities.tolist()}
            progress.cell(str(iterate.iteration), lambda: asdict(iterate) | arrays)
            update(completed=iterate.iteration)
            log.info(f"{name}, iteration {iterate.iteration}: GAP {iterate.gap:+.4f}, D {iterate.distance:.0f}")

        try:
            return attack.run(victim, image, target, store, earlier)
        except ServerError as error:
            raise ServerError(f"{error} Repeat the command to resume.") from error
