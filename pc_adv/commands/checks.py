"""The `check` command."""

from typing import Annotated

import numpy as np
import typer

import pc_adv
from pc_adv.commands import display, options, runner
from pc_adv.commands.program import Program
from pc_adv.support.errors import InputError


def check(
    program: Program,
    name: Annotated[str, typer.Argument(metavar="module:Class", help="Your class. Its settings may follow a #.")],
    model: Annotated[str | None, typer.Option(metavar="MODEL", help="For an adapter: a model that it opens.")] = None,
    as_json: options.Json = False,
) -> None:
    """Test your own threat, attack, defence, objective, adapter or pooling against its interface."""
    runner.start_backend()
    import keras

    from pc_adv import conformance
    from pc_adv.support.plugins import build_layer, build_plugin, import_object

    found, random = import_object(name.partition("#")[0]), np.random.default_rng(0)
    kinds = (pc_adv.Threat, pc_adv.Attack, pc_adv.Defence, pc_adv.Objective, pc_adv.Adapter, keras.Layer)
    kind = next((own for own in kinds if issubclass(found if isinstance(found, type) else type(found), own)), None)
    if kind is None:
        raise InputError(f"{name} is no subclass of Threat, Attack, Defence, Objective or Adapter, or a Keras layer.")
    if (kind is pc_adv.Adapter) != bool(model):
        raise InputError("An adapter is checked on a --model that it opens. Nothing else takes one.")
    shape = program.example_shape
    if model:
        declared = (found.load(model).spec.shape if found.accepts(model) else None) or shape
        shape = tuple(own or usual for own, usual in zip(declared, shape, strict=False))
    inputs = random.uniform(0.1, 0.9, (4, *shape)).astype(np.float32)
    if model:
        conformance.check_adapter(found, model, inputs)
    elif kind is keras.Layer:
        conformance.check_pooling(build_layer(found, name, 64, {}))
    else:
        getattr(conformance, f"check_{kind.__name__.lower()}")(build_plugin(name, kind), inputs)
    display.print_either(as_json, {"checked": name}, f"{name} keeps the promises of its interface.")
