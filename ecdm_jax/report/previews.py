"""An audit's pages show its images as they were read. It keeps a small copy of each that a page has shown."""

import io
from collections.abc import Iterable
from pathlib import Path

from ecdm_jax.audit.changed_files import AS_READ, state_of
from ecdm_jax.audit.readings import Readings
from ecdm_jax.data.pictures.images import read_image
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime.storage import write_bytes

SIDE = 768


class Previews:
    """`folder` is the audit's. With none, nothing is kept."""

    def __init__(self, sides: Iterable[Readings], folder: Path | None = None) -> None:
        self._folder = folder
        plans = [side.plan for side in dict.fromkeys(sides) if not side.plan.keeps_pictures]
        self._entries = {entry.path: (plan, entry) for plan in plans for entry in plan.entries if entry.path}

    def original(self, picture: Picture) -> Picture | None:
        """None if its file has gone, or now holds another image."""
        if not isinstance(picture, Path):
            return picture
        has_changed = picture in self._entries and state_of(*self._entries[picture]) != AS_READ
        return picture if picture.is_file() and not has_changed else None

    def shown(self, picture: Picture) -> Picture | None:
        """The copy, of an image that lies outside the audit. None if there is neither."""
        if not (self._folder and isinstance(picture, Path) and picture in self._entries):
            return self.original(picture)
        copy = self._folder / "readings" / "previews" / f"{self._entries[picture][1].id}.webp"
        if not copy.is_file():
            if not self.original(picture):
                return None
            write_bytes(copy, preview_bytes(picture))
        return copy


def preview_bytes(picture: Picture) -> bytes:
    image = read_image(picture).copy()
    image.thumbnail((SIDE, SIDE))
    image.save(buffer := io.BytesIO(), "WEBP", quality=92, method=0)
    return buffer.getvalue()
