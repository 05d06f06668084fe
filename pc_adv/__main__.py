"""`python -m pc_adv` is the `pc-adv` command."""

from pc_adv.cli import main

main()
