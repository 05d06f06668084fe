"""A SavedModel on disk as a model."""

from pathlib import Path
from typing import Any, Self

from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.results.checkpoints import MODEL_FILE
from pc_adv.results.formats import read_json
from pc_adv.support.errors import InputError, first_line
from pc_adv.victims.abilities import Abilities, DefenceSpec
from pc_adv.victims.adapter import weights_hash
from pc_adv.victims.adapters.layout import DESCRIPTION_FILE, find_saved_model
from pc_adv.victims.adapters.signatures import ServedModel, TensorInfo, choose_signature


class SavedModel(ServedModel):
    """One signature as a differentiable function from inputs to scores."""

    @classmethod
    def accepts(cls, source: str) -> bool:
        return Path(source).is_dir() and not Path(source, MODEL_FILE).exists() and bool(find_saved_model(Path(source)))

    @classmethod
    def load(cls, source: str, **options: Any) -> Self:
        backend.require_tensorflow("A SavedModel")
        return cls(find_saved_model(Path(source)) or Path(source), **options)

    def __init__(self, folder: Path, signature: str | None = None, output: str | None = None) -> None:
        self.model, self._folder = self, folder
        self._copies: dict[tuple[str, ...], Any] = {}
        loaded = self._loaded()
        self._signature = choose_signature(str(folder), loaded.signatures, signature)
        serve = loaded.signatures[self._signature]
        inputs, outputs = serve.structured_input_signature[1], serve.structured_outputs
        description = read_json(folder / DESCRIPTION_FILE) if (folder / DESCRIPTION_FILE).exists() else {}
        super().__init__(str(folder), _tensors(inputs), _tensors(outputs), output, description)
        self._defence = description.get("defence")
        self._dtype = inputs[self.input_name].dtype
        self.weights = getattr(loaded, "weights", serve.variables)
        self.trainable_weights = [weight for weight in self.weights if weight.trainable]

    def scores(self, inputs: Tensor) -> Tensor:
        if self.fixed_batch is None:
            return self._serve(inputs)
        import tensorflow as tf

        # Many TF1 graphs take one batch size only.
        count = tf.shape(inputs)[0]
        rows = tf.reshape(tf.range(count + -count % self.fixed_batch) % count, (-1, self.fixed_batch))
        scores = tf.map_fn(self._serve, tf.gather(inputs, rows))
        return tf.reshape(scores, (-1, scores.shape[-1]))[:count]

    def describe(self) -> dict[str, Any]:
        return {"sha256": weights_hash(self.weights)}

    def abilities(self) -> Abilities:
        """GvG's adaptive attacks need layers that an export does not show. DUP-Net's only need its gradient."""

        def refuse(attack: Any) -> tuple[()]:
            if attack.needs_gradient:
                raise InputError(
                    f"{self._folder} is an export of GvG, whose adaptive attacks need the Keras model. "
                    "Attack that, or pass `oblivious` for a figure that flatters the defence."
                )
            return ()

        defence = DefenceSpec(name="GvG", adaptive_attacks=refuse) if self._defence == "GvG" else None
        return Abilities(compiles=True, gradient=True, defence=defence)

    def _serve(self, inputs: Tensor) -> Tensor:
        outputs = self._loaded().signatures[self._signature](**{self.input_name: ops.cast(inputs, self._dtype.name)})
        return ops.cast(outputs[self.output_name], "float32")

    def _loaded(self) -> Any:
        """A loaded function keeps the first backward pass that is made for it, so each relaxed one has its own copy."""
        import tensorflow as tf

        from pc_adv.backend.tf_relaxation import relaxed_operations

        key = relaxed_operations()
        if key not in self._copies:
            try:
                with tf.init_scope():
                    self._copies[key] = tf.saved_model.load(str(self._folder))
            except Exception as error:
                raise InputError(f"Cannot load the SavedModel {self._folder}: {first_line(error)}.") from error
        return self._copies[key]


def _tensors(specs: dict[str, Any]) -> dict[str, TensorInfo]:
    return {
        name: TensorInfo(None if spec.shape.rank is None else tuple(spec.shape), spec.dtype.is_floating)
        for name, spec in specs.items()
    }
