"""A full disk, too little memory and an idle GPU each get one clear line."""

import errno
import os
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
import tensorflow as tf

import capsnet_gtsrb.cli
from pc_adv import cli
from pc_adv.backend import environment
from pc_adv.commands import runner
from pc_adv.support import processor
from pc_adv.support.errors import InputError, ServerError
from pc_adv.support.files import staged
from pc_adv.support.resources import shortage

STORED = Path(__file__).parents[1] / "stored" / "1"
NO_SPACE = os.strerror(errno.ENOSPC)


@contextmanager
def room_for(size):
    """The system refuses to write past this size in any file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with mock.patch("sys.dont_write_bytecode", True):  # Python would store a module's cache cut short.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def command(work):
    app = runner.make_app("")
    app.command("work")(lambda: work())
    return lambda arguments: runner.run(app, "test", ["work"])


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["data"] = np.zeros(9000)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: np.save(path, np.zeros(1000, "float32")),  # NumPy says nothing of this one.
        lambda path: np.save(path, np.zeros(9000)),
        write_hdf5,
        lambda path: tf.io.write_file(str(path), "x" * 9000),
    ],
    ids=["short array", "long array", "h5py", "tensorflow"],
)
def test_a_full_disk_keeps_the_old_file_and_leaves_no_other(run_command, write):
    def work():
        with room_for(4096), staged(Path("out/file.npy")) as temporary:
            write(temporary)

    Path("out").mkdir()
    Path("out/file.npy").write_text("old")
    (line,) = run_command(command(work), status=2).err.splitlines()
    assert "The disk is full" in line
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {"file.npy": "old"}


def test_a_run_that_fills_the_disk_resumes(run_command):
    shutil.copytree(STORED / "unfinished", "run")
    flags = ["train", "--data", STORED / "data.npz", "--recipe", "run", "--limit", 2, "--out", "run"]
    environment.announce_device.cache_clear()
    with room_for(32_000):  # Enough for the state, and not for the model.
        failed = run_command(cli.main, *flags, status=2).err
    assert "so run/model.keras was not written" in failed
    assert failed.count("Computing on the ") == 1
    assert not list(Path("run").rglob("*.partial*"))
    assert "after epoch 2 of 2" in run_command(cli.main, *flags).err


@pytest.mark.parametrize("allocate", [np.ones, tf.ones])
def test_too_little_memory_is_one_line(run_command, allocate):
    (line,) = run_command(command(lambda: allocate((10**7, 10**7))), status=2).err.splitlines()
    assert "not enough memory" in line


def test_only_our_own_disk_counts():
    assert "The disk is full" in shortage(InputError(f"Cannot read data.npz: {NO_SPACE}."))
    assert shortage(ServerError(f"It answers 500: {NO_SPACE}.")) is None
    assert shortage(KeyError("a fault of ours")) is None


@pytest.mark.parametrize(
    "arguments",
    [
        "train --points 1000000000",
        "train --widths 1000000,1000000",
        "train-upsampler --data shapes --points 1000000000",
        "train-upsampler --data shapes --batch-size 1000000000",
        "defend robust --data shapes --out out --points 1000000000",
        "reproduce table3 --points 1000000000",
        "profile --batch-size 1000000000",
        "attack --window 1000000001",
    ],
)
def test_an_absurd_size_is_refused_before_any_work(run_command, monkeypatch, arguments):
    monkeypatch.delattr(runner, "start_backend")
    main = capsnet_gtsrb.cli.main if arguments.startswith("attack") else cli.main
    (line,) = run_command(main, *arguments.split(), status=2).err.splitlines()
    assert "GB of memory" in line
    assert arguments.split()[-2] in line


def test_a_gpu_is_seen_without_cuda_unless_it_is_hidden(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "nvidiactl").touch()
    assert not processor.has_nvidia_gpu(tmp_path)
    (tmp_path / "nvidia0").touch()
    assert processor.has_nvidia_gpu(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert not processor.has_nvidia_gpu(tmp_path)
