"""The examples in the docs of earlier releases still run. `stored/*/docs` has their code blocks, word for word."""

from pathlib import Path

import pytest

from tests.doc_examples import RELEASED_PAGES, Example, cases, examples_in, is_left_out, run

# That block measures Table 1 of another model, into the folder that the page's first block has filled.
AFRESH = ("pc-adv import pointnet",)


@pytest.mark.parametrize("examples", cases(RELEASED_PAGES, afresh=AFRESH))
def test_the_examples_run(examples):
    run(examples)


def test_only_other_peoples_commands_are_left_out():
    documented = [example for page in RELEASED_PAGES for example in examples_in(page.read_text())]
    tested = {example for case in cases(RELEASED_PAGES) for example in case.values[0]}
    left = [example.code.split()[0] for example in documented if example not in tested]
    assert left == ["make", "make", "docker", "curl", "pip", "export"]
    assert not any(map(is_left_out, tested))


def test_a_repeated_line_runs_again_only_for_a_later_one_that_needs_it():
    lines = ["pc-adv models", "pc-adv train --out runs/a", "pc-adv audit 'runs/a#x' --out b#c"]
    Path("first.md").write_text("\n".join(["```sh", *lines[:2], "```"]))
    Path("second.md").write_text("\n".join(["```sh", *lines, "# Done.", "```"]))
    ((examples,), *_), *others = cases([Path("second.md")], covered=[Path("first.md")])
    assert ([example.code for example in examples], others) == ([lines[1], "pc-adv audit 'runs/a#x' --out 'b#c'"], [])


@pytest.mark.parametrize("block", ["sh\nls", "sh\npython other.py", "sh\nmake && pc-adv x", "bash\npc-adv x", "\nmake"])
def test_an_unknown_kind_of_example_is_an_error(block):
    with pytest.raises(ValueError, match="Cannot run"):
        examples_in(f"```{block}\n```\n")


@pytest.mark.parametrize("line", ["pc-adv models --gone", "pc-adv predict robust nothing.off"])
def test_a_command_that_fails_fails_the_test(line):
    with pytest.raises(AssertionError, match=line.split()[-1]):
        run([Example("sh", line)])
