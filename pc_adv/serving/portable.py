"""Writing a model as one ONNX or TFLite file, and checking that file in the runtime that will run it."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from pc_adv.data.examples import Examples
from pc_adv.evaluation.readings import settled
from pc_adv.support.errors import InputError, first_line, require_choice
from pc_adv.support.extras import is_torch_module, require_extra
from pc_adv.support.files import refuse_to_replace, staged
from pc_adv.support.terminal import log, quiet
from pc_adv.victims.adapters.deployed import DESCRIPTION_KEY, OPSET
from pc_adv.victims.loading import load_victim
from pc_adv.victims.victim import Victim

FORMATS = ("savedmodel", "onnx", "tflite")
_NEEDED = {"onnx": ("onnxruntime", "tf2onnx"), "tflite": ("ai_edge_litert",)}
_TOLERANCE = 1e-3  # Of the largest score.
_CALIBRATED, _CHECKED, _LEAST_AGREEMENT = 256, 128, 0.8  # Examples, examples, and a share of their labels.
# Nearly all the work is in these. Preprocessing and normalisation often need more than 256 levels.
_QUANTISED = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "MAX_POOL_2D", "AVERAGE_POOL_2D", "REDUCE_MAX"}


def format_of(out: Path, format: str | None, calibration: Examples | None) -> str:
    """The one that was asked for, or else the one that the suffix of `out` names."""
    suffix = out.suffix.lower().removeprefix(".")
    require_choice("`format`", chosen := (format or (suffix if suffix in FORMATS else "savedmodel")).lower(), FORMATS)
    if suffix in FORMATS and suffix != chosen:
        raise InputError(f"{out} does not suit `format={chosen!r}`. Change one of them.")
    if calibration is not None and chosen != "tflite":
        raise InputError("Only a TFLite file is quantised. Give `format='tflite'`.")
    return chosen


def export_file(
    victim: Victim,
    out: Path,
    format: str,
    shape: Sequence[int | None],
    samples: Sequence[np.ndarray],
    calibration: Examples | None,
    overwrite: bool,
) -> Path:
    """Write the victim's plain forward pass, check it, and return the file.

    Args:
        out: The file, with or without its suffix, or a folder for it.
        shape: One example's. TFLite gets that of the first of the `samples`, and a batch of one.
        samples: Batches on which the file must give the model's scores.
        calibration: Examples from which to quantise to int8. Others of them check that it keeps most labels.
    """
    path = out / f"model.{format}" if out.is_dir() else out
    path = path if path.suffix.lower() == f".{format}" else path.with_name(f"{path.name}.{format}")
    refuse_to_replace([path], overwrite)
    require_extra(format, f"Export as {format}", *_NEEDED[format])
    shown = [] if calibration is None else _shuffled(victim, calibration)
    if format == "tflite":
        samples = [np.array(shown[-_CHECKED:]) if shown else np.resize(samples[0], (2, *samples[0].shape[1:]))]
    victim.passes.detect_randomness(samples[0][:8])
    is_torch = is_torch_module(victim.model)
    if victim.abilities.defence or victim.abilities.is_random:
        raise InputError("A defended or random model is exported only as a SavedModel, which an audit can see into.")
    if not (victim.abilities.compiles or (is_torch and format == "onnx")):
        raise InputError("Only a Keras or TensorFlow model can be exported, or a PyTorch module as ONNX.")
    described = victim.describe() | {name: getattr(victim.spec, name) for name in ("class_names", "points", "sampling")}
    described = {name: value for name, value in described.items() if name != "output" and (is_torch or name != "feed")}
    description = json.dumps({DESCRIPTION_KEY: described})
    with staged(path) as temporary:
        try:
            with quiet():
                if format == "tflite":
                    content = _tflite(victim, samples[0].shape[1:], shown[:_CALIBRATED], description)
                else:
                    graph = _from_torch(victim, samples[0]) if is_torch else _from_tensorflow(victim, shape)
                    graph.doc_string = description
                    content = graph.SerializeToString()
        except Exception as error:
            raise InputError(f"The model cannot be converted to {format}: {_cause(error)}.") from error
        temporary.write_bytes(content)
        _check(victim, load_victim(temporary), samples, is_quantised=bool(shown))
    return path


def _shuffled(victim: Victim, calibration: Examples) -> list[np.ndarray]:
    examples = settled(victim, calibration)[1].sample(_CALIBRATED + _CHECKED)
    return list(np.random.default_rng(0).permutation(examples.inputs()))


def _forward(victim: Victim) -> Any:
    passes = victim.passes
    return tf.function(lambda inputs: {"scores": passes.outputs.as_scores(passes.forward(inputs))}, autograph=False)


def _from_tensorflow(victim: Victim, shape: Sequence[int | None]) -> Any:
    import tf2onnx

    inputs = [tf.TensorSpec((None, *shape), name="inputs")]
    return tf2onnx.convert.from_function(_forward(victim), inputs, opset=OPSET)[0]


def _from_torch(victim: Victim, sample: np.ndarray) -> Any:
    """The file takes what the module takes. Its description has any feed, for an audit to put before it."""
    require_extra("onnx", "Exporting a PyTorch module", "onnxscript")
    from pc_adv.backend.torch_files import as_onnx

    fed = victim.passes.adapter.fed(np.resize(sample, (2, *sample.shape[1:])))
    return as_onnx(victim.model, fed, victim.passes.outputs.chosen, OPSET)


def _tflite(victim: Victim, shape: Sequence[int], calibration: Sequence[np.ndarray], description: str) -> bytes:
    from ai_edge_litert import schema_py_generated as schema
    from tensorflow.lite.tools import flatbuffer_utils

    def batches() -> Iterator[list[np.ndarray]]:
        return ([example[None]] for example in calibration)

    traced = _forward(victim).get_concrete_function(tf.TensorSpec((1, *shape), name="inputs"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([convert_variables_to_constants_v2(traced)])
    if calibration:
        converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], batches
        others = [name for name in vars(schema.BuiltinOperator) if name.isupper() and name not in _QUANTISED]
        # The debugger is the converter's only public way to leave some operations in float.
        tools = tf.lite.experimental
        options = {"debug_dataset": batches, "debug_options": tools.QuantizationDebugOptions(denylisted_ops=others)}
        content = tools.QuantizationDebugger(converter=converter, **options).get_nondebug_quantized_model()
    else:
        content = converter.convert()
    model = flatbuffer_utils.convert_bytearray_to_object(content)
    model.description = description
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _cause(error: Exception) -> str:
    """The TFLite converter names the operations that it lacks far below its first line."""
    lacking = re.search(r"TF Select ops: (.*)", str(error))
    return f"it has no {lacking[1].strip()}" if lacking else first_line(error)


def _check(source: Victim, exported: Victim, samples: Sequence[np.ndarray], *, is_quantised: bool) -> None:
    for sample in samples:
        if exported.spec.fixed_length not in (None, sample.shape[1]):  # The module's own code has fixed that axis.
            continue
        batches = np.array_split(sample, -(-len(sample) // 32))
        expected = np.concatenate(list(map(source.scores, batches)))
        scores = np.concatenate(list(map(exported.passes.adapter.scores, batches)))
        scores = np.asarray(source.passes.outputs.as_scores(scores.reshape(len(sample), -1)))
        agreement, difference = np.mean(expected.argmax(1) == scores.argmax(1)), np.abs(scores - expected).max()
        if is_quantised and agreement < _LEAST_AGREEMENT:
            raise InputError(f"In int8 the model keeps only {agreement:.0%} of its labels, so no file was made.")
        if is_quantised:
            log.warning(f"In int8 the model keeps {agreement:.1%} of its labels on {len(sample)} examples.")
        elif not difference <= _TOLERANCE * max(1, np.abs(expected).max()):
            raise InputError(f"The file's scores differ from the model's by {difference:.2g}, so none was made.")
