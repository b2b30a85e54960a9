"""Reads a picture as a viewer shows it."""

import io
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import openvino as ov
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence, UnidentifiedImageError

from ovgenai.errors import InputError

MAX_PIXELS = 170_000_000
MAX_SIDE = 65_535

ImageSource: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | ov.Tensor

_SUBFILE_TYPE = ExifTags.Base.NewSubfileType
_SQUARE = 1.02
_MOST_OBLONG = 8
"""Pixels are stretched if the ratio of their sides lies between `_SQUARE` and this."""
_JPEG_DIVISORS = (8, 4, 2)
_LEAST_TO_DIVIDE = 64
_SCAN_DPI = (75, 4800)
_PROFILE_SPACES = {"L": "GRAY", "RGB": "RGB", "CMYK": "CMYK"}
_ARRAY_FORM = "Give uint8 RGB values from 0 to 255 with the shape [height, width, 3]."
_LIMITS = f"the limits are {MAX_PIXELS // 10**6} megapixels and {MAX_SIDE} pixels a side. Shrink it first."


class Size(NamedTuple):
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    def divided(self, factor: int) -> "Size":
        return Size(-(-self.height // factor), -(-self.width // factor))


@dataclass(frozen=True)
class Picture:
    """A picture whose size is known. Its pixels are decoded on demand, so that a request holds one at a time."""

    name: str
    size: Size
    load: Callable[[], np.ndarray]
    """Returns the pixels as uint8 `[height, width, 3]`."""
    jpeg: "_Jpeg | None" = field(default=None, kw_only=True)
    cut_from: "tuple[Picture, Callable[[float, float], tuple[float, float]]] | None" = field(default=None, kw_only=True)
    """The picture before it was turned or cropped, and where each of this one's points lies there."""

    def kept(self) -> "Picture":
        """The picture as it is now, whatever becomes of its file or array."""
        if not self.jpeg:
            pixels = self.load().copy()
            return replace(self, load=lambda: pixels)
        source = self.jpeg.source
        with _opened(source, self.name):  # for its errors
            return open_picture(source if isinstance(source, bytes) else Path(source).read_bytes(), self.name)

    def reductions(self) -> list["Picture"]:
        """The smaller sizes at which it is quicker to decode, smallest first."""
        if not self.jpeg:
            return []
        return [Picture(self.name, self.size.divided(by), partial(self.jpeg.load_divided, by)) for by in _JPEG_DIVISORS]


class _Jpeg(NamedTuple):
    source: str | os.PathLike[str] | bytes
    load_divided: Callable[[int], np.ndarray]


def open_picture(source: ImageSource, name: str = "the picture", frame: int | None = None) -> Picture:
    """Opens a picture.

    `name` stands in messages for a source that is not a path, and for one `frame` of a file that has several.
    """
    if isinstance(source, np.ndarray | ov.Tensor):
        array = _checked_array(source.data if isinstance(source, ov.Tensor) else source, name)
        if array.dtype == np.uint8 and array.shape[2:] == (3,):
            return Picture(name, checked_size(name, *array.shape[:2]), lambda: np.ascontiguousarray(array))
        source = Image.fromarray(array if array.dtype == np.uint8 else (array >> 8).astype(np.uint8))
    elif isinstance(source, str | os.PathLike):
        name = os.fspath(source) if frame is None else name
    elif not isinstance(source, bytes | Image.Image):
        raise InputError(f"{name} is a {type(source).__name__}. Give a path, bytes, a PIL image or an array.")

    with _opened(source, name, frame) as image:
        stored = _upright_size(image, name)
        size = shown_size(name, stored, _pixel_aspect(image))
        is_jpeg = image.format in ("JPEG", "MPO")

    def load(factor: int = 1) -> np.ndarray:
        with _opened(source, name, frame) as image:
            if factor > 1:
                image.draft(None, (image.width // factor, image.height // factor))
            pixels = _as_rgb(ImageOps.exif_transpose(image), _profile(image), name)
        if pixels.shape[:2] != stored.divided(factor):
            raise InputError(f"{name} changed while it was being read. Try again.")
        return pixels if size == stored else np.asarray(Image.fromarray(pixels).resize(size[::-1]))

    if is_jpeg and not isinstance(source, Image.Image) and size == stored and min(size) >= _LEAST_TO_DIVIDE:
        return Picture(name, size, load, jpeg=_Jpeg(source, load))
    return Picture(name, size, load)


def tiff_pages(source: str | os.PathLike[str] | bytes, name: str, limit: int) -> list[int]:
    """The frames of a TIFF that are pages, and not previews or masks. Empty for any other format."""
    with _opened(source, name) as image:
        frames = islice(ImageSequence.Iterator(image), 2 * limit + 1 if image.format == "TIFF" else 0)
        return [index for index, frame in enumerate(frames) if not frame.getexif().get(_SUBFILE_TYPE, 0) & 0b101]


def checked_size(name: str, height: int, width: int) -> Size:
    size = Size(height, width)
    if not height or not width:
        raise InputError(f"{name} is empty: its size is {size}.")
    if height * width > MAX_PIXELS or max(size) > MAX_SIDE:
        raise InputError(f"{name} is {size}; {_LIMITS}")
    return size


def shown_size(name: str, stored: Size, aspect: float) -> Size:
    """The size with square pixels, where the stored ones are `aspect` times as wide as high. No side shrinks."""
    if not (aspect > 0 and _SQUARE < max(aspect, 1 / aspect) <= _MOST_OBLONG):
        return stored
    return checked_size(name, round(stored.height / min(aspect, 1)), round(stored.width * max(aspect, 1)))


def _checked_array(array: np.ndarray, name: str) -> np.ndarray:
    shape = list(array.shape)
    if array.size == 0:
        raise InputError(f"{name} is an empty array of shape {shape}. {_ARRAY_FORM}")
    if array.dtype not in (np.uint8, np.uint16):
        raise InputError(f"{name} is an array of {array.dtype}, whose range is ambiguous. {_ARRAY_FORM}")
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    if array.ndim != 2 and (array.ndim != 3 or array.shape[2] not in (1, 3, 4)):
        raise InputError(f"{name} is an array of shape {shape}, whose axes are ambiguous. {_ARRAY_FORM}")
    return array[..., 0] if array.shape[2:] == (1,) else array


@cache
def _formats() -> list[str]:
    from pillow_heif import register_heif_opener

    register_heif_opener()
    Image.init()
    return [kind for kind in Image.ID if kind != "EPS"]  # Pillow reads PostScript by running it in Ghostscript


@cache
def picture_endings() -> frozenset[str]:
    """Every ending of a format that is read."""
    decoded = set(_formats()) - {"BUFR", "GRIB", "HDF5", "MPEG", "WMF"}  # Pillow only recognises these
    known = (ending for ending, kind in Image.registered_extensions().items() if kind in decoded)
    return frozenset((*known, ".jif", ".jfi", ".pjpeg", ".mpo"))


@contextmanager
def _opened(
    source: str | os.PathLike[str] | bytes | Image.Image, name: str, frame: int | None = None
) -> Iterator[Image.Image]:
    try:
        if isinstance(source, Image.Image):
            yield source
        else:
            file = io.BytesIO(source) if isinstance(source, bytes) else source
            with Image.open(file, formats=_formats()) as image:
                if frame:
                    image.seek(frame)
                yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is too large; {_LIMITS}") from error
    except UnidentifiedImageError as error:
        raise InputError(
            f"{name} is empty or not a picture. Give a JPEG, PNG, WebP, HEIC, TIFF or the like."
        ) from error
    except Exception as error:  # Pillow's decoders raise many types for a damaged file
        if isinstance(error, OSError) and error.strerror:
            remedy = "Download it first." if "://" in name else "Check the path."
            raise InputError(f"Cannot read {name[:300]}: {error.strerror}. {remedy}") from error
        raise InputError(f"{name} is damaged or cut short ({error}). Save or copy it again.") from error


def _upright_size(image: Image.Image, name: str) -> Size:
    size = checked_size(name, image.height, image.width)
    is_turned = _is_sideways(image) and image.format != "TIFF"  # Pillow turns a TIFF itself
    return Size(size.width, size.height) if is_turned else size


def _is_sideways(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def _pixel_aspect(image: Image.Image) -> float:
    """The pixel aspect of the upright picture.

    Only a fax's or a scan's resolution is believed: in a photograph it is often junk.
    """
    try:
        across, down = map(float, image.info.get("dpi") or image.info["resolution"])
    except (KeyError, TypeError, ValueError):
        return 1
    if not image.format or not all(_SCAN_DPI[0] <= dpi <= _SCAN_DPI[1] for dpi in (across, down)):
        return 1  # a PIL image that was resized has no format, but keeps its old resolution
    is_halved = abs(max(across / down, down / across) - 2) < 0.15 and ExifTags.Base.Make not in image.getexif()
    if not (image.mode == "1" or (image.format == "TIFF" and image.mode in ("L", "P")) or is_halved):
        return 1
    return across / down if _is_sideways(image) else down / across


def _profile(image: Image.Image) -> object:
    """The picture's ICC profile, if any. A TIFF's `info` keeps an earlier page's for a page that has none."""
    if hasattr(image, "tag_v2"):
        return image.tag_v2.get(ExifTags.Base.InterColorProfile)
    return image.info.get("icc_profile")


def _as_rgb(image: Image.Image, profile: object, name: str) -> np.ndarray:
    if image.mode == "F" or image.mode.startswith("I"):
        image = _eight_bit(image, name)
    elif image.mode == "La":
        image = image.convert("LA")
    if profile and isinstance(profile, bytes):
        image = _in_srgb(image, profile, name)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _in_srgb(image: Image.Image, profile: bytes, name: str) -> Image.Image:
    mode = "CMYK" if image.mode == "CMYK" else "L" if image.mode in ("1", "L", "LA") else "RGB"
    try:
        transform = _to_srgb(profile, mode)
    except (OSError, ValueError, ImageCms.PyCMSError):
        warnings.warn(f"{name} has a damaged colour profile, so its colours are taken as they are.", stacklevel=1)
        return image
    if transform is None:
        return image
    if not image.has_transparency_data:
        return transform.apply(image.convert(mode))
    with_alpha = image.convert("RGBA")
    shown = transform.apply(with_alpha.convert(mode))
    shown.putalpha(with_alpha.getchannel("A"))
    return shown


@lru_cache(8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform from a colour profile to sRGB.

    It is None for a profile that is sRGB but for rounding, or is left over from before a change of mode.
    """
    source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    if source.profile.xcolor_space.strip() != _PROFILE_SPACES[mode]:
        return None
    transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    probe = Image.fromarray(np.array([list(product(range(0, 256, 17), repeat=3))], np.uint8)).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None


def _eight_bit(image: Image.Image, name: str) -> Image.Image:
    values = np.asarray(image)
    top = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise InputError(f"{name} has values outside 0 to {top}, so its range is ambiguous. Save it with 8 or 16 bits.")
    grey = (np.rint(values * 255) if image.mode == "F" else values >> 8).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
