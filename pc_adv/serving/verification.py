"""Checking an export as the stock server would meet it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from pc_adv import backend
from pc_adv.support.errors import InputError, first_line
from pc_adv.victims.adapters.layout import GRAPH_FILE

_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Request:
    """A batch for one signature, and the Keras model's scores for it."""

    signature: str
    input_name: str
    inputs: np.ndarray
    scores: np.ndarray


def verify(folder: Path, requests: Sequence[Request], *, compare: bool) -> None:
    """Refuse an export that needs more than stock operations, fails in graph mode or, if `compare`, answers wrongly."""
    (graph,) = saved_model_pb2.SavedModel.FromString((folder / GRAPH_FILE).read_bytes()).meta_graphs
    _check_operations(graph.graph_def)
    try:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session, backend.full_precision():
            signatures = _load(session, folder).signature_def
            answers = [_answer(session, signatures[request.signature], request) for request in requests]
    except tf.errors.OpError as error:
        raise InputError(f"The export fails as a server would run it: {first_line(error)}. None was made.") from error
    for request, scores in zip(requests, answers, strict=True) if compare else ():
        difference = np.abs(scores - request.scores).max()
        if not difference <= _TOLERANCE * max(1, np.abs(request.scores).max()):
            raise InputError(
                f"The export's {request.signature} differs from the Keras model by {difference:.2g}, so none was made. "
                "Look for a layer whose Python code depends on the input's values or size."
            )


def _load(session: tf.compat.v1.Session, folder: Path) -> Any:
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel("ERROR")  # It calls the graph-mode loader deprecated, but that is how the server loads.
    try:
        return tf.compat.v1.saved_model.loader.load(session, ["serve"], str(folder))
    finally:
        logger.setLevel(level)


def _answer(session: tf.compat.v1.Session, signature: Any, request: Request) -> Any:
    return session.run(signature.outputs["scores"].name, {signature.inputs[request.input_name].name: request.inputs})


def _check_operations(graph: Any) -> None:
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    operations = {node.op for node in nodes} - {function.signature.name for function in functions}
    if foreign := sorted(name for name in operations if "PyFunc" in name or not hasattr(tf.raw_ops, name)):
        raise InputError(f"The model uses {', '.join(foreign)}, which TF Serving cannot run. Rewrite it in keras.ops.")
    if any("_XlaMustCompile" in item.attr and item.attr["_XlaMustCompile"].b for item in (*nodes, *functions)):
        raise InputError("The model forces XLA, which TF Serving has off. Remove jit_compile=True from its layers.")
