"""Several processes that train one model. Only the chief needs the run's folder, so they need share no disk."""

import io
import json
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np

from pc_adv import backend
from pc_adv.results.journal import first_difference
from pc_adv.support.errors import InputError
from pc_adv.training.folder import RunFolder


def share_statistics(replicas: backend.Replicas, model: keras.Model) -> None:
    """Give all replicas the chief's batch-norm averages, so that all validate alike and stop at the same epoch."""
    if replicas.count > 1:
        own = io.BytesIO()
        np.savez(own, *(weight.numpy() for weight in model.non_trainable_weights))
        chiefs = np.load(io.BytesIO(replicas.from_chief(own.getvalue())), allow_pickle=False)
        for weight, values in zip(model.non_trainable_weights, chiefs.values(), strict=True):
            weight.assign(values)


@contextmanager
def open_run(
    replicas: backend.Replicas,
    out: Path | None,
    default: Path,
    settings: dict[str, Any],
    overwrite: bool,
    source: Path | None,
) -> Iterator[tuple[RunFolder, Path]]:
    """The folder that this process writes to, and where the chief keeps the run.

    Any other worker gets a temporary folder with a copy of what the chief would resume from.
    `source` is the file that the model came from.
    """
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder, refusal = RunFolder(Path(scratch)), None
        if replicas.is_chief:
            try:
                folder = RunFolder(out) if out else RunFolder.first_usable(default, settings)
                stack.enter_context(folder.open(settings, overwrite=overwrite, inputs=[source]).writing())
            except InputError as error:
                refusal = str(error)
        message = {"refusal": refusal, "path": str(folder.path), "settings": settings}
        chief = json.loads(replicas.from_chief(json.dumps(message).encode()))
        if chief["refusal"]:
            raise InputError(chief["refusal"])
        if difference := first_difference(chief["settings"], settings):
            raise InputError(f"This worker differs from the chief, whose {difference}. Give all the same command.")
        for path in (folder.state, folder.model) if replicas.count > 1 else ():
            content = replicas.from_chief(path.read_bytes() if path.exists() else b"")
            if content and not replicas.is_chief:
                path.write_bytes(content)
        yield folder, Path(chief["path"])
        replicas.from_chief(b"")  # A worker that left early would take the others down with it.
