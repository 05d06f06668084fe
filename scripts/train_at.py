"""Adversarial training of a point-cloud classifier: `pc-adv train`. Without arguments, a demo."""

import sys

from pc_adv.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
