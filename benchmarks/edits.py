"""Edits of real faces, each of one attribute, scored by a judge that shares nothing with the editor.

python benchmarks/edits.py [RUN]    # another run on the same faces, in place of the default one
"""

import sys
import time

import numpy as np
from edit_judge import EditJudge
from measuring import report
from PIL import Image
from setups import Setup

from ecdm_jax import ECDM
from ecdm_jax.data.images import to_image, to_values
from ecdm_jax.evaluation.edits import Relations, edit_outcomes, edited_by_prompt

EACH, POOL = 8, 200  # edits of an attribute in each direction; test faces to choose them from


class Edits:
    """Only of test faces in which the judge reads the attribute rightly."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.judge, self.relations = setup, EditJudge(setup), Relations.of(setup.data)
        rows, self.names = setup.data.rows("test")[:POOL], setup.data.vocabulary.concepts
        faces, labels, rng = setup.images(rows), setup.data.labels.values[rows] > 0.5, np.random.default_rng(0)
        scores, embeddings = self.judge(faces)
        right = (scores > 0.5) == labels
        report(
            "the judge on real faces",
            accuracy=right.mean(),
            majority=np.maximum(*[labels.mean(0), 1 - labels.mean(0)]).mean(),
        )
        cases = [
            (face, k, not value)
            for k in range(len(self.names))
            for value in (False, True)
            for face in rng.permutation(np.flatnonzero(right[:, k] & (labels[:, k] == value)))[:EACH]
        ]
        chosen, self.concepts, self.present = map(np.array, zip(*cases, strict=True))
        self.faces, self.before, self.embeddings = [faces[i] for i in chosen], scores[chosen], embeddings[chosen]
        self.wishes = [{self.names[k]: float(x)} for k, x in zip(self.concepts, self.present, strict=True)]

    def score(self, name: str, made: list[Image.Image], **more: object) -> np.ndarray:
        after, embeddings = self.judge(made)
        readings = self.before, after, self.concepts, self.present
        found = self.relations.outcomes(*readings) | edit_outcomes(self.relations.space, *readings)
        takes = found.pop("fair_success")
        each = {concept: takes[self.concepts == k].mean() for k, concept in enumerate(self.names)}
        means = {key: np.nanmean(values) for key, values in found.items()}
        report(name, edits=len(made), **means, identity=(embeddings * self.embeddings).sum(1).mean(), each=each, **more)
        return takes

    def default(self, model: ECDM) -> list[Image.Image]:
        start = time.perf_counter()
        results = model.intervene(self.faces, settings=self.wishes)
        seconds, made = time.perf_counter() - start, [result.image for result in results]
        takes, said = self.score("default", made, seconds=seconds), np.array([x.succeeded for x in results])
        report("succeeded, against the judge", agrees=(said == takes).mean(), always_yes=takes.mean(), said=said.mean())
        return made

    def others(self) -> None:
        trained, model = self.setup.trained, self.setup.model
        pixels = to_values(np.array(self.faces))
        self.score(
            "the autoencoder alone", list(map(to_image, trained.backbone.decode(trained.backbone.encode(pixels))))
        )
        for guidance in (1.5, 5.0):
            results = model.intervene(self.faces, settings=self.wishes, guidance=guidance)
            self.score(f"concepts, guidance {guidance:g}", [result.image for result in results])
        for guidance in (3.0, 9.0):
            made = edited_by_prompt(trained, self.faces, self.wishes, guidance, trained.sampling().steps, 0)
            self.score(f"the written prompt, guidance {guidance:g}", made)
        self.score("a new image", [x.image for x in model.intervene(self.faces, settings=self.wishes, regenerate=True)])


if __name__ == "__main__":
    edits = Edits(Setup("faces-without-encoders"))
    edits.default(ECDM.load(sys.argv[1]) if sys.argv[1:] else edits.setup.model)
    if not sys.argv[1:]:
        edits.others()
