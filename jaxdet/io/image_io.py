"""Images in any of the forms that users have, as upright 8-bit RGB."""

import contextlib
import importlib.util
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from jaxdet.core.errors import FileError, JaxdetError
from jaxdet.io.files import walk_files, write_atomically

Rgb: TypeAlias = UInt8[np.ndarray, "height width 3"]
ImageSource: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray
Channels: TypeAlias = Literal["rgb", "bgr", "rgba", "bgra", "cmyk"]

FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "AVIF", "GIF")
SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpe", ".jpeg", ".jpg", ".mpo", ".png",
    ".tif", ".tiff", ".webp",
}  # fmt: skip
MAX_PIXELS = 170_000_000

CREATOR_COMMENT = "jaxdet"

_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
_STRIP_PIXELS = 16_000_000


def find_images(directory: Path) -> list[Path]:
    return [path for path in walk_files(directory) if path.suffix.lower() in SUFFIXES]


def convert_to_rgb(image: ImageSource, channels: Channels | None = None) -> Rgb:
    """Read a path, a PIL image or an array. A colour array needs its `channels` stated."""
    if isinstance(image, str | os.PathLike):
        return read_image(Path(image))
    if isinstance(image, Image.Image):
        return _convert_pil_image(ImageOps.exif_transpose(image))
    return _convert_array(np.asarray(image), channels)


def read_image(path: Path, before_decoding: Callable[[int], object] | None = None) -> Rgb:
    """Decode an image file as upright 8-bit RGB.

    `before_decoding` is called with the pixel count in the header.
    """
    with _open_checked_image(path) as image:
        if before_decoding:
            before_decoding(image.width * image.height)
        if _has_16_bit_colour(image):  # PIL would keep only the high bytes
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
            if (bgr := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is not None:
                return _convert_array(bgr, "bgr")
        ImageOps.exif_transpose(image, in_place=True)
        return _convert_pil_image(image)


def read_upright_size(path: Path) -> tuple[int, int]:
    """Return width and height, without decoding a JPEG."""
    with _open_checked_image(path) as image:
        is_transposed = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size[::-1] if is_transposed and image.format != "TIFF" else image.size


def get_transposing_orientation(path: Path) -> int | None:
    """Return the EXIF orientation, if it is one that exchanges width and height."""
    with _open_checked_image(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation if orientation in (5, 6, 7, 8) else None


def count_pixels(path: Path) -> int:
    """Read the pixel count from the header. Returns 0 for a file that does not open."""
    with contextlib.suppress(FileError), _open_checked_image(path) as image:
        return image.width * image.height
    return 0


def _has_16_bit_colour(image: Any) -> bool:
    return (
        image.mode in ("RGB", "RGBA")
        and any(";16" in str(tile[3]) for tile in image.tile[:1])
        and image.format != "BMP"
    )


def _open_image(path: Path) -> Image.Image:
    Image.init()
    try:
        return Image.open(path, formats=[name for name in FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        if not importlib.util.find_spec("pillow_heif"):  # jaxdet-runtime has it as an extra
            raise JaxdetError(
                f"it is none of {', '.join(FORMATS)}; HEIC needs pillow-heif"
            ) from None
        import pillow_heif  # slow to import

        if not pillow_heif.is_supported(path):
            raise
        return pillow_heif.HeifImageFile(path)


@contextlib.contextmanager
def _open_checked_image(path: Path) -> Iterator[Image.Image]:
    try:
        with _open_image(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if image.format in ("GIF", "WEBP") and getattr(image, "is_animated", False):
                raise JaxdetError("it is an animation")
            yield image
    except Image.DecompressionBombError:
        raise FileError(path, f"over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise FileError(path, f"does not decode as any of {', '.join(FORMATS)}, HEIC") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, JaxdetError) as error:
        message = getattr(error, "strerror", None) or error
        raise FileError(path, f"cannot be read as an image: {message}") from None


def write_image(path: Path, rgb: Rgb) -> None:
    write_atomically(path, encode_image(rgb))


def shrink_image(rgb: Rgb, side: int) -> Rgb:
    image = Image.fromarray(rgb)
    image.thumbnail((side, side))
    return np.asarray(image)


def encode_image(rgb: Rgb) -> bytes:
    """Encode a JPEG, with a comment that distinguishes it from a user's own image."""
    encoded = io.BytesIO()
    Image.fromarray(rgb).save(encoded, "JPEG", quality=90, comment=CREATOR_COMMENT)
    return encoded.getvalue()


def is_written_by_jaxdet(path: Path) -> bool:
    try:
        with Image.open(path, formats=["JPEG"]) as image:
            return image.info.get("comment") == CREATOR_COMMENT.encode()
    except (OSError, Image.DecompressionBombError):
        return False


def _convert_pil_image(image: Image.Image) -> Rgb:
    # PIL would clip these deep grey modes at 255 instead of scaling them.
    if image.mode.startswith("I"):
        return _convert_array(np.asarray(image).clip(0, 65535).astype(np.uint16), None)
    if image.mode == "F":
        return _convert_array(np.asarray(image), None)
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.width * image.height <= _STRIP_PIXELS:
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
    rgb = np.empty((image.height, image.width, 3), np.uint8)  # by strips, to avoid two full copies
    strip_height = max(_STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, strip_height):
        strip = image.crop((0, top, image.width, min(top + strip_height, image.height)))
        rgb[top : top + strip_height] = np.asarray(strip.convert("RGB"))
    return rgb


def _convert_array(array: np.ndarray, channels: Channels | None) -> Rgb:
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[2] > 4 or not array.size:
        raise JaxdetError(f"an image has the shape (height, width, channels), not {array.shape}")
    array = _convert_to_8_bits(array)
    depth = array.shape[2]
    if depth <= 2:  # grey, perhaps with alpha
        return np.repeat(array[..., :1], 3, axis=2)
    if channels not in ("rgb", "bgr", "rgba", "bgra", "cmyk") or len(channels) > depth:
        raise JaxdetError(
            f"state the order of this array's {depth} channels: channels='bgr' for OpenCV, "
            f"channels='rgb' for most else (or 'rgba', 'bgra', 'cmyk'); got {channels!r}"
        )
    if channels == "cmyk":
        return _convert_pil_image(Image.frombytes("CMYK", array.shape[1::-1], array.tobytes()))
    return np.ascontiguousarray(array[..., 2::-1] if channels[0] == "b" else array[..., :3])


def _convert_to_8_bits(array: np.ndarray) -> np.ndarray:
    if array.dtype == np.uint8:
        return array
    if array.dtype.type is np.uint16:
        # Cameras store 10 to 14 bits in 16, so the largest value determines the depth.
        max_value = int(array[..., : 1 if array.shape[2] == 2 else 3].max())
        depth = next(bits for bits in _SENSOR_BIT_DEPTHS if max_value < 1 << bits)
        return (array >> depth - 8).astype(np.uint8)
    if array.dtype.kind in "fb" and array.min() >= 0 and array.max() <= 1:
        return np.rint(array * 255.0).astype(np.uint8)
    raise JaxdetError(
        f"pixels must be uint8, uint16 or floats from 0 to 1, not these {array.dtype}"
    )
