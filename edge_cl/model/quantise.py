"""Static int8 quantisation of an export, with the LiteRT quantiser."""

from edge_cl.errors import require
from edge_cl.records import Array


def quantise(content: bytes, images: Array) -> bytes:
    """Convolutions and what lies between them become int8. The ends stay uint8 and float32.

    The head stays float as well: a closed-form head amplifies small errors in its features.
    """
    quantizer = require("ai_edge_quantizer.quantizer", "int8").Quantizer(bytearray(content))
    operations = require("ai_edge_quantizer.qtyping", "int8").TFLOperationName
    for name in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "MAX_POOL_2D"):
        quantizer.add_static_config(r"^(?!head\.)", getattr(operations, name), 8, 8)
    ranges = quantizer.calibrate({"serving_default": [{"image": x[None]} for x in images]})
    return bytes(quantizer.quantize(ranges, enable_progress_report=False).quantized_model)
