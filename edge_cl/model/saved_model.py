"""The TensorFlow runtime, which trains on a GPU if it sees one."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from edge_cl.errors import require
from edge_cl.records import Array


class SavedModel:
    """The signatures of a bundle's SavedModel."""

    def __init__(self, folder: Path, threads: int | None = None) -> None:
        self._tf = tf = require("tensorflow", "build")
        with contextlib.suppress(RuntimeError):  # raised once TensorFlow is running
            for gpu in tf.config.list_physical_devices("GPU"):
                tf.config.experimental.set_memory_growth(gpu, True)  # a Jetson shares its RAM
            if threads:
                tf.config.threading.set_intra_op_parallelism_threads(threads)
        self._model = tf.saved_model.load(str(folder))

    def __call__(self, signature: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        tensors = {name: self._tf.constant(value) for name, value in inputs.items()}
        return {name: y.numpy() for name, y in self._model.signatures[signature](**tensors).items()}
