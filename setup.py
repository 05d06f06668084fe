"""The packages and their data. Everything else is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    # `checkpoints` stands at the top of the repository and is installed inside `pc_adv`.
    packages=[*find_packages(include=["pc_adv*", "capsnet_gtsrb*"]), "pc_adv.checkpoints"],
    package_dir={"pc_adv.checkpoints": "checkpoints"},
    package_data={
        "": ["py.typed", "*.html", "*.pyi"],
        "pc_adv.checkpoints": ["README.md", "*/model.keras", "*/card.json"],
    },
    include_package_data=False,
)
