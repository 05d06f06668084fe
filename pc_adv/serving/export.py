"""Writing a SavedModel for TF Serving."""

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.results.formats import FORMAT_VERSION, write_json
from pc_adv.serving.verification import Request, verify
from pc_adv.support.errors import InputError
from pc_adv.support.files import staged
from pc_adv.victims.adapters import layout
from pc_adv.victims.victim import Victim

NO_LABEL = -1


@dataclass(frozen=True)
class Interface:
    """What a domain's exports take.

    Attributes:
        name: The name of `serving_default`'s input.
        shape: One example's, with None for an open axis.
        raw: The input of `raw`.
        prepare: From that input to the model's, and whether each example could be used, in stock operations. It
            never fails on one example, since a server that batches would fail other clients' requests with it.
        samples: Batches for `serving_default`, on which the export is checked and warmed up.
        raw_sample: A batch of one for `raw`, which is also the stored example of a request.
    """

    name: str
    shape: tuple[int | None, ...]
    raw: tf.TensorSpec
    prepare: Callable[[Tensor], tuple[Tensor, Tensor]]
    samples: list[np.ndarray]
    raw_sample: np.ndarray


def export_saved_model(victim: Victim, base: Path, interface: Interface) -> Path:
    """Write the victim's plain forward pass as `base/<next version>`, check it, and return that folder."""
    if not victim.abilities.training:
        raise InputError("Only a Keras model can be exported as a SavedModel, with any defence built in.")
    if (base / layout.GRAPH_FILE).exists():
        raise InputError(f"{base} is one version of an export. Give `out` the folder that holds the versions.")
    # These answers also show what kind of scores they are, which the signatures need to know.
    victim.passes.detect_randomness(interface.samples[0])
    requests = [Request(layout.DEFAULT_SIGNATURE, interface.name, own, victim.scores(own)) for own in interface.samples]
    prepared, _ = interface.prepare(tf.constant(interface.raw_sample))
    requests.append(Request(layout.RAW_SIGNATURE, interface.raw.name, interface.raw_sample, victim.scores(prepared)))
    description = {**victim.describe(), "class_names": victim.spec.class_names, "points": victim.spec.points}
    description.pop("attacker", None)

    folder = base / str(max(layout.versions(base), default=0) + 1)
    # The server polls for numeric names, so it never sees the folder half-written or unchecked.
    with staged(folder) as temporary:
        _archive(victim, interface, description).write_out(str(temporary), verbose=False)
        write_json(temporary / layout.DESCRIPTION_FILE, description)
        (temporary / layout.REQUEST_FILE).write_text(_request_body(requests[-1]), encoding="utf-8")
        with tf.io.TFRecordWriter(str(temporary / layout.WARM_UP_FILE)) as writer:
            for request in requests:
                writer.write(_prediction_log(request))
        verify(temporary, requests, compare=not victim.abilities.is_random)
    return folder


def _archive(victim: Victim, interface: Interface, description: dict[str, Any]) -> keras.export.ExportArchive:
    model: keras.Model = victim.model

    def answer(scores: Tensor) -> dict[str, Tensor]:
        probabilities = scores if victim.spec.outputs in ("probabilities", "sigmoids") else ops.softmax(scores)
        label = tf.where(tf.reduce_any(tf.math.is_nan(scores), axis=-1), np.int64(NO_LABEL), tf.argmax(scores, axis=-1))
        return {"scores": scores, "probabilities": probabilities, "label": label}

    def scores_of(inputs: Tensor) -> Tensor:
        return victim.passes.scores_in(model(inputs, training=False))

    def serve(inputs: Tensor) -> dict[str, Tensor]:
        return answer(scores_of(inputs))

    def serve_raw(raw: Tensor) -> dict[str, Tensor]:
        inputs, is_usable = interface.prepare(raw)
        return answer(tf.where(is_usable[:, None], scores_of(inputs), np.nan))

    def describe(rows: Tensor) -> dict[str, Tensor]:
        # A server does not hand out `assets.extra`, so a client has no other way to the class names.
        return {"description": tf.fill(tf.shape(rows), json.dumps({"format_version": FORMAT_VERSION, **description}))}

    archive = keras.export.ExportArchive()
    archive.track(model)
    # In the model's own order, so that a result on the export records the same hash as one on the model.
    archive.add_variable_collection("weights", model.weights)
    inputs = tf.TensorSpec((None, *interface.shape), tf.float32, name=interface.name)
    archive.add_endpoint(layout.DEFAULT_SIGNATURE, serve, [inputs])
    archive.add_endpoint(layout.RAW_SIGNATURE, serve_raw, [interface.raw])
    archive.add_endpoint(layout.DESCRIBE_SIGNATURE, describe, [tf.TensorSpec((None,), tf.int32, name="rows")])
    return archive


def _request_body(request: Request) -> str:
    body = {"signature_name": request.signature, "instances": request.inputs.tolist()}
    return json.dumps(body, default=lambda content: {"b64": base64.b64encode(content).decode()}) + "\n"


def _prediction_log(request: Request) -> bytes:
    """A `PredictionLog` message. TensorFlow does not ship that class, and it is only nested strings."""
    model_spec = _field(1, _field(3, request.signature.encode()))
    tensor = tf.make_tensor_proto(request.inputs).SerializeToString()
    inputs = _field(2, _field(1, request.input_name.encode()) + _field(2, tensor))
    return _field(6, _field(1, model_spec + inputs))


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field."""
    header, length = [number << 3 | 2], len(content)
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length]) + content
