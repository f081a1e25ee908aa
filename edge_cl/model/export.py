"""Export what was learned as a plain `model.tflite` and `labels.txt`."""

import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_cl.errors import EdgeCLError
from edge_cl.files import write_file
from edge_cl.model.bundle import Bundle
from edge_cl.model.litert import Interpreter
from edge_cl.model.predictor import Predictor
from edge_cl.model.quantise import quantise
from edge_cl.model.templates import fill
from edge_cl.records import Array

MODEL_FILE, LABELS_FILE = "model.tflite", "labels.txt"
_TOLERANCE = 1e-3
_CHECKED_IMAGES = 8


@dataclass(frozen=True)
class Export:
    """The files written. For int8, `agreement` is the share of stored images with the same label."""

    model: Path
    labels: Path
    classes: tuple[str, ...]
    agreement: float | None = None
    compared: int = 0


def _live_scores(
    bundle: Bundle, weights: Mapping[str, Array], slots: Sequence[int], images: Array
) -> Array:
    live = Predictor(bundle)
    live.load(weights, slots)
    return np.stack([live.scores(live.features(x)) for x in images])


def _probabilities(content: bytes, images: Array) -> Array:
    run = Interpreter(content)
    return np.stack(
        [run("serving_default", {"image": x[None]})["probabilities"][0] for x in images]
    )


def _with_labels(content: bytes, labels: bytes) -> bytes:
    """TFLite metadata keeps its files in a zip archive at the end of the model."""
    stream = io.BytesIO(content)
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr(zipfile.ZipInfo(LABELS_FILE), labels)
    return stream.getvalue()


def export(
    bundle: Bundle,
    weights: Mapping[str, Array],
    classes: Mapping[str, int],
    images: Sequence[Array],
    out: Path,
    int8: bool = False,
) -> Export:
    """Write the model for `classes` (name to slot), once it gives the live scores on `images`."""
    if not classes:
        raise EdgeCLError("There is nothing to export: no class has been learned yet.")
    if int8 and not images:
        raise EdgeCLError("--int8 calibrates on stored examples, and this learner has none.")
    noise = np.random.default_rng(0).integers(0, 256, bundle.manifest.input_shape, np.uint8)
    slots = list(classes.values())
    checked = np.stack([*images[:_CHECKED_IMAGES], noise])
    # In this order, the predictor's copies of the weights are gone before the export's are made.
    expected = _live_scores(bundle, weights, slots, checked)
    content = fill(bundle, "export", weights, slots)
    if not (gap := np.abs(_probabilities(content, checked) - expected).max()) <= _TOLERANCE:
        raise EdgeCLError(
            f"The export's scores differ from the learner's by {gap:.2g}; nothing was written."
        )
    agreement, compared = None, 0
    if int8:
        calibration, held_out = np.stack(images[::2]), np.stack(images[1::2] or images)
        exact = _probabilities(content, held_out).argmax(1)
        content = quantise(content, calibration)
        agreement = float(np.mean(_probabilities(content, held_out).argmax(1) == exact))
        compared = len(held_out)
    labels = "".join(f"{name}\n" for name in classes).encode()
    write_file(out / MODEL_FILE, _with_labels(content, labels))
    write_file(out / LABELS_FILE, labels)
    return Export(out / MODEL_FILE, out / LABELS_FILE, tuple(classes), agreement, compared)
