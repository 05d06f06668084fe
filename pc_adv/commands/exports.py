"""The `export` command."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from pc_adv.commands import display, options, runner
from pc_adv.support.errors import InputError
from pc_adv.victims.adapters.layout import REQUEST_FILE

_PORT = 8501


def export(
    *,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A Keras model. For ONNX, a PyTorch module too.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="The file, or the folder of a SavedModel's versions.")],
    format: Annotated[str | None, typer.Option(help="savedmodel, onnx or tflite. By default as --out ends.")] = None,
    quantise: Annotated[bool, typer.Option("--quantise", "--quantize", "--int8", help="TFLite in int8.")] = False,
    data: Annotated[str | None, typer.Option(help="For --quantise: its training part sets the ranges.")] = None,
    points: Annotated[int | None, typer.Option(min=2, help="A cloud's, if the model does not say.")] = None,
    overwrite: options.Overwrite = False,
    described: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Write a SavedModel for TF Serving, or an ONNX or TFLite file, and check its answers against the model's."""
    if quantise != bool(data):
        raise InputError("--quantise and --data go together: the data shows what ranges the 256 levels must cover.")
    runner.start_backend(tensorflow_only=True)
    program, victim, calibration = described.program, described.open(model), None
    victim = victim.declaring(points=points) if points else victim
    if data:
        victim, calibration = program.domain.training_data(victim, data)
    folder = program.api.export(victim, out, format=format, calibration=calibration, overwrite=overwrite)
    if folder.is_file():
        audit = shlex.join([program.name, "compare", model, str(folder), "--data", data or "DATA"])
        words = f"Wrote {folder}, and checked its answers against the model's. To audit both: {audit}"
        display.print_either(as_json, {"path": str(folder), "format": folder.suffix[1:].lower()}, words)
        return
    commands = serving_commands(folder)
    if as_json:
        display.print_json({"path": str(folder), "version": int(folder.name), **commands})
        return
    display.print_line(f"Wrote {folder}, and checked it in graph mode against the Keras model. To serve it:")
    display.print_line(f"  {commands['docker']}")
    display.print_line("And to query it with a synthetic example:")
    display.print_line(f"  {commands['curl']}")


def serving_commands(folder: Path) -> dict[str, str]:
    """Shell commands that serve the version in `folder` to this machine alone, and ask it about the stored example."""
    base = folder.parent.resolve()
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", base.name).strip("-") or "model"
    # Docker reads the value of --mount as a row of CSV.
    source = '"source={}"'.format(str(base).replace('"', '""')) if re.search(r'[,"\n]', str(base)) else f"source={base}"
    mount = f"type=bind,{source},target=/models/{name},readonly"
    docker = ["docker", "run", "--rm", "-p", f"127.0.0.1:{_PORT}:{_PORT}", "--mount", mount, "-e", f"MODEL_NAME={name}"]
    curl = ["curl", "-d", f"@{base / folder.name / REQUEST_FILE}", f"http://127.0.0.1:{_PORT}/v1/models/{name}:predict"]
    return {"docker": shlex.join([*docker, "tensorflow/serving"]), "curl": shlex.join(curl)}
