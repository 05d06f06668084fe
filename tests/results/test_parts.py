from pathlib import Path

import numpy as np
import pytest

import capsnet_gtsrb.cli
from pc_adv import PGD, Examples, InputError, LinfBall, Result, Victim, cli, evaluate
from tests.helpers import linear_model, normal

KERNEL, INPUTS = normal(4, 3, 2), normal(23, 4, 3, seed=1)
EXAMPLES = Examples(INPUTS, np.einsum("bpc,pck->bk", INPUTS, KERNEL).argmax(axis=1))


class Killed(BaseException):
    pass


class Function:
    """A model without weights to hash, which dies when it is shown the batch with the `fatal` example."""

    def __init__(self, kernel=KERNEL, fatal=None):
        self.kernel, self.fatal, self.gradients = kernel, fatal, 0

    def __call__(self, batch):
        if self.fatal is not None and np.array_equal(batch, INPUTS[self.fatal // 5 * 5 :][:5]):
            raise Killed
        return np.einsum("bpc,pck->bk", batch, self.kernel)

    def gradient(self, batch, weights):
        self.gradients += 1
        return np.einsum("bk,pck->bpc", weights, self.kernel)


def run(function, out, epsilon=0.2, **options):
    return evaluate(Victim(function), EXAMPLES, PGD(steps=4), LinfBall(epsilon), batch_size=5, out=out, **options)


def assert_same(first, second):
    ours, theirs = (Result.load(folder) for folder in (first, second))
    assert ours.summary() | {"seconds": 0} == theirs.summary() | {"seconds": 0}
    np.testing.assert_array_equal(ours.queries, theirs.queries)
    assert Path(first, "adversarial.npy").read_bytes() == Path(second, "adversarial.npy").read_bytes()


def test_a_killed_run_resumes_with_the_same_settings_only():
    run(unbroken := Function(), "whole")
    with pytest.raises(Killed):
        run(Function(fatal=17), "out")
    with pytest.raises(InputError, match=r"threat\.epsilon was 0\.2 and is now 0\.3"):
        run(Function(), "out", epsilon=0.3)
    with pytest.raises(InputError, match="the model gives other scores"):
        run(Function(2 * KERNEL), "out")
    run(resumed := Function(), "out")
    assert_same("out", "whole")
    assert resumed.gradients < 0.6 * unbroken.gradients
    assert sorted(path.name for path in Path("out").iterdir()) == ["adversarial.npy", "result.json"]


def test_overwrite_starts_afresh_and_a_users_own_parts_folder_is_safe():
    with pytest.raises(Killed):
        run(Function(fatal=17), "out")
    assert run(Function(), "out", epsilon=0.3, overwrite=True).distances.max() == pytest.approx(0.3, abs=1e-6)
    Path("mine/parts").mkdir(parents=True)
    Path("mine/parts/wheel.off").touch()
    with pytest.raises(InputError, match="holds other files"):
        run(Function(), "mine", overwrite=True)
    assert Path("mine/parts/wheel.off").exists()


def test_shards_merge_to_the_unsharded_result_and_strays_are_refused(run_command):
    model = linear_model(KERNEL)
    run(model, "whole")
    assert [len(run(model, "out", shard=f"{number}/3").labels) for number in (1, 2)] == [10, 8]
    assert "missing or unfinished: 3/3" in run_command(cli.main, "merge", "out", status=2).err
    run(model, "other", epsilon=0.3, shard="3/3")
    assert "threat.epsilon was" in run_command(cli.main, "merge", "out", "other", status=2).err
    run(model, "halves", shard="1/2")
    assert "different runs: their number" in run_command(cli.main, "merge", "out", "halves", status=2).err
    run(model, "out", shard="0/3")
    assert "not of capsnet-gtsrb" in run_command(capsnet_gtsrb.cli.main, "merge", "out", status=2).err
    run_command(cli.main, "merge", "out")
    assert_same("out", "whole")
    assert Path("out/clouds.png").exists()


def test_the_same_weights_in_other_layers_do_not_resume():
    def start(model):
        return evaluate(Victim(model), EXAMPLES, batch_size=5, out="out", shard="1/2")

    start(linear_model(KERNEL))
    start(linear_model(KERNEL))  # Its layers have other names.
    with pytest.raises(InputError, match="other layers"):
        start(linear_model(KERNEL, None, "relu"))


def test_only_our_own_files_are_replaced(run_command):
    linear_model(KERNEL).save("theirs.keras")
    np.savez("theirs.npz", data=INPUTS, label=EXAMPLES.labels)
    theirs = [Path("out", name) for name in ("clouds.png", "adversarial-mine.npy", "audit.json")]
    Path("out").mkdir()
    for path in theirs:
        path.write_text("mine")
    flags = ["theirs.keras", "--data", "theirs.npz", "--out", "out", "--overwrite"]
    run_command(cli.main, "evaluate", *flags, "--steps", 1)
    assert Path("out/clouds-2.png").exists()
    run_command(cli.main, "evaluate", *flags, "--attack", "none")
    assert "no record that we wrote it" in run_command(cli.main, "audit", *flags, "--quick", status=2).err
    assert set(Path("out").glob("[!.]*")) == {*theirs, Path("out/result.json")}
    assert {path.read_text() for path in theirs} == {"mine"}
