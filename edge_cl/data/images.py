"""The one way from any image to a model's pixels, used by every entry point."""

import io
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edge_cl.errors import ImageError
from edge_cl.records import Array

ImageSource = str | os.PathLike[str] | bytes | Image.Image | Array
"""A path, an encoded file's bytes, a PIL image, or an RGB or grey array."""

MAX_PIXELS = 120_000_000
MAX_FILE_BYTES = 100_000_000
KEPT_SIDE = 256
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF")


def describe(source: ImageSource) -> str:
    """For a message of one line."""
    if not isinstance(source, str | os.PathLike):
        return "the image"
    return os.fspath(source).replace("\n", "\\n")


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it has {width}x{height} pixels, and the limit is {MAX_PIXELS:,}")


def _decode(source: str | os.PathLike[str] | bytes) -> Image.Image:
    size = len(source) if isinstance(source, bytes) else Path(source).stat().st_size
    if not 0 < size <= MAX_FILE_BYTES:
        raise ValueError(
            f"it has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}" if size else "it is empty"
        )
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's own size limit, and remarks on EXIF
        with Image.open(
            io.BytesIO(source) if isinstance(source, bytes) else source, formats=formats
        ) as image:
            _check_size(*image.size)
            image.load()
            return image


def as_bytes(pixels: Array) -> Array:
    """Integers from 0 to 255, 16-bit ones, or floats from 0 to 1 or to 255, as uint8."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "biuf" or not pixels.size:
        raise ValueError(f"expected pixel values, found {pixels.size} of type {pixels.dtype}")
    low, high = float(pixels.min()), float(pixels.max())
    if pixels.dtype.kind in "bf" and high <= 1:
        top = 1
    else:
        top = 65535 if pixels.dtype.kind == "u" and pixels.itemsize == 2 and high > 255 else 255
    if not 0 <= low <= high <= top:
        raise ValueError(
            f"expected pixel values from 0 to 1 or 0 to 255, found {low:g} to {high:g}"
        )
    scaled: Array = np.rint(pixels * np.float32(255 / top)).astype(np.uint8)
    return scaled


def _from_array(pixels: Array) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if pixels.ndim != 2 and (pixels.ndim != 3 or pixels.shape[2] not in (3, 4)):
        raise ValueError(f"expected an array of height x width x 1, 3 or 4, found {pixels.shape}")
    _check_size(pixels.shape[1], pixels.shape[0])
    return Image.fromarray(as_bytes(pixels))


def _flatten(image: Image.Image) -> Image.Image:
    """To 8-bit grey or RGB. Pillow's `convert` would clip deep pixels and bare hidden colours."""
    if image.mode.startswith("I"):
        return Image.fromarray(np.rint(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    if image.mode == "F":
        return _from_array(np.asarray(image))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def load_image(source: ImageSource) -> Image.Image:
    """Upright, and 8-bit grey or RGB, with white behind what is transparent."""
    try:
        if isinstance(source, np.ndarray):
            return _flatten(_from_array(source))
        if not isinstance(source, str | os.PathLike | bytes | Image.Image):
            raise ValueError(
                f"expected a path, a PIL image or an array, found {type(source).__name__}"
            )
        image = source if isinstance(source, Image.Image) else _decode(source)
        _check_size(*image.size)
        return _flatten(ImageOps.exif_transpose(image) or image)
    except Image.DecompressionBombError as error:
        raise ImageError(
            f"{describe(source)} has too many pixels: the limit is {MAX_PIXELS:,}."
        ) from error
    except UnidentifiedImageError as error:
        raise ImageError(f"{describe(source)}: expected one of {', '.join(_FORMATS)}.") from error
    except Exception as error:  # decoders raise many kinds
        reason = getattr(error, "strerror", None) or error
        raise ImageError(f"{describe(source)} cannot be read: {reason}.") from error


def exif_time(path: Path) -> str:
    """When a photo was taken, as its EXIF data spells it, or nothing. No pixel is decoded."""
    try:
        with Image.open(path) as image:
            tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
    except Exception as error:
        raise ImageError(f"{describe(path)} cannot be read: {error}.") from error
    return f"{tags.get(ExifTags.Base.DateTimeOriginal, '')}"


def to_pixels(source: ImageSource, shape: tuple[int, ...]) -> Array:
    """The whole image stretched to `shape` (height, width, channels), as uint8."""
    if isinstance(source, np.ndarray) and source.shape == shape and source.dtype == np.uint8:
        return np.ascontiguousarray(source)
    image = load_image(source).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    return np.asarray(image.convert("RGB" if shape[2] == 3 else "L")).reshape(shape)


def plain_jpeg(source: ImageSource, image: Image.Image, shape: tuple[int, ...]) -> bytes | None:
    """The file's own bytes, if it is a JPEG that is small enough to keep and has no metadata.

    `image` is what `load_image` made of it. A lossless copy would be several times as large.
    """
    side = max(KEPT_SIDE, *shape[:2])
    small = min(image.size) <= side and max(image.size) <= 4 * side
    if not small or not isinstance(source, str | os.PathLike | bytes):
        return None
    data = source if isinstance(source, bytes) else Path(source).read_bytes()
    bare = all(str(key).startswith(("jfif", "dpi")) for key in image.info)
    compact = data.startswith(b"\xff\xd8") and len(data) < image.width * image.height
    return data if compact and bare else None


def reduce(image: Image.Image, shape: tuple[int, ...]) -> bytes:
    """The copy that a learner keeps: lossless if small, else a JPEG big enough for a next bundle."""
    stream, side = io.BytesIO(), max(KEPT_SIDE, *shape[:2])
    options: dict[str, Any] = {"format": "PNG", "compress_level": 3, "icc_profile": None}
    if max(image.size) > side:
        scale = min(1.0, side / min(image.size), 4 * side / max(image.size))
        size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        image = image.resize(size, Image.Resampling.BICUBIC)
        options = {"format": "JPEG", "quality": 92, "subsampling": 0}
    image.save(stream, **options)
    return stream.getvalue()
