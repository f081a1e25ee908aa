"""A picture with its prediction, and the limits on the pictures that the service decodes."""

import base64
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image

from edge_cl.data.images import KEPT_SIDE, describe, load_image
from edge_cl.device.service.config import Crop
from edge_cl.errors import ImageError
from edge_cl.learner.prediction import Prediction

MAX_PIXELS = 32_000_000
SHOWN_SIDE = 640
_LARGE_PIXELS = 2_100_000
_large = threading.Lock()


@contextmanager
def decoded(source: bytes | Path | Image.Image) -> Iterator[Image.Image]:
    """Only one large picture is held at a time: a phone's photo takes 100 MB to turn upright."""
    width = height = 0
    if not isinstance(source, Image.Image):
        stream = io.BytesIO(source) if isinstance(source, bytes) else source
        # Whatever is wrong with the file, `load_image` says it.
        with suppress(Exception), Image.open(stream) as header:
            width, height = header.size
    if width * height > MAX_PIXELS:
        raise ImageError(
            f"{describe(source)} has {width}x{height} pixels, and the limit is {MAX_PIXELS:,}."
        )
    with _large if width * height > _LARGE_PIXELS else nullcontext():
        yield load_image(source)


def cropped(image: Image.Image, crop: Crop) -> Image.Image:
    left, top = int(crop.left * image.width), int(crop.top * image.height)
    right, bottom = round(crop.right * image.width), round(crop.bottom * image.height)
    box = left, top, max(right, left + 1), max(bottom, top + 1)
    return image if box == (0, 0, *image.size) else image.crop(box)


def shown(image: Image.Image) -> Image.Image:
    """Small enough to keep in memory and to send to a phone."""
    if (scale := SHOWN_SIDE / max(image.size)) >= 1:
        return image
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.BICUBIC)


@dataclass(frozen=True)
class Frame:
    """`version` is that of the learner's knowledge which gave the prediction."""

    id: str
    image: Image.Image
    prediction: Prediction
    version: int

    @cached_property
    def data_url(self) -> str:
        """Encoded only if somebody looks. The page teaches these very bytes."""
        stream, kind = io.BytesIO(), "png" if max(self.image.size) <= KEPT_SIDE else "jpeg"
        # A copy, because `save` keeps its options on the image, and threads share this one.
        self.image.copy().save(stream, kind, quality=92, subsampling=0, compress_level=1)
        return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
