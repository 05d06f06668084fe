"""The packages and their data. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

# These stand beside the code in the repository, and are installed inside `pc_adv`.
SHIPPED = {"pc_adv.checkpoints": "checkpoints", "pc_adv.records": "docs/records"}

setup(
    packages=[*find_packages(include=["pc_adv*", "capsnet_gtsrb*"]), *SHIPPED],
    package_dir=SHIPPED,
    package_data={
        "": ["py.typed", "*.html", "*.pyi"],
        "pc_adv.checkpoints": ["README.md", "*/model.keras", "*/card.json"],
        "pc_adv.records": ["claims/records.json", "leaderboard/*/*.json"],
    },
    include_package_data=False,
)
