"""Edits of real photographs, each of one attribute, scored by a judge that shares nothing with the editor.

python benchmarks/edits.py faces-with-siglip --baselines    # or faces-without-encoders, or cub-from-words
"""

import argparse
import time

import numpy as np
from edit_judge import EditJudge
from measuring import report
from PIL import Image
from setups import Setup

from ecdm_jax.data.pictures.images import to_image, to_values
from ecdm_jax.evaluation.edits import Relations, edit_outcomes, edited_by_prompt

BLOB = 0.4  # the identity under which a subject is lost
EACH, POOL = 8, 200  # edits of an attribute in each direction; test pictures to choose them from


class Edits:
    """Only of test pictures in which the judge reads the attribute rightly."""

    def __init__(self, setup: Setup, seed: int = 0) -> None:
        self.setup, self.judge, self.relations = setup, EditJudge(setup), Relations.of(setup.data)
        rows, self.names = np.roll(setup.data.rows("test"), -seed * POOL)[:POOL], setup.data.vocabulary.concepts
        pool = setup.images_at_run_size(rows)
        labels, rng = setup.data.labels.values[rows] > 0.5, np.random.default_rng(seed)
        scores, embeddings = self.judge(pool)
        right = (scores > 0.5) == labels
        report(
            "the judge on real pictures",
            accuracy=right.mean(),
            majority=np.maximum(*[labels.mean(0), 1 - labels.mean(0)]).mean(),
        )
        cases = [
            (row, k, not value)
            for k in range(len(self.names))
            for value in (False, True)
            for row in rng.permutation(np.flatnonzero(right[:, k] & (labels[:, k] == value)))[:EACH]
        ]
        chosen, self.concepts, self.present = map(np.array, zip(*cases, strict=True))
        self.pictures, self.before, self.embeddings = [pool[i] for i in chosen], scores[chosen], embeddings[chosen]
        self.pool, self.labels = pool, labels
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

    def default(self) -> None:
        model, start = self.setup.model, time.perf_counter()
        results = model.intervene(self.pictures, settings=self.wishes)
        seconds, made = time.perf_counter() - start, [result.image for result in results]
        takes, said = self.score("default", made, seconds=seconds), np.array([x.succeeded for x in results])
        report(
            "succeeded, against the judge",
            said=said.mean(),
            precision=takes[said].mean(),
            recall=said[takes > 0].mean(),
            precision_of_always_yes=takes.mean(),
        )
        is_blob = (self.judge(made)[1] * self.embeddings).sum(1) < BLOB
        report("edits that have lost their subject", count=is_blob.sum(), called_successes=said[is_blob].sum())
        is_true = (takes > 0) & ~is_blob
        report(
            "succeeded, if such an edit counts as failed",
            successes=is_true.sum(),
            precision=is_true[said].mean(),
            recall=said[is_true].mean(),
        )

    def baselines(self) -> None:
        trained, model = self.setup.trained, self.setup.model
        rng = np.random.default_rng(0)
        wishes = zip(self.concepts, self.present, strict=True)
        as_wished = [self.pool[rng.choice(np.flatnonzero(self.labels[:, k] == x))] for k, x in wishes]
        for name, pictures in (("the same pictures", self.pictures), ("real pictures as wished", as_wished)):
            latents = trained.backbone.encode(to_values(np.array(pictures)))
            self.score(f"{name}, through the autoencoder", list(map(to_image, trained.backbone.decode(latents))))
        for guidance in (1.5, 3.0, 6.0):
            results = model.intervene(self.pictures, settings=self.wishes, guidance=guidance)
            self.score(f"concepts, guidance {guidance:g}", [result.image for result in results])
        for guidance in (1.5, 3.0, 6.0, 12.0):
            made = edited_by_prompt(trained, self.pictures, self.wishes, guidance, trained.sampling().steps, 0)
            self.score(f"the written prompt, guidance {guidance:g}", made)
        self.score(
            "a new image", [x.image for x in model.intervene(self.pictures, settings=self.wishes, regenerate=True)]
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setup")
    parser.add_argument("--baselines", action="store_true")
    parser.add_argument("--seed", type=int, default=0, help="the thresholds of succeeded were chosen on seed 0")
    arguments = parser.parse_args()
    edits = Edits(Setup(arguments.setup), arguments.seed)
    edits.default()
    if arguments.baselines:
        edits.baselines()
