"""JAX, XLA and several replicas. A process chooses these before it starts, so most tests start their own."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import capsnet_gtsrb
import pc_adv
from pc_adv import PGD, LinfBall, Victim
from pc_adv.attacks import APGD, BIM
from pc_adv.attacks.access import Access
from pc_adv.dupnet import DUPNet
from pc_adv.gvg import GvGPointNet2
from pc_adv.pointnet import PointNet
from pc_adv.pooling.registry import POOLINGS
from pc_adv.results.checkpoints import read_card
from tests.helpers import disturb, normal, process, small_classifier
from tests.signs.helpers import noise

UNDER_JAX = """
import pathlib, sys
sys.modules["tensorflow"] = None  # Importing it now fails.
import jax, numpy as np, capsnet_gtsrb.domain, pc_adv
from pc_adv.attacks.access import Access
from pc_adv.attacks import APGD, BIM
from pc_adv.cli import main

for path in sorted(pathlib.Path().glob("*.keras")):
    # Compiling these tiny models outlasts running them. But unoptimised, XLA gets PointNet++'s gradient wrong.
    jax.config.update("jax_disable_most_optimizations", path.stem not in ("gvg", "dupnet"))
    victim, inputs = pc_adv.load_victim(path), np.load(path.with_suffix(".npy"))
    labels = victim.predictions(inputs)
    np.savez(path.with_suffix(".npz"), scores=victim.scores(inputs), gradient=Access(victim).gradient(inputs, labels))
victim, inputs = pc_adv.load_victim("max.keras"), np.load("max.npy")
for attack in (BIM(steps=5), APGD(steps=5, random_start=False, surrogate="smooth")):
    outcome = pc_adv.run_attack(attack, victim, pc_adv.LinfBall(0.02), inputs, victim.predictions(inputs))
    np.save(attack.name, outcome.adversarial)
try:
    main(sys.argv[1:])
finally:
    np.save("trained", pc_adv.load_victim("run").scores(inputs))
"""
TWO_DEVICES = """
import sys, tensorflow as tf
(processor,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
from pc_adv.cli import main
main(sys.argv[1:])
"""


def repeating(run):
    return ["train", "--data", "shapes", "--recipe", str(run.folder), "--limit", "64", "--out", "run"]


def assert_as_good_as(run):
    card = read_card("run")
    assert card["clean_accuracy"] > run.card["clean_accuracy"] - 0.1
    assert card["pgd_accuracy"] > run.card["pgd_accuracy"] - 0.15
    return card


@pytest.mark.parametrize("with_defences", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_jax_agrees_with_tensorflow_and_trains_what_tensorflow_exports(monkeypatch, trained_run, with_defences):
    clouds, images = normal(3, 16, 3), noise(2, 32, 32, 3) / np.float32(255)
    jobs = {name: (disturb(small_classifier(pooling=name)), clouds) for name in POOLINGS}
    jobs |= {name: (disturb(small_classifier(backbone=name)), clouds) for name in ("deepsets", "dss")}
    if with_defences:
        jobs["gvg"] = disturb(GvGPointNet2(3, radius=1.0)), clouds[:1] / 4
        jobs["dupnet"] = DUPNet(disturb(PointNet(3)), pc_adv.load_model("punet")), clouds[:1] / 4
    jobs |= {
        "lenet": (capsnet_gtsrb.LeNet(3), images),
        "capsnet": (capsnet_gtsrb.CapsuleNet(3, filters=4, capsule_types=1), images),
    }
    for name, (model, inputs) in jobs.items():
        model.save(f"{name}.keras")
        np.save(name, inputs)
    with monkeypatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "jax")
        finished = process("-c", UNDER_JAX, *repeating(trained_run))
    assert finished.returncode == 0, finished.stderr

    for name, (model, inputs) in jobs.items():
        victim, theirs = Victim(model), np.load(f"{name}.npz")
        gradient = Access(victim).gradient(inputs, victim.predictions(inputs))
        np.testing.assert_allclose(theirs["scores"], victim.scores(inputs), atol=1e-4, err_msg=name)
        np.testing.assert_allclose(theirs["gradient"], gradient, atol=1e-3 * np.abs(gradient).max(), err_msg=name)
    victim = Victim(jobs["max"][0])
    for attack in (BIM(steps=5), APGD(steps=5, random_start=False, surrogate="smooth")):
        outcome = pc_adv.run_attack(attack, victim, LinfBall(0.02), clouds, victim.predictions(clouds))
        assert np.isclose(np.load(f"{attack.name}.npy"), outcome.adversarial, atol=1e-5).mean() > 0.97
    assert "jax" in assert_as_good_as(trained_run)["versions"]
    pc_adv.export(pc_adv.load_model("run"), "base")
    np.testing.assert_allclose(pc_adv.load_victim("base").scores(clouds), np.load("trained.npy"), atol=1e-4)


@pytest.mark.parametrize("pooling", ["max", pytest.param("median", marks=pytest.mark.slow), "deepsym"])
def test_the_path_for_gpus_attacks_and_trains_under_xla(monkeypatch, shapes, pooling):
    model, clouds = disturb(small_classifier(8, pooling, points=64)), normal(5, 64, 3)
    labels, attack = Victim(model).predictions(clouds), PGD(steps=3, random_start=False)
    usual = pc_adv.run_attack(attack, Victim(model), LinfBall(0.02), clouds, labels)
    monkeypatch.setenv("PC_ADV_XLA", "1")
    compiled = pc_adv.run_attack(attack, Victim(model), LinfBall(0.02), clouds, labels)
    assert np.isclose(compiled.adversarial, usual.adversarial, atol=1e-6).mean() > 0.98
    if pooling == "max":
        history = pc_adv.train(model, shapes[0].sample(270), shapes[1], pc_adv.get_recipe(epochs=2), limit=1).history
        assert history[1]["loss"] < history[0]["loss"]


@pytest.mark.slow
def test_two_logical_devices_train_as_one_does(trained_run):
    finished = process("-c", TWO_DEVICES, *repeating(trained_run))
    assert finished.returncode == 0, finished.stderr
    assert assert_as_good_as(trained_run)["replicas"] == 2


@pytest.mark.slow
def test_two_workers_train_as_one_does_and_only_the_chief_stores(trained_run):
    with socket.socket() as first, socket.socket() as second:
        for own in (first, second):
            own.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{own.getsockname()[1]}" for own in (first, second)]}
    Path("elsewhere").mkdir()
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "pc_adv", *repeating(trained_run), "--json"],
            cwd=folder,
            env=os.environ
            | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index, folder in enumerate((".", "elsewhere"))
    ]
    try:
        printed = [worker.communicate(timeout=300) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], printed
    card = assert_as_good_as(trained_run)
    assert card["replicas"] == 2
    assert {json.loads(out)["settings"]["model"]["sha256"] for out, _ in printed} == {card["model"]["sha256"]}
    assert not list(Path("elsewhere").iterdir())


def test_a_faulty_cluster_is_one_message(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {}}')
    finished = process("-m", "pc_adv", "train", "--data", "shapes")
    assert (finished.returncode, finished.stderr.count("\n")) == (2, 1)
    assert "TF_CONFIG does not name this task" in finished.stderr
