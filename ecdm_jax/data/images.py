"""Reading and writing pictures and masks."""

import io
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image, ImageCms, ImageOps

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.errors import InputError, first_line

Source = str | Path | Image.Image
Images = Source | Iterable[Source]

SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".ppm"}
MAX_PIXELS = 150_000_000


def is_image(path: Path) -> bool:
    """By name alone. Hidden files, such as the "._" twins that macOS leaves, are not images."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not path.is_dir()


def is_hidden(path: Path) -> bool:
    return any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)


def images_under(folder: Path) -> list[Path]:
    """At any depth, sorted by path."""
    return sorted(path for path in folder.rglob("*") if is_image(path) and not is_hidden(path.relative_to(folder)))


def pictures_under(folder: Path) -> list[Path]:
    """As `images_under`, without the figures that our commands put in report/."""
    return [path for path in images_under(folder) if "report" not in path.relative_to(folder).parts[:-1]]


def list_images(sources: Images) -> list[Path | Image.Image]:
    """Replace each folder by its images, sorted by name. If it has none of its own, take those of its sub-folders."""
    listed: list[Path | Image.Image] = []
    for source in [sources] if isinstance(sources, str | Path | Image.Image) else sources:
        if isinstance(source, Image.Image):
            listed.append(source)
        elif not Path(source).is_dir():
            listed.append(Path(source))
        elif inside := sorted(filter(is_image, Path(source).iterdir())) or pictures_under(Path(source)):
            listed += inside
        else:
            raise InputError(f"The folder {source} holds no images.")
    return listed


def images_by_class(folder: Path, vocabulary: Vocabulary) -> dict[int | None, list[Path]]:
    """The images in each class's sub-folder or, if there is none, those in `folder` itself under None."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    found: dict[int | None, list[Path]] = {}
    by_file_name = {safe_name(name): name for name in vocabulary.classes}  # not every name can be a folder's
    for inner in sorted(folder.iterdir()):
        ours = inner.name == "report" and inner.name not in by_file_name  # where the commands put their figures
        if inner.is_dir() and inner.name[0] != "." and not ours and (images := _in_number_order(inner)):
            try:
                found.setdefault(vocabulary.class_index(by_file_name.get(inner.name, inner.name)), []).extend(images)
            except InputError as error:
                raise InputError(f"The folder {inner} is not named after a class. {error}") from error
    loose = _in_number_order(folder)
    if found and loose:
        raise InputError(f"{loose[0]} is in no class's sub-folder. Move it into one, or away.")
    if not (found or loose):
        raise InputError(f"The folder {folder} holds no images.")
    return found or {None: loose}


def _in_number_order(folder: Path) -> list[Path]:
    """2.png comes before 10.png."""
    return sorted(filter(is_image, folder.iterdir()), key=lambda x: re.sub(r"\d+", lambda n: n[0].zfill(20), x.name))


def read_image(source: Source, background: str = "white") -> Image.Image:
    """Upright 8-bit sRGB, as a viewer shows it: transparent parts take the colour `background`."""
    if isinstance(source, Image.Image):
        return _as_shown(source, background)
    too_large = f"The image {source} is over the limit of {MAX_PIXELS // 10**6} megapixels."
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(source) as image:
            if image.width * image.height <= MAX_PIXELS:
                return _as_shown(image, background)
    except Image.DecompressionBombError:
        pass
    except (OSError, SyntaxError, ValueError) as error:
        reason = "it is not a picture" if isinstance(error, Image.UnidentifiedImageError) else first_line(error)
        raise InputError(f"Cannot read the image {source}: {getattr(error, 'strerror', None) or reason}.") from error
    raise InputError(too_large)


def stored_size(source: Source) -> tuple[int, int]:
    """Width and height, from the file's header alone, and so before any EXIF turn."""
    if isinstance(source, Image.Image):
        return source.size
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(source) as image:
            return image.size
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return read_image(source).size  # names the cause


def _as_shown(image: Image.Image, background: str) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":  # Pillow's own conversion clips these to white
        levels = np.asarray(image) / (1 if image.mode == "F" else 65535)
        image = Image.fromarray((levels.clip(0, 1) * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA")).convert("RGB")
    if profile and image.mode in ("RGB", "CMYK"):
        try:
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        except ImageCms.PyCMSError:
            pass  # viewers, too, show a picture with a broken profile as it is stored
    image = image.convert("RGB")
    image.info.clear()
    return image


def read_mask(source: Source) -> Bool[np.ndarray, "rows columns"]:
    """White marks the pixels to change. Transparent pixels count as black."""
    mask = np.asarray(read_image(source, background="black").convert("L")) >= 128
    if mask.all() or not mask.any():
        name = "The mask" if isinstance(source, Image.Image) else f"The mask {source}"
        state = "full: it is white everywhere" if mask.all() else "empty: it has no white pixel"
        raise InputError(f"{name} is {state}. Paint the part to change in white, and the rest in black.")
    return mask


def fit(image: Image.Image, size: tuple[int, int]) -> UInt8[np.ndarray, "rows columns 3"]:
    """Scale and centre-crop to (height, width), as the training images are."""
    return np.asarray(ImageOps.fit(image, size[::-1], Image.Resampling.LANCZOS))


def fitted_region(image_size: tuple[int, int], size: tuple[int, int]) -> tuple[float, float, float, float]:
    """What `fit` keeps of an image of this (width, height): left, top, right and bottom, as shares of the image."""
    stretch = (image_size[0] / image_size[1]) / (size[1] / size[0])
    left, top = (1 - min(1 / stretch, 1)) / 2, (1 - min(stretch, 1)) / 2
    return left, top, 1 - left, 1 - top


def resample(
    values: Float[np.ndarray, "old_rows old_columns channels"], size: tuple[int, int], smooth: bool = True
) -> Float[np.ndarray, "rows columns channels"]:
    """Stretch to (height, width) without rounding: by Lanczos, or by area where `smooth` is off."""
    method = Image.Resampling.LANCZOS if smooth else Image.Resampling.BOX
    planes = [
        Image.fromarray(plane).resize(size[::-1], method) for plane in np.moveaxis(values.astype(np.float32), -1, 0)
    ]
    return np.stack([np.asarray(plane) for plane in planes], axis=-1)


def to_values(pixels: UInt8[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    """Pixels as the networks take them, in [-1, 1]."""
    return pixels.astype(np.float32) / 127.5 - 1


def to_pixels(values: Float[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    return ((values + 1) * 127.5).round().clip(0, 255).astype(np.uint8)


def to_image(values: Float[np.ndarray, "rows columns 3"]) -> Image.Image:
    return Image.fromarray(to_pixels(values))


def safe_name(text: str) -> str:
    """A user's text as part of a file name: letters, digits and hyphens only."""
    return re.sub(r"\W+", "-", text).strip("-").lower()[:48] or "unnamed"
