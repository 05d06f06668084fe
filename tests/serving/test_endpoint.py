import json
import os
import shutil
import socket
import time
from pathlib import Path

import httpx
import numpy as np
import pytest

import capsnet_gtsrb
import capsnet_gtsrb.cli
import pc_adv
from capsnet_gtsrb.data.images import write_image
from pc_adv import InputError, LinfBall, cli
from pc_adv.attacks import NES, Patches
from pc_adv.victims.adapters import endpoint
from tests.helpers import linear_model, normal
from tests.serving.stand_in import StandIn
from tests.signs.helpers import linear_victim, noise

CLOUDS = normal(5, 64, 3)


@pytest.fixture(scope="module")
def root(tmp_path_factory, trained_run):
    root = tmp_path_factory.mktemp("served")
    pc_adv.export(pc_adv.load_model(trained_run.folder), root / "ours")
    capsnet_gtsrb.export(linear_victim(bounds=(0, 1), scale=0.3), root / "signs")
    linear_model(normal(64, 3, 8) / 9).export(root / "theirs/3", verbose=False)
    return root


@pytest.fixture(scope="module")
def running(root):
    with StandIn(root) as server:
        yield server
        server.shutdown()


@pytest.fixture
def server(running, monkeypatch):
    monkeypatch.setattr(endpoint, "_FIRST_WAIT", 0.001)
    running.requests, running.sabotage = [], lambda number: None
    return running


@pytest.fixture(params=["stand-in", "real"])
def served(request, server, root):
    """A URL and the export that it serves."""
    if request.param == "stand-in":
        return f"{server.url}/ours", root / "ours"
    if not os.environ.get("PC_ADV_TEST_SERVER"):
        pytest.skip(
            "needs TF Serving: set PC_ADV_TEST_SERVER to a cloud model's URL, and PC_ADV_TEST_EXPORT to its base"
        )
    return os.environ["PC_ADV_TEST_SERVER"], Path(os.environ["PC_ADV_TEST_EXPORT"])


@pytest.mark.parametrize("attack", [Patches(queries=60), NES(queries=100)], ids=lambda attack: attack.name)
def test_a_seeded_attack_is_the_same_through_a_server(served, shapes, attack):
    remote, local = map(pc_adv.load_victim, served)
    assert remote.describe()["sha256"] == local.describe()["sha256"]
    assert remote.spec.class_names == local.spec.class_names
    clouds = shapes[1].sample(8).inputs()
    there, here = (
        pc_adv.run_attack(attack, v, LinfBall(0.2), clouds, local.predictions(clouds)) for v in (remote, local)
    )
    assert here.success.any()
    np.testing.assert_array_equal(there.queries, here.queries)
    np.testing.assert_array_equal(there.adversarial, here.adversarial)


def test_the_stored_request_is_answered(served):
    url, base = served
    body = max(base.glob("*/assets.extra/request.json")).read_bytes()
    (answer,) = httpx.post(f"{url}:predict", content=body).json()["predictions"]
    expected = pc_adv.load_victim(base).scores(json.loads(body)["instances"])
    np.testing.assert_allclose([answer["scores"]], expected, atol=1e-4)


def test_someone_elses_signature_in_batches_over_one_connection(server, root):
    victim = pc_adv.load_victim(f"{server.url}/theirs:predict#batch=2")
    assert (victim.spec.shape, victim.describe()["address"]) == ((64, 3), f"{server.url}/theirs/versions/3")
    np.testing.assert_allclose(victim.scores(CLOUDS), pc_adv.load_victim(root / "theirs").scores(CLOUDS), atol=1e-5)
    assert len(server.requests) == 1 + 3
    assert len({port for port, _ in server.requests}) == 1


def test_a_busy_server_is_retried_a_bounded_number_of_times(server):
    victim = pc_adv.load_victim(f"{server.url}/theirs#retries=3")
    server.sabotage = {2: (429, {}), 3: (503, {}), 4: "drop"}.get
    assert victim.scores(CLOUDS).shape == (5, 8)
    server.requests, server.sabotage = [], lambda number: (503, {})
    with pytest.raises(InputError, match="still answers 503 after 4 tries"):
        victim.scores(CLOUDS)
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("status", "said", "cure"),
    [
        (429, "OOM when allocating tensor with shape[5,64,1024]", "out of memory"),
        (504, "Timed out waiting for notification", "rest_api_timeout_in_ms"),
        (400, "Task size 5 is larger than maximum input batch size 2", "max_batch_size"),
    ],
)
def test_a_request_that_is_too_large_is_split(server, status, said, cure):
    victim = pc_adv.load_victim(f"{server.url}/theirs")
    expected, refusal = victim.scores(CLOUDS), (status, {"error": said})
    server.requests, server.sabotage = [], {1: refusal, 2: refusal}.get
    np.testing.assert_allclose(victim.scores(CLOUDS), expected, atol=1e-5)
    assert len(server.requests) == 2 + 3  # Of 5 and 3 clouds, and then of 2, 2 and 1.
    server.sabotage = lambda number: refusal
    with pytest.raises(InputError, match=cure):
        victim.scores(CLOUDS)


def test_the_rate_limit_spaces_requests(server, monkeypatch):
    victim, waits = pc_adv.load_victim(f"{server.url}/theirs#rate=0.01,batch=1"), []
    monkeypatch.setattr(time, "sleep", waits.append)
    victim.scores(CLOUDS)
    assert waits == pytest.approx([100] * 5, rel=0.5)


def test_the_authorisation_is_sent_and_never_shown(server, monkeypatch, run_command):
    monkeypatch.setenv("PC_ADV_AUTHORIZATION", "Bearer s3cret")
    flags = ["evaluate", f"{server.url}/ours", "--data", "shapes", "--attack", "none", "--limit", 4]
    printed = run_command(cli.main, *flags, "--out", "out", "--json")
    assert {headers["Authorization"] for _, headers in server.requests} == {"Bearer s3cret"}
    server.sabotage = lambda number: (400, {"error": "bad token s3cret"})
    refused = run_command(cli.main, *flags, status=2)
    assert "bad token" in refused.err
    assert "s3cret" not in printed.out + printed.err + refused.err + Path("out/result.json").read_text()


@pytest.mark.parametrize(
    ("address", "third_answer", "message"),
    [
        ("URL/missing", None, "Check the model's name"),
        ("URL/ours#signature=other", None, "no signature 'other'"),
        ("URL/ours#speed=9", None, "NAME=VALUE pairs"),
        ("URL/ours?key=1", None, "no password or query"),
        ("URL", None, "names no model"),
        ("DEAD", None, "Check that the server runs"),
        ("SILENT#timeout=0.05", None, "does not answer in time"),
        ("URL/ours", (200, {"outputs": [[float("nan")] * 8]}), "NaN or infinite scores"),
        ("URL/ours", (200, {"outputs": [1, 2]}), "one row of scores"),
        ("URL/ours", (401, {}), "PC_ADV_AUTHORIZATION"),
        ("URL/ours", (502, "<html>"), "not as TF Serving does"),
    ],
)
def test_a_failure_is_one_clear_message(server, run_command, address, third_answer, message):
    np.save("cloud.npy", CLOUDS[0])
    server.sabotage = {3: third_answer}.get
    with socket.socket() as own:  # Ours, so that nothing else can be listening there.
        own.bind(("127.0.0.1", 0))
        if "SILENT" in address:
            own.listen()
        mute = f"http://127.0.0.1:{own.getsockname()[1]}/v1/models/ours"
        url = address.replace("URL", server.url).replace("DEAD", mute).replace("SILENT", mute)
        (line,) = run_command(cli.main, "predict", url, "cloud.npy", status=2).err.splitlines()
    assert message in line


def test_a_gradient_attack_on_a_server_names_the_alternative(server, run_command):
    assert "--attack nes" in run_command(cli.main, "evaluate", f"{server.url}/ours", "--data", "shapes", status=2).err


def test_an_evaluation_that_loses_its_server_resumes(server, run_command):
    flags = ["evaluate", f"{server.url}/ours#retries=0", "--data", "shapes", "--attack", "patches", "--queries", 10]
    flags += ["--limit", 12, "--batch-size", 4]
    run_command(cli.main, *flags, "--out", "whole")
    needed, server.requests = len(server.requests), []
    server.sabotage = lambda number: "drop" if number == needed - 3 else None
    assert "Repeat the command to resume" in run_command(cli.main, *flags, "--out", "out", status=2).err
    assert "2 of 3 steps are already" in run_command(cli.main, *flags, "--out", "out").err
    assert Path("out/adversarial.npy").read_bytes() == Path("whole/adversarial.npy").read_bytes()


def test_a_capsattack_that_loses_its_server_resumes_to_the_local_result(server, root, run_command):
    write_image(Path("sign.png"), noise(6, 5, 3))
    flags = [
        "attack",
        "--image",
        "sign.png",
        "--changes",
        1,
        "--max-iterations",
        3,
        "--until-d-max",
        "--json",
        "--model",
    ]
    local = json.loads(run_command(capsnet_gtsrb.cli.main, *flags, root / "signs", "--out", "local").out)
    server.sabotage = {15: "drop"}.get
    remote = [*flags, f"{server.url}/signs#retries=0"]
    assert "Repeat the command to resume" in run_command(capsnet_gtsrb.cli.main, *remote, status=2).err
    printed = run_command(capsnet_gtsrb.cli.main, *remote)
    assert "Resuming runs/attack after iteration 2" in printed.err
    assert json.loads(printed.out)["queries"] == local["queries"]
    assert Path("runs/attack/adversarial.png").read_bytes() == Path("local/adversarial.png").read_bytes()
    assert not Path("runs/attack/progress.json").exists()


def test_a_run_keeps_the_version_that_it_started_on(tmp_path):
    def export(bias):
        pc_adv.export(linear_model(np.zeros((64, 3, 2)), np.array(bias)), tmp_path / "model")

    export([3.0, 0.0])
    with StandIn(tmp_path) as server:
        victim = pc_adv.load_victim(f"{server.url}/model")
        export([0.0, 3.0])
        assert (victim.predictions(CLOUDS)[0], pc_adv.load_victim(f"{server.url}/model").predictions(CLOUDS)[0]) == (
            0,
            1,
        )
        shutil.rmtree(tmp_path / "model/1")  # As TF Serving unloads it.
        with pytest.raises(InputError, match=r"The model changed on the server.*versions/1"):
            victim.scores(CLOUDS)
        server.shutdown()
