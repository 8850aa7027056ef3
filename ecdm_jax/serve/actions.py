"""What the page's controls do. The numbers come from `ECDM`; nothing here knows Gradio."""

import numpy as np
from PIL import Image

from ecdm_jax.data.images import read_image
from ecdm_jax.errors import InputError
from ecdm_jax.model import ECDM
from ecdm_jax.readers.results import CANNOT_JUDGE
from ecdm_jax.report.heat import overlays

SHOWN_SIDE = 256  # a smaller picture is enlarged, so that it can be seen and painted on

Pinned = dict[str, float]


def enlarged(image: Image.Image) -> Image.Image:
    factor = max(1, SHOWN_SIDE // min(image.size))
    return image.resize((image.width * factor, image.height * factor), Image.Resampling.LANCZOS)


class Actions:
    def __init__(self, model: ECDM, groups: tuple[tuple[str, ...], ...]) -> None:
        self.model, self.groups = model, groups

    def pin(self, pinned: Pinned, name: str, value: float) -> Pinned:
        """The slider that was moved last speaks for its whole group."""
        rivals = {other for group in self.groups if name in group for other in group}
        return {other: x for other, x in pinned.items() if other not in rivals} | {name: value}

    def generate(self, class_name: str | None, pinned: Pinned, seed: int) -> tuple[Image.Image, str, list[float]]:
        """An image, a line about it, and the concepts that made it."""
        (result,) = self.model.generate(class_name, settings=pinned, seed=seed)
        held = ", ".join(f"{name} = {value:g}" for name, value in pinned.items()) or "nothing"
        line = f"{result.class_name or 'Seed ' + str(seed)}. You have set {held}."
        return enlarged(result.image), line, [round(value, 2) for value in result.concepts.values()]

    def debug(self, path: str | None, class_name: str | None) -> tuple[list[list[str]], str]:
        """Rows of a concept, p(c | x) and p(c | y), with what is unlikely first."""
        (result,) = self.model.debug(_given(path), class_name)
        names = sorted(result.concepts, key=lambda name: (name not in result.wrong, -round(result.concepts[name])))
        rows = [
            [n + " ✗" * (n in result.wrong), f"{result.concepts[n]:.2f}", f"{result.expected[n]:.2f}"] for n in names
        ]
        if result.abstained:
            return [], f"This image was not read, because it is {result.abstained}."
        if not result.judged:
            return rows, CANNOT_JUDGE
        return rows, f"Unlikely for the class: {', '.join(result.wrong) or 'nothing'}."

    def heat_maps(self, path: str | None, class_name: str | None) -> list[tuple[Image.Image, str]]:
        return overlays(self.model.debug(_given(path), class_name, heat_maps=True)[0])

    def correct(self, path: str | None, class_name: str | None) -> tuple[Image.Image, str]:
        if class_name is None:
            raise InputError("Choose a class first: the image is corrected to what that class expects.")
        (result,) = self.model.intervene(_given(path), class_name)
        line = "The edit succeeded." if result.succeeded else f"The edit failed for {', '.join(result.failed)}."
        return enlarged(result.image), line if result.changes else "There was nothing to correct."

    def impute(
        self,
        background: Image.Image | None,
        layers: list[Image.Image],
        class_name: str | None,
        pinned: Pinned,
        seed: int,
    ) -> tuple[Image.Image, str]:
        """Whatever is painted on any layer is the mask."""
        if background is None:
            raise InputError("Drop in an image first.")
        painted = [np.asarray(layer.convert("RGBA").resize(background.size))[..., 3] > 0 for layer in layers]
        if not np.any(painted):
            raise InputError("Paint over the part to fill in first.")
        mask = Image.fromarray(np.any(painted, axis=0))
        (result,) = self.model.impute(background, mask, class_name, settings=pinned, seed=seed)
        return result.image, f"Filled in with: {', '.join(name for name, x in result.concepts.items() if x > 0.5)}."


def _given(path: str | None) -> Image.Image:
    if path is None:
        raise InputError("Drop in an image first.")
    return read_image(path)
