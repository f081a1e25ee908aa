"""A user's `.tflite` as the frozen backbone of a bundle with a new head, without TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

from edge_cl.errors import EdgeCLError
from edge_cl.model.bundle import Bundle


def write_bundle(
    file: Path,
    out: Path,
    *,
    pixels: str | None = None,
    max_classes: int | None = None,
    labels: Sequence[str] = (),
    input_shape: tuple[int, ...] | None = None,
) -> Bundle:
    """Write the bundle for `file` into the new folder `out`."""
    raise EdgeCLError(f"{file}: .tflite models are not supported yet.")
