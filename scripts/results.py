"""Rewrite the generated parts of the README and the results pages.

With arguments, first take the records and figures of those `pc-adv reproduce` folders into `docs/records`.
"""

import argparse
from pathlib import Path

from pc_adv.experiments import page
from pc_adv.support.errors import InputError

if __name__ == "__main__":
    parser, root = argparse.ArgumentParser(description=__doc__), Path(__file__).resolve().parents[1]
    parser.add_argument("folders", nargs="*", type=Path)
    try:
        for folder in parser.parse_args().folders:
            page.publish(root, folder)
        page.update(root)
    except InputError as error:
        parser.error(str(error))
