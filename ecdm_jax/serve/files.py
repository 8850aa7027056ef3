"""The page's own folder: uploads as they were arranged, and results under names that tell them apart."""

import dataclasses
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from PIL import Image

from ecdm_jax.data.pictures.images import UnreadableImage, read_image, safe_name
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.outputs import save_image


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

    def folder_of(self, uploads: Sequence[str], places: Sequence[str]) -> Path:
        """Gradio forgets where in the folder each upload lay, and `places` says so. Sub-folders may be classes."""
        if len(places) != len(uploads):
            raise InputError("Some of the folder's files did not arrive. Choose it again.")
        folder = self.new_folder() / "pictures"
        for upload, place in zip(uploads, map(PurePosixPath, places), strict=True):
            if not (path := (folder / place).resolve()).is_relative_to(folder.resolve()):
                raise InputError(f"The file {place} lies outside the folder.")
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(upload, path)
        inside = list(folder.iterdir())
        return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
