"""CapsAttack on a photo of a traffic sign: `capsnet-gtsrb attack`. Without arguments, on a drawn sign."""

import sys

from capsnet_gtsrb.cli import main

if __name__ == "__main__":
    main(["attack", *sys.argv[1:]])
