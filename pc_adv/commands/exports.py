"""The `export` command."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from pc_adv.commands import display, options, runner
from pc_adv.victims.adapters.layout import REQUEST_FILE

_PORT = 8501


def export(
    model: options.KerasModel,
    out: Annotated[Path, typer.Option(metavar="BASE", help="The folder of versions. The next free one is written.")],
    described: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Write a SavedModel for TF Serving."""
    runner.start_backend(tensorflow_only=True)
    folder = described.program.api.export(described.open(model), out)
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
