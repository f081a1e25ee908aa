"""TFLite metadata for an exported classifier, which MediaPipe and Android Studio read.

No installable library writes it (MediaPipe's writer fails to import), so the few tables are
built here. Slot numbers and enum values are those of TFLite's `metadata_schema.fbs`.
"""

from collections.abc import Mapping
from typing import Any

import flatbuffers

from edge_cl.builder.network import Shape
from edge_cl.model.export import LABELS_FILE

_FEATURE, _IMAGE = 1, 2  # ContentProperties
_RGB, _GRAYSCALE = 1, 2  # ColorSpaceType
_TENSOR_AXIS_LABELS = 2  # AssociatedFileType


def _write(builder: Any, value: Any) -> Any:
    """Strings, lists of tables, and tables as {slot: value}, in which an int is a one-byte enum."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, Mapping):
        children = {slot: _write(builder, v) for slot, v in value.items() if not isinstance(v, int)}
        builder.StartObject(max(value, default=-1) + 1)
        for slot, item in value.items():
            if slot in children:
                builder.PrependUOffsetTRelativeSlot(slot, children[slot], 0)
            else:
                builder.PrependInt8Slot(slot, item, 0)
        return builder.EndObject()
    items = [_write(builder, item) for item in value]
    builder.StartVector(4, len(items), 4)
    for item in reversed(items):
        builder.PrependUOffsetTRelative(item)
    return builder.EndVector()


def classifier_metadata(input_shape: Shape) -> bytes:
    height, width, channels = input_shape
    image = {
        0: "image",
        1: f"The whole picture, resized to {width}x{height} (bilinear), as bytes from 0 to 255.",
        3: {0: _IMAGE, 1: {0: _RGB if channels == 3 else _GRAYSCALE}},
    }
    probabilities = {
        0: "probabilities",
        1: "One probability per label. They sum to 1.",
        3: {0: _FEATURE, 1: {}},
        6: [{0: LABELS_FILE, 2: _TENSOR_AXIS_LABELS}],
    }
    model = {0: "edge-cl image classifier", 3: [{2: [image], 3: [probabilities]}], 7: "1.0.0"}
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, model), file_identifier=b"M001")
    return bytes(builder.Output())
