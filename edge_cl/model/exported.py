"""Running a `model.tflite` that `export` wrote, as an app would."""

import logging
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from edge_cl.errors import EdgeCLError
from edge_cl.model.export import LABELS_FILE
from edge_cl.model.litert import Interpreter
from edge_cl.model.schema_graph import INPUT, OUTPUT
from edge_cl.names import class_name
from edge_cl.records import Array

log = logging.getLogger(__name__)

_SIGNATURE = "serving_default"
_MAX_LABELS_BYTES = 10_000_000
# The name of the tensor that `--unknown` adds, as a flatbuffer stores it. The labels cannot tell,
# because a taught class may be called "unknown" too.
_UNKNOWN_TENSOR = b"\x0c\0\0\0head.unknown\0"


class ExportedModel(Interpreter):
    """An export of any precision. `classes` leaves out the one that `--unknown` adds."""

    def __init__(self, path: Path, threads: int | None = None) -> None:
        with path.open("rb") as file:
            if file.read(8)[4:] != b"TFL3":
                raise EdgeCLError(
                    f"{path}: expected a STATE or an exported .tflite, found another kind of file."
                )
        content = path.read_bytes()
        try:
            super().__init__(content, threads)
        except (ValueError, RuntimeError) as error:
            reason = " ".join(str(error).split()[:40])
            raise EdgeCLError(f"{path} is damaged, or cannot run here: {reason}") from error
        self._path, names = path, self._interpreter.get_signature_list()
        ours = names == {_SIGNATURE: {"inputs": [INPUT], "outputs": [OUTPUT]}}
        image, *_ = self._interpreter.get_input_details() or [None]
        if not ours or image["dtype"] != np.uint8 or len(image["shape"]) != 4:
            raise EdgeCLError(
                f"{path} was not written by `edge-cl export`, so how it takes an image is not "
                "known. To use it as a backbone, give it to `edge-cl learn --model`."
            )
        (output,) = self._interpreter.get_output_details()
        self.input_shape = tuple(image["shape"][1:].tolist())
        self._scale, self._zero_point = output["quantization"]
        labels = _labels(path, int(output["shape"][-1]))
        self.classes = labels[:-1] if _UNKNOWN_TENSOR in content else labels

    def scores(self, pixels: Array) -> tuple[dict[str, float], float]:
        """Each class's probability, and that of "unknown", which is 0 if the export has none."""
        try:
            row = self(_SIGNATURE, {INPUT: pixels[None]})[OUTPUT].ravel().astype(np.float64)
        except (ValueError, RuntimeError) as error:
            raise EdgeCLError(f"{self._path} is damaged, or cannot run here: {error}") from error
        if not np.isfinite(row).all():
            raise EdgeCLError(f"{self._path} is damaged: its scores are not numbers.")
        values = ((row - self._zero_point) * (self._scale or 1.0)).tolist()
        return dict(zip(self.classes, values, strict=False)), sum(values[len(self.classes) :])


def _packed_labels(path: Path) -> bytes | None:
    """TFLite metadata keeps its files in a zip archive at the end of the model."""
    unreadable = (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        ValueError,
        RuntimeError,
        OSError,
        EOFError,
    )
    with suppress(*unreadable), zipfile.ZipFile(path) as archive, archive.open(LABELS_FILE) as file:
        return file.read(_MAX_LABELS_BYTES)
    return None


def _lines(content: bytes) -> list[str]:
    lines = content.decode("utf-8-sig", "replace").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _labels(path: Path, count: int) -> list[str]:
    """Those in the model win, because the file beside it may be another model's."""
    source, packed, beside = path.with_name(LABELS_FILE), _packed_labels(path), None
    if source.is_file():
        with source.open("rb") as file:
            beside = file.read(_MAX_LABELS_BYTES)
    if packed is not None:
        if beside is not None and _lines(beside) != _lines(packed):
            log.warning("%s differs from the labels in %s, which are used.", source, path.name)
        source, lines = path, _lines(packed)
    elif beside is None:
        raise EdgeCLError(f"{path} holds no labels, and there is no {LABELS_FILE} beside it.")
    else:
        lines = _lines(beside)
    if any("\ufffd" in line or "\0" in line for line in lines) and packed is None:
        raise EdgeCLError(f"{source}: expected text in UTF-8. Save it in that encoding.")
    if len(names := [class_name(line) for line in lines]) != count or len(set(names)) != count:
        raise EdgeCLError(
            f"{source}: expected {count} different names, one a line, for the model's {count} "
            f"outputs; found {len(set(names))} in {len(names)} lines."
        )
    return names
