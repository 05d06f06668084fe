"""What the library promises of itself, beside the layers that import-linter checks."""

import ast
import logging
import re
from pathlib import Path

import pytest

import pc_adv
from pc_adv.commands import messages
from tests.helpers import process

ROOT = Path(__file__).resolve().parents[1]
SOURCES = [path for package in ("pc_adv", "capsnet_gtsrb") for path in (ROOT / package).rglob("*.py")]


def test_the_library_names_no_flag_and_prints_nothing():
    library = [path for path in SOURCES if not {"cli", "commands"} & set(path.relative_to(ROOT).parts)]
    for path in library:
        assert not re.findall(r"(?<![\w!|-])--[a-z{]", path.read_text()), path
        assert "print" not in {node.id for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Name)}
    assert len(library) > 100


def test_errors_and_help_load_no_framework():
    code = "import sys, pc_adv.cli, capsnet_gtsrb.cli; from pc_adv import InputError; print(*sys.modules)"
    loaded = process("-c", code).stdout.split()
    assert "pc_adv.support.errors" in loaded
    assert not {"tensorflow", "keras", "jax", "matplotlib"} & set(loaded)


def test_what_happens_to_the_data_is_logged_as_text(caplog, capsys):
    Path("a\x1b[2J.csv").write_text("0.0,1.0,2.0\n" + "".join(f"0.{n},1.{n * n},2.{n}1\n" for n in range(1, 9)))
    pc_adv.read_cloud("a\x1b[2J.csv")
    ((name, level, message),) = caplog.record_tuples
    assert (name, level, capsys.readouterr().out) == ("pc_adv", logging.WARNING, "")
    assert message.startswith("a\\x1b[2J.csv: line 1")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Lower `batch_size`, or give `class_names`.", "Lower --batch-size, or give --classes."),
        ("`up='z'` `up='-y'` `rescale=False` `rescale=True`", "--up z --up=-y --no-rescale --rescale"),
        ("`bounds=(-1, 1)` `data='my file.npy'`", "--bounds -1 1 --data 'my file.npy'"),
        ("The file `notes` and `up=$(x)`", "The file `notes` and `up=$(x)`"),
    ],
)
def test_a_command_shows_settings_as_its_flags(text, shown):
    with messages.shown(["--batch-size", "--classes", "--up", "--rescale", "--bounds", "--data"]):
        assert messages.with_flags(text) == shown
