"""Writes a release's files, for `test_compatibility.py`. Run it in an empty folder, with that release's code.

To keep the folder small, pictures are emptied and most of the PU-Net's weights are set to zero.
"""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import h5py
import keras
import numpy as np
from PIL import Image

import capsnet_gtsrb.cli
import pc_adv.attacks
import pc_adv.cli
import pc_adv.gvg

# By `--out`. A command stops, as if it were killed, once it has written the file that is named after its line.
SMALL = "--pooling max --points 16 --widths 8,12 --head-widths 10 --epochs 2 --batch-size 8 --learning-rate 0.03"
PUNET = "--points 16 --patch-points 16 --epochs 2 --batch-size 24 --limit 2"
CLOUDS, SIGNS = "run --data boxes --limit 6 --batch-size 3 --epsilon 0.2", "signs.keras --data signs.npz"
ATTACK = "attack --model signs.keras --image sign.png --max-iterations 3 --candidates 8 --changes 2"
COMMANDS = {
    "run": (f"pc-adv train --data boxes {SMALL} --epsilon 0.2 --attack-limit 3", None),
    "unfinished-run": (f"pc-adv train --data boxes {SMALL} --epsilon 0.2 --attack-limit 3", "state.npz"),
    "unfinished-punet": (f"pc-adv train-upsampler --data boxes {PUNET}", "state.npz"),
    "clean": (f"pc-adv evaluate {CLOUDS} --attack none", None),
    "pgd": (f"pc-adv evaluate {CLOUDS}", None),
    "unfinished-pgd": (f"pc-adv evaluate {CLOUDS}", "0.npz"),
    "rotated": (f"pc-adv evaluate {CLOUDS} --rotate", None),
    "drop": (f"pc-adv evaluate {CLOUDS} --attack drop --count 4", None),
    "unfinished-drop": (f"pc-adv evaluate {CLOUDS} --attack drop --count 4", "0.npz"),
    "patches": (f"pc-adv evaluate {CLOUDS} --attack patches --queries 30", None),
    "unfinished-patches": (f"pc-adv evaluate {CLOUDS} --attack patches --queries 30", "0.npz"),
    "audit": (f"pc-adv audit {CLOUDS}", None),
    "audit-shards": (f"pc-adv audit {CLOUDS} --shard 1/2", None),
    "table3": ("pc-adv reproduce table3 --budget smoke --data boxes --points 16 --model-store models", None),
    "square": (f"capsnet-gtsrb evaluate {SIGNS} --attack square --queries 30 --batch-size 2", None),
    "unfinished-square": (f"capsnet-gtsrb evaluate {SIGNS} --attack square --queries 30 --batch-size 2", "0.npz"),
    "signs-audit": (f"capsnet-gtsrb audit {SIGNS} --quick", None),
    "signs-audit-shards": (f"capsnet-gtsrb audit {SIGNS} --quick --shard 1/1", None),
    "attack": (f"capsnet-gtsrb {ATTACK}", None),
    "unfinished-attack": (f"capsnet-gtsrb {ATTACK}", "progress.json"),
    "capsattack": ("capsnet-gtsrb reproduce capsattack --budget smoke --model signs.keras --data signs.npz", None),
    "black-box": ("capsnet-gtsrb reproduce black-box --budget smoke --model signs.keras --data signs.npz", None),
    "affine": ("capsnet-gtsrb affine --model signs.keras --data signs.npz", None),
}
PROGRAMS = {"pc-adv": pc_adv.cli.main, "capsnet-gtsrb": capsnet_gtsrb.cli.main}


def described():
    """Every kind of attack and threat, by a name of its own."""
    attacks = pc_adv.attacks
    kinds = [pc_adv.PGD, pc_adv.gvg.GatherPGD, capsnet_gtsrb.Square]
    kinds += [getattr(attacks, name) for name in "APGD BIM FGSM MIM NES SPSA Evolution Patches SimBA".split()]
    kinds += [attacks.AddPoints, attacks.DropPoints, attacks.CarliniWagner]
    found = {kind.__name__: kind() for kind in kinds} | {"gather": pc_adv.gvg.GatherPGD(objective="gather")}
    found |= {"linf": pc_adv.LinfBall(0.05), "l2": pc_adv.L2Ball(1.5, channels=3)}
    found |= {"dropped": attacks.DroppedPoints(5), "added": attacks.AddedPoints(5, 0.1)}
    return json.loads(json.dumps({name: own.describe() for name, own in found.items()}))


class Killed(BaseException):
    pass


def run(line, last_file=None):
    def replace(source, target, replace=os.replace):
        replace(source, target)
        if Path(target).name == last_file:
            raise Killed

    program, *arguments = line.split()
    with patch("os.replace", replace), suppress(Killed):
        try:
            PROGRAMS[program](arguments)
        except SystemExit as ending:
            assert (ending.code, last_file) == (0, None), line


def write_inputs():
    random, extents = np.random.default_rng(0), 0.3 + 0.6 * np.eye(3)
    Path("boxes").mkdir()
    for split, labels in {"train": np.arange(48) % 3, "test": np.arange(12) % 3}.items():
        with h5py.File(f"boxes/{split}.h5", "w") as file:
            file["data"] = np.float32(random.uniform(-1, 1, (len(labels), 16, 3)) * extents[labels, None])
            file["label"] = labels
        Path(f"boxes/{split}_files.txt").write_text(f"{split}.h5\n")
    labels = np.arange(4) % 3
    images = np.uint8(random.integers(60, 160, (4, 8, 8, 3)) + 20 * np.eye(3)[labels, None, None])
    np.savez("signs.npz", data=np.float32(images / 255), label=labels)
    Image.fromarray(images[0]).save("sign.png")
    model = keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Flatten(), keras.layers.Dense(3)])
    model.set_weights([np.tile(np.eye(3), (64, 1)) * random.uniform(0.2, 0.4, (192, 3)), np.zeros(3)])
    model.save("signs.keras")


def thin_out(state):
    """Keep only the corners of each kernel, through which a young PU-Net passes the coordinates."""
    arrays = dict(np.load(state))
    for values in arrays.values():
        if values.ndim == 2:
            values[8:-3] = values[:, 8:] = 0
        elif values.ndim == 1:
            values[8:] = 0
    np.savez_compressed(state, **arrays)


def main():
    write_inputs()
    for out, (line, last_file) in COMMANDS.items():
        run(f"{line} --out {out}", last_file)
    run(f"pc-adv audit {CLOUDS} --shard 2/2 --out audit-shards")
    shutil.copytree("run", "recorded", ignore=shutil.ignore_patterns("*.keras", "[hlrs]*"))
    run("pc-adv record recorded pgd audit rotated")
    thin_out("unfinished-punet/state.npz")
    shutil.copytree("unfinished-punet", "punet")
    run(f"{COMMANDS['unfinished-punet'][0]} --out punet")
    run("pc-adv export run --out exported")
    shutil.copy("exported/1/assets.extra/pc_adv.json", ".")
    Path("described.json").write_text(json.dumps({"format_version": 1, **described()}) + "\n")
    Path("cards").mkdir()
    for card in Path(pc_adv.__file__).parents[1].glob("checkpoints/*/card.json"):
        shutil.copy(card, f"cards/{card.parent.name}.json")

    for folder in ("exported", "models", *Path().glob("*/logs")):
        shutil.rmtree(folder)
    for path in ("punet/model.keras", "punet/state.npz", "run/state.npz"):
        Path(path).unlink(missing_ok=True)
    for picture in Path().glob("*/*.png"):
        picture.write_bytes(b"")
    for report in Path().glob("*/report.html"):
        report.write_text(re.sub(r"base64,[\w+/=]+", "base64,", report.read_text()))


if __name__ == "__main__":
    main()
