"""The page's temporary folder: uploads, and results under names that tell them apart."""

import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from ecdm_jax.data.pictures.images import UnreadableImage, read_image, safe_name
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.outputs import save_image
from ecdm_jax.runtime.storage import file_digest


@dataclasses.dataclass(frozen=True)
class Upload:
    name: str  # the file's, without its suffix
    image: Image.Image

    @classmethod
    def read(cls, path: str) -> "Upload":
        try:
            return cls(Path(path).stem, read_image(path))
        except UnreadableImage as error:
            raise UnreadableImage(Path(path).name, error.reason) from error


@dataclasses.dataclass(frozen=True)
class Files:
    root: Path

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def picture(self, image: Image.Image, *words: str | None) -> Path:
        """At its true size. The words make its name."""
        name = "-".join(safe_name(word) for word in words if word)
        return save_image(image, self.new_folder() / f"{name[:150]}.png")

    def offered(self, file: Path) -> str:
        """A copy that the page may serve."""
        return str(shutil.copy(file, self.new_folder()))


def placed(uploads: Sequence[str], places: Sequence[dict[str, Any]]) -> dict[str, Path]:
    """Each upload by its path in its folder, which Gradio forgets. Sub-folders may be classes.

    `places` has the `path`, the `hash` and the number of the `drop` of every file that was ever chosen, oldest first.
    """
    unused: dict[str, list[dict[str, Any]]] = {}
    for place in reversed(places):
        unused.setdefault(place["hash"], []).append(place)
    found = []
    for upload in map(Path, uploads):
        if not (same := unused.get(file_digest(upload))):
            raise InputError(f"{upload.name} did not arrive whole. Clear the folder, and choose it again.")
        place = min(same, key=lambda x: safe_name(PurePosixPath(x["path"]).name) != safe_name(upload.name))
        same.remove(place)
        found.append((place["drop"], place["path"], upload))
    files: dict[str, Path] = {}
    for drop in sorted({drop for drop, _, _ in found}):
        own = {path: upload for its, path, upload in found if its == drop}
        if any(file_digest(files[path]) != file_digest(own[path]) for path in own.keys() & files.keys()):
            own = {_renamed(path, drop): upload for path, upload in own.items()}  # another folder of the same name
        files |= own
    return files


def _renamed(path: str, drop: int) -> str:
    first, slash, rest = path.partition("/")
    return f"{first} ({drop})/{rest}" if slash else f"({drop}) {first}"
