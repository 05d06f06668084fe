"""`python -m capsnet_gtsrb` is the `capsnet-gtsrb` command."""

from capsnet_gtsrb.cli import main

main()
