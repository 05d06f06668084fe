"""Whether a model gets as strong an audit in another framework or format. It needs the extras for those."""

import tempfile
import time
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
import typer

import capsnet_gtsrb
import pc_adv
from benchmarks import peers
from benchmarks.audits import Data
from pc_adv.attacks.running import make_task
from pc_adv.backend import environment
from pc_adv.clouds.fitting import load_for
from pc_adv.commands import display
from pc_adv.support.terminal import log


def in_pytorch(model: pc_adv.PointCloudClassifier) -> Any:
    """One of our max-pooling PointNets in stock layers, with its channels first."""
    import torch

    nn, layers = torch.nn, []
    for number, own in enumerate([*model.point_layers, *model.head, model.output_layer]):
        kernel, bias = (torch.tensor(values) for values in cast(Any, getattr(own, "dense", own)).get_weights())
        is_pointwise = number < len(model.point_layers)
        layers += [nn.AdaptiveMaxPool1d(1), nn.Flatten()] * (number == len(model.point_layers))
        layers.append(nn.Conv1d(*kernel.shape, 1) if is_pointwise else nn.Linear(*kernel.shape))
        layers[-1].load_state_dict({"weight": kernel.T.reshape(layers[-1].weight.shape), "bias": bias})
        if own is not model.output_layer:
            layers += [norm := nn.BatchNorm1d(len(bias), own.norm.epsilon), nn.ReLU(inplace=True)]
            names = ("weight", "bias", "running_mean", "running_var")
            norm.load_state_dict(dict(zip(names, map(torch.tensor, own.norm.get_weights()), strict=True)))
    return nn.Sequential(*layers)


def _print_audits(package: Any, victims: dict[str, Any], examples: pc_adv.Examples, threat: pc_adv.Threat) -> None:
    rows = []
    for name, victim in victims.items():
        started, audit = time.perf_counter(), package.audit(victim, examples, threat)
        accuracies = (f"{own:.1%}" for own in (audit.clean_accuracy, audit.robust_accuracy))
        rows.append([name, *accuracies, f"{time.perf_counter() - started:.0f}", ", ".join(audit.weaknesses)])
        log.info(" ".join(rows[-1]))
    display.print_table(["As", "Clean", "Audit", "Seconds", "Weak for"], rows)
    display.print_line(f"{len(examples)} examples of {examples.name} at {threat}, on {environment.hardware()}.")


def cloud_formats(data: Data, limit: int = 200, only: list[str] | None = None) -> None:
    """Audit `robust` in Keras, rebuilt in PyTorch, and exported to ONNX."""
    victim = pc_adv.load_victim("robust")
    examples = pc_adv.load_data(data).relabelled(victim.spec.class_names).sample(limit)
    with tempfile.TemporaryDirectory() as folder:
        file = pc_adv.export(victim, Path(folder, "robust.onnx"))
        victims = {"Keras": victim, "PyTorch": in_pytorch(victim.model), "ONNX": pc_adv.load_victim(file)}
        _print_audits(pc_adv, {name: victims[name] for name in only or victims}, examples, pc_adv.LinfBall(0.05))


def sign_formats(data: Data, limit: int = 200, levels: int = 2, only: list[str] | None = None) -> None:
    """Audit `lenet` in Keras, and exported to TFLite in float and in int8."""
    victims, (training, test) = {"Keras": capsnet_gtsrb.load_victim("lenet")}, capsnet_gtsrb.load_splits(data)
    with tempfile.TemporaryDirectory() as folder:
        for name, calibration in {"float": None, "int8": training}.items():
            file = capsnet_gtsrb.export(victims["Keras"], Path(folder, f"{name}.tflite"), calibration=calibration)
            victims[name] = capsnet_gtsrb.load_victim(file)
        chosen = {name: victims[name] for name in only or victims}
        _print_audits(capsnet_gtsrb, chosen, test.sample(limit), pc_adv.LinfBall(levels / 255))


def pytorch(
    model: str,
    weights: Annotated[Path, typer.Option()],
    data: Data,
    points: int = 64,
    epsilon: float = 0.05,
    limit: int = 200,
) -> None:
    """Audit a PyTorch module on `[batch, points, 3]`, beside a plain loop, Foolbox's PGD-200 and ART's APGD-100."""
    import torch

    victim, examples = load_for(pc_adv.load_victim(model, weights=weights), data, points=points)
    examples, threat = examples.sample(limit), pc_adv.LinfBall(epsilon)
    audit, module, inputs = pc_adv.audit(victim, examples, threat), victim.model.eval(), examples.inputs()
    task = make_task(victim, threat, inputs, examples.labels)[0]

    def holds(clouds: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return np.asarray(module(torch.tensor(task.project(clouds))).argmax(1).numpy() == examples.labels)

    torch.manual_seed(0)
    np.random.seed(0)  # ART's random starts.
    arguments = (module, victim.spec.classes, inputs, examples.labels, epsilon)
    figures = {"Clean, ours": audit.clean_accuracy, "Clean, a plain loop": holds(inputs).mean()}
    figures |= {"Our audit": audit.robust_accuracy}
    for name, attack in {"Foolbox PGD-200": peers.foolbox_on_torch, "ART APGD-100": peers.art_on_torch}.items():
        figures[name] = np.mean(holds(inputs) & holds(attack(*arguments)))
    display.print_table(list(figures), [[f"{own:.1%}" for own in figures.values()]])
    display.print_line(f"{len(examples)} examples of {examples.name} at {threat}. {peers.VERSIONS}.")
