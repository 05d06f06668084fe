"""Tests that your own threat, attack, defence, adapter, objective or pooling keeps the promises of its interface.

Each raises `InputError` with the first promise that is broken. `inputs` is a float32 batch of at least four examples.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.attacks.base import Attack
from pc_adv.attacks.pgd import PGD
from pc_adv.attacks.random_search import RandomSearch
from pc_adv.attacks.running import make_task, run_attack
from pc_adv.data.examples import Examples
from pc_adv.evaluation.inspection import inspect
from pc_adv.support.errors import InputError, QueryOnlyError
from pc_adv.threats.balls import LinfBall
from pc_adv.threats.base import Threat
from pc_adv.training.objectives import Objective, TrainingStep
from pc_adv.victims.adapter import Adapter
from pc_adv.victims.defences import Defence
from pc_adv.victims.victim import Victim

__all__ = ["check_adapter", "check_attack", "check_defence", "check_objective", "check_pooling", "check_threat"]


def check_threat(threat: Threat, inputs: np.ndarray) -> None:
    """It changes nothing at its start, allows all that `epsilon` does and no more, and can be searched."""
    victim, labels = _almost_fooled(inputs)
    task = make_task(victim, threat, inputs, labels)[0]
    start, epsilon = task.start(), threat.epsilon
    _require(threat, "give parameters for each example", len(start) == len(inputs) and start.ndim > 1)
    is_neutral = _same(victim.logits(task.apply(start)), victim.logits(inputs)) and _same(task.sizes(start), 0)
    _require(threat, "change nothing at its start, where its size is 0", is_neutral)
    noise = np.random.default_rng(0).uniform(-1, 1, start.shape)
    far, near = task.project(start + 100 * epsilon * noise), start + 0.01 * epsilon * noise / start[0].size
    _require(threat, "give one size for each example", task.sizes(far).shape == (len(inputs),))
    _require(threat, "project to a size of at most epsilon", task.sizes(far).max() <= epsilon * 1.001)
    _require(threat, "allow a size of epsilon itself", task.sizes(far).max() >= epsilon * 0.99)
    is_kept = all(_same(task.project(own), own) for own in (start, far, task.project(near)))
    _require(threat, "leave allowed parameters as they are when it projects", is_kept)
    alone = task.rows(np.array([1]))
    is_apart = _same(alone.project(start[1:2] + 100 * epsilon * noise[1:2]), far[1:2])
    _require(threat, "treat each example alone", is_apart and _same(alone.apply(far[1:2]), task.apply(far)[1:2]))
    for attack in [RandomSearch(queries=50), *[PGD(steps=10, random_start=False)] * threat.is_differentiable]:
        outcome = run_attack(attack, victim, threat, inputs, labels)
        _require(threat, f"let {attack.describe()['title']} fool a model that is all but fooled", outcome.success.any())


def check_attack(attack: Attack, inputs: np.ndarray, threat: Threat | None = None) -> None:
    """It fools a model that is all but fooled, counts its queries, follows its seeds, and needs what it says."""
    (victim, labels), threat = _almost_fooled(inputs, has_gradient=attack.needs_gradient), threat or LinfBall(0.1)
    try:
        together, again = (run_attack(attack, victim, threat, inputs, labels) for _ in range(2))
    except QueryOnlyError as error:
        raise InputError(f"{attack.name} must declare needs_gradient = True, since it takes gradients.") from error
    _require(attack, "fool a linear model that is all but fooled", together.success.mean() > 0.5)
    _require(attack, "count its queries", together.queries.min() > 0)
    _require(attack, "take all its random numbers from task.seeds", _same(together.adversarial, again.adversarial))
    alone = run_attack(attack, victim, threat, inputs[1:2], labels[1:2], indices=np.array([1]))
    _require(attack, "treat each example alone, by its own seed", _same(alone.adversarial, together.adversarial[1:2]))


def check_defence(defence: Defence, inputs: np.ndarray) -> None:
    """It compiles with its randomness, treats each example alone, and lets a useful gradient through."""
    victim, labels = _almost_fooled(inputs)
    seen = inspect(defence.around(victim), Examples(inputs, labels), LinfBall(0.1), len(inputs))
    _require(defence, "have a gradient that points uphill, or say that it has none", seen.gradients == "exact")


def check_adapter(adapter: type[Adapter], source: str, inputs: np.ndarray) -> None:
    """It accepts `source` and not everything, scores any batch, and any gradient agrees with its scores."""
    _require(adapter, f"accept {source}, and not every name", adapter.accepts(source) and not adapter.accepts("?"))
    victim = Victim(adapter.load(source))
    inspect(victim, Examples(inputs, victim.predictions(inputs).clip(0)), LinfBall(0.1), len(inputs))
    alone, together = victim.logits(inputs[:1]), victim.logits(inputs)[:1]
    _require(adapter, "load the model in inference mode", _same(alone, together, 1e-2 * np.ptp(together)))


def check_objective(objective: Objective, inputs: np.ndarray) -> None:
    """Its loss is finite, uses the attack only if it says so, and teaches a linear model the labels."""
    victim, labels = _almost_fooled(inputs)[0], ops.convert_to_tensor(np.arange(len(inputs), dtype="int32") % 2)
    victim.scores(clean := ops.convert_to_tensor(inputs))
    attacked, kernel = clean + (0.01 if objective.needs_attack else np.nan), victim.model.layers[-1].kernel

    def loss_at(weights: Any) -> tuple[Any, Any]:
        with keras.StatelessScope([(kernel, weights)]):
            step = TrainingStep(victim, victim.model, clean, attacked, labels, LinfBall(1e-3), 1.0)
            loss = ops.mean(objective.loss(step))
        _require(objective, "run the model through step.logits or step.loss", step.scores is not None)
        return loss, (loss, step.scores)

    descend = backend.never_eager(lambda weights: backend.input_gradient(loss_at, weights))  # Bounds need a graph.
    weights = ops.zeros_like(kernel.value) + 1e-3 * kernel.value
    for _ in range(100):
        (loss, scores), gradient = descend(weights)
        _require(objective, "be finite, and use step.adversarial only with needs_attack", np.isfinite(loss))
        _require(objective, "have a gradient", gradient is not None and np.isfinite(gradient).all())
        weights = weights - 0.3 / inputs[0].size * ops.sign(gradient)
    _require(objective, "teach a linear model four labels", np.array_equal(np.argmax(scores, axis=1), labels))


def check_pooling(pooling: keras.layers.Layer, points: int = 64) -> None:
    """It maps `[batch, points, channels]` to `[batch, features]` in any order, has a gradient, and can be saved."""
    channels = getattr(pooling, "input_channels", None) or 8
    features = np.random.default_rng(0).normal(size=(4, points, channels)).astype(np.float32)
    pooled, gradient = backend.input_gradient(lambda own: (pooling(own),) * 2, ops.convert_to_tensor(features))
    _require(pooling, "give [batch, features]", len(pooled.shape) == 2 and pooled.shape[0] == 4)
    _require(pooling, "ignore the order of the points", _same(pooling(features[:, ::-1]), pooled))
    _require(pooling, "treat each example alone", _same(pooling(features[:1]), pooled[:1]))
    _require(pooling, "take another number of points", pooling(features[:, 1:]).shape == pooled.shape)
    _require(pooling, "have a finite gradient", gradient is not None and 0 < np.abs(gradient).sum() < np.inf)
    copy = type(pooling).from_config(pooling.get_config())
    copy(features)
    copy.set_weights(pooling.get_weights())
    _require(pooling, "return all its arguments from get_config", _same(copy(features), pooled))


def _almost_fooled(inputs: np.ndarray, *, has_gradient: bool = True) -> tuple[Victim, np.ndarray]:
    """A linear model of two classes, with all these inputs just on the side of the first, and their labels."""
    flat = inputs.reshape(len(inputs), -1).astype(np.float64)
    slope = np.random.default_rng(0).laplace(size=flat.shape[1])
    slope -= np.linalg.lstsq(flat, flat @ slope)[0]
    dense = keras.layers.Dense(2)
    model = keras.Sequential([keras.Input(inputs.shape[1:]), keras.layers.Flatten(), dense])
    dense.set_weights([np.stack([-slope, slope], axis=1), np.array([1e-3, 0])])
    function: Any = model if has_gradient else lambda batch: np.asarray(model(batch))
    is_image = inputs.ndim == 4 and 0 <= inputs.min() <= inputs.max() <= 1
    return Victim(function, bounds=(0, 1) if is_image else None), np.zeros(len(inputs), np.int64)


def _same(first: Any, second: Any, tolerance: float = 1e-4) -> bool:
    return bool(np.allclose(first, second, rtol=1e-4, atol=tolerance, equal_nan=True))


def _require(subject: Any, promise: str, is_kept: Any) -> None:
    if not is_kept:
        raise InputError(f"{getattr(subject, '__name__', type(subject).__name__)} must {promise}.")
