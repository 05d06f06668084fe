"""Runs the examples of Markdown pages, as a reader would, on tiny stand-ins and small budgets.

    @pytest.mark.parametrize("examples", cases(pages))
    def test_examples_run(examples):
        run(examples)

`run` works in the current folder. A command keeps all its words, and gets the flags of `budget_flags` after them.
"""

import io
import os
import re
import runpy
import shlex
import sys
from contextlib import ExitStack, redirect_stderr
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple
from unittest.mock import patch

import keras
import pytest

import capsnet_gtsrb.cli
import pc_adv.cli
from capsnet_gtsrb.training import run as sign_training
from pc_adv.attacks import DropPoints, GuidedSearch
from pc_adv.attacks.pgd import ANNEALED
from pc_adv.auditing.leaderboard.records import BOARDS
from pc_adv.auditing.suites import VERSION, Stage, Suite
from pc_adv.clouds.domain import CLOUDS
from pc_adv.experiments import overhead
from pc_adv.results import checkpoints
from tests.doc_files import FILES, downloaded
from tests.helpers import process
from tests.serving.stand_in import StandIn

ROOT = Path(__file__).resolve().parents[1]
RELEASED_PAGES = sorted(ROOT.glob("tests/stored/*/docs/*.md"))
PROGRAMS = {"pc-adv": pc_adv.cli.main, "capsnet-gtsrb": capsnet_gtsrb.cli.main}
SCRIPTS = {"scripts/train_at.py": ("pc-adv", "train"), "scripts/capsattack.py": ("capsnet-gtsrb", "attack")}
NOT_RUN = ("make", "pip", "docker", "curl", "export")  # Other people's programs, and the shell's own `export`.
LANGUAGES = {"python": "python", "py": "python", "sh": "sh", "text": None, "json": None}  # None is only shown.
DOCUMENTED_SERVER = "http://127.0.0.1:8501/v1/models"
_EXTRAS = {r"torch|\.pth?\b": "torch", r"\.onnx": "onnxruntime", r"\.tflite": "ai_edge_litert"}
_SNIPPET = re.compile(r"^--8<--\n(.+)\n--8<--$", re.MULTILINE)  # MkDocs puts that file in its place.


class Example(NamedTuple):
    """A Python block, or one shell command without its comment."""

    language: str
    code: str


def examples_in(markdown):
    """All of a page's, in order. A kind of block or line that is not known here is an error."""
    found = []
    for _, tag, code in re.findall(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", markdown, re.DOTALL | re.MULTILINE):
        if tag not in LANGUAGES:
            raise ValueError(f"Cannot run a block of {tag!r}: {code}")
        if LANGUAGES[tag] == "python":
            found.append(Example("python", _SNIPPET.sub(lambda own: (ROOT / own[1]).read_text(), dedent(code))))
        elif LANGUAGES[tag] == "sh":
            for words in filter(None, map(_words, code.replace("\\\n", " ").splitlines())):
                _command(words)
                found.append(Example("sh", shlex.join(words)))
    return found


def cases(pages, covered=(), afresh=()):
    """A test's parameters: for each of these files, the examples that no earlier or `covered` one has.

    A repeated example stays if a later one on its page needs what it writes. One that starts with a text
    in `afresh` begins a new test, in an empty folder.
    """
    seen, found = {example for page in covered for example in examples_in(page.read_text())}, []
    for page in pages:
        examples, kept = list(dict.fromkeys(examples_in(page.read_text()))), []
        for example in reversed(examples):
            is_needed = any(Path(path).name in later.code for path in _may_write(example) for later in kept)
            if is_needed or (example not in seen and not is_left_out(example)):
                kept.insert(0, example)
        seen.update(examples)
        starts = [number for number, example in enumerate(kept) if number == 0 or example.code.startswith(afresh)]
        found += [pytest.param(kept[start:end], id=page.stem) for start, end in pairwise([*starts, len(kept)])]
    return found


def is_left_out(example):
    return example.language == "sh" and _command(shlex.split(example.code)) is None


def run(examples):
    """Run them in turn. Python blocks share their names, as in a notebook."""
    with ExitStack() as stack:
        reader = _Reader(stack)
        for example in examples:
            try:
                (reader.run_python if example.language == "python" else reader.run_line)(example.code)
            except Exception as error:
                error.add_note(f"In the example: {example.code}")
                raise


def budget_flags(program, arguments):
    """What makes this command quick. Of a flag that is given twice, the last value counts."""
    command, is_clouds, values = arguments[0], program == "pc-adv", dict(pairwise(arguments))
    if {"--help", "-h", "--redraw"} & set(arguments):
        return []
    sample = "--limit 4"
    if "--shard" in values:
        sample = f"--limit {values['--shard'].partition('/')[2]} --batch-size 1"
    if command == "evaluate":
        length = "--queries 20" if "--queries" in values else "" if "--attack" in values else "--steps 2"
        return f"{sample} {length}".split()
    if command == "train":
        is_new = is_clouds and "--from" not in values and values.get("--backbone", "pointnet") == "pointnet"
        is_new = is_new and values.get("--recipe") not in ("certified", "sensor", "rotated")
        return f"--epochs 1 --steps 1 --limit 2 {'--widths 8,8 --head-widths 8' if is_new else ''}".split()
    if command == "reproduce":
        return ("--pooling max --points 32" if "--estimate" in arguments else "--budget smoke").split()
    return {
        "audit": sample,
        "compare": sample,
        "certify": sample,
        "affine": sample if "--data" in values else "",
        "attack": "--max-iterations 1 --candidates 10 --changes 5",
        "defend": "--limit 2 --attack-limit 1 --points 32",
        "profile": "--steps 1 --points 32",
        "train-upsampler": "--epochs 1 --points 64 --limit 2",
    }.get(command, "").split()


class _Command(NamedTuple):
    variables: dict[str, str]
    program: str
    arguments: list[str]
    script: str | None


def _words(line):
    """As in a shell, and unlike in `shlex`, a `#` inside a word starts no comment."""
    return shlex.split(re.match(r"""(?:'[^']*'|"[^"]*"|(?<=\S)#|[^#])*""", line)[0])


def _command(words):
    """None for a line that is not run."""
    start = next((number for number, word in enumerate(words) if not re.match(r"[A-Z_]+=", word)), 0)
    variables, (first, *rest) = dict(word.split("=", 1) for word in words[:start]), words[start:]
    if not {"|", "||", "&", "&&", ";", ">", "<"} & set(words):
        if first in NOT_RUN:
            return None
        if first in PROGRAMS and rest:
            return _Command(variables, first, rest, None)
        if first == "python" and rest and rest[0] in SCRIPTS:
            program, command = SCRIPTS[rest[0]]
            return _Command(variables, program, [command, *rest[1:]], rest[0])
    raise ValueError(f"Cannot run this kind of line: {shlex.join(words)}")


def _may_write(example):
    in_python = r"""(?:\bout=|\bsave\w*\(|\bPath\(|\bexport\(.*)["']([^"']+)"""
    return re.findall(in_python if example.language == "python" else r"--out (\S+)", example.code)


class _Reader:
    """One page's surroundings, which last as long as `stack`."""

    def __init__(self, stack):
        self._stack, self._names, self._provided = stack, {"__name__": "example"}, {}
        cache, shipped = Path(".cache").resolve(), checkpoints.shipped_folders()
        # The CapsuleNet and the PointNet behind DUP-Net are slow, even on a few examples.
        shipped |= {"capsnet": shipped["lenet"], "dupnet": cache / "dupnet"}
        replacements = {
            "pc_adv.data.downloads.Download.fetch": lambda download: downloaded(cache / download.name),
            "pc_adv.results.checkpoints.shipped_folders": lambda: shipped,
            "pc_adv.clouds.data.shapes._COUNTS": {"train": 4, "test": 2},
            "pc_adv.auditing.domains.built_in_suite": _short_suite,
            "pc_adv.experiments.overhead.PAPER": {name: overhead.PAPER[name] for name in ("max", "deepsym")},
            "pc_adv.experiments.table1._PAPER_PGD": {0.05: (None, None, None)},
            # PU-Net only repeats the points. Tracing its levels for each attack would take most of the time.
            "pc_adv.dupnet.PUNet._through": lambda own, *given: keras.ops.tile(given[-1], (1, own.ratio, 1)),
            "capsnet_gtsrb.training.run.build_model": partial(_narrow_sign_model, sign_training.build_model),
            "pc_adv.auditing.leaderboard.records.SAMPLE": 4,
            "pc_adv.auditing.leaderboard.records.PROFILED": 2,
            "pc_adv.auditing.leaderboard.standings.shipped_folder": lambda: cache / "leaderboard",
            "sys.path": [*sys.path, str(Path.cwd())],
        }
        for name, value in replacements.items():
            stack.enter_context(patch(name, value))
        # The threats' own page runs the others.
        stack.enter_context(patch.dict(BOARDS, ModelNet40=BOARDS["ModelNet40"]._replace(threats=("occlusion",))))
        # Tracing an audit's rows for dropped and added points takes half of its time, and no example reads them.
        stack.enter_context(patch.dict(vars(CLOUDS), other_threats=lambda *_: {}))
        stack.enter_context(patch.dict(os.environ, no_proxy="127.0.0.1", JAX_DISABLE_MOST_OPTIMIZATIONS="1"))
        stack.enter_context(patch.dict(keras.saving.get_custom_objects()))
        for module in ("my_module", "network"):
            stack.callback(sys.modules.pop, module, None)

    def run_python(self, code):
        self._provide(
            code, "capsnet-gtsrb" if "capsnet_gtsrb" in code else "pc-adv", _may_write(Example("python", code))
        )
        exec(compile(self._served(code), "<example>", "exec"), self._names)

    def run_line(self, line):
        if (command := _command(shlex.split(self._served(line)))) is None:
            return
        self._provide(line, command.program)
        arguments = [*command.arguments, *budget_flags(command.program, command.arguments)]
        shard = re.search(r"--shard (\d+)/(\d+)", line)
        self._start(command._replace(arguments=arguments))
        for number in {*range(1, int(shard[2]) + 1)} - {int(shard[1])} if shard else ():  # A merge needs them all.
            self._start(command._replace(arguments=[*arguments, "--shard", f"{number}/{shard[2]}"]))

    def _start(self, command):
        if command.variables:  # They choose such things as the backend, which a process does only once.
            assert not {"modelnet40", "modelnet10", "gtsrb"} & set(command.arguments), "It would download the data."
            assert "--data" in command.arguments, "Its default data may have to be downloaded."
            with patch.dict(os.environ, command.variables):
                finished = process("-m", command.program.replace("-", "_"), *command.arguments)
            status, messages = finished.returncode, finished.stderr
        else:
            with redirect_stderr(io.StringIO()) as stream, pytest.raises(SystemExit) as ending:
                if command.script:
                    with patch("sys.argv", [command.script, *command.arguments[1:]]):
                        runpy.run_path(str(ROOT / command.script), run_name="__main__")
                PROGRAMS[command.program](command.arguments)
            status, messages = ending.value.code, stream.getvalue()
        # So few examples cannot show that a model is robust.
        assert status == 0 or (status == 1 and "fails the gate" in messages), messages

    def _provide(self, code, program, written=()):
        """Write the files that `code` names, unless the page writes them itself."""
        for pattern, module in _EXTRAS.items():
            if re.search(pattern, code):
                pytest.importorskip(module)
        for name, write in FILES.items():
            is_named = name not in written and re.search(rf"(?<![\w/.-]){re.escape(name)}\b", code)
            if is_named and self._provided.get(name) != program and (name in self._provided or not Path(name).exists()):
                write(Path(name), program)
                self._provided[name] = program

    def _served(self, code):
        """With the stand-in's address for the documented one."""
        if other := re.search(r"\w+://\S*", code.replace(DOCUMENTED_SERVER, "")):
            raise ValueError(f"An example may name no address but {DOCUMENTED_SERVER}, and this has {other[0]}")
        return code.replace(DOCUMENTED_SERVER, self._server.url) if DOCUMENTED_SERVER in code else code

    @cached_property
    def _server(self):
        server = self._stack.enter_context(StandIn(Path("models").resolve()))
        self._stack.callback(server.shutdown)
        return server


def _short_suite(name, region_search, *_):
    blind = Stage(region_search(queries=20), when=lambda seen, _: not seen.is_white_box)
    return Suite(name, VERSION, [replace(ANNEALED, steps=10), blind, GuidedSearch(queries=4), DropPoints(steps=1)])


def _narrow_sign_model(build, kind, *arguments, **options):
    return build(kind, *arguments, **options | ({"filters": 4, "capsule_types": 1} if kind == "capsnet" else {}))
