"""Scores for edits: of the images that the judge reads rightly, how many change, and what else does."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ecdm_jax.concepts import Labels, Settings
from ecdm_jax.config.data import concept_prompt
from ecdm_jax.config.jobs import InterveneOptions
from ecdm_jax.data.datasets.dataset import Dataset
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.evaluation.context import EvalContext
from ecdm_jax.evaluation.estimates import agreement, mean, rate, row
from ecdm_jax.tasks.editing.editor import Editor, EditRequest
from ecdm_jax.tasks.intervene import keep_the_rest
from ecdm_jax.tasks.loaded_run import LoadedRun
from ecdm_jax.tasks.prior import Instruction

MAX_PSNR = 60  # dB, so that an untouched image does not swamp a mean
UNRELATED = 0.3  # a correlation in the training labels


def psnr(before: Image.Image, after: Image.Image, where: np.ndarray | bool = True) -> float:
    """PSNR in dB."""
    error = ((np.asarray(before, float) - np.asarray(after, float)) ** 2).mean(-1).mean(where=where)
    return float(-10 * np.log10(max(error / 255**2, 10 ** (-MAX_PSNR / 10))))


def edit_outcomes(
    space: ConceptSpace, before: np.ndarray, after: np.ndarray, concepts: np.ndarray, present: np.ndarray
) -> dict[str, np.ndarray]:
    """From the judge's readings: whether each edit took effect, and the share of other traits' concepts that stayed."""
    others = Labels(before, ~space.together[concepts])
    success = (after[np.arange(len(after)), concepts] > 0.5) == present
    return {"success": success.astype(float), "others_kept": agreement(after, others)}


@dataclasses.dataclass(frozen=True)
class Relations:
    """How the training labels go together. `slopes[k, j]` is p(j | k) less p(j | not k)."""

    space: ConceptSpace
    correlations: np.ndarray
    slopes: np.ndarray

    @classmethod
    def of(cls, data: Dataset) -> "Relations":
        values, known = data.labels_of(rows := data.rows("train"))
        centred = np.where(known, values - data.rates(rows), 0)
        products = centred.T @ centred
        spread = np.sqrt(np.diag(products)) + 1e-9
        correlations = products / np.outer(spread, spread)
        return cls(ConceptSpace.of(data.vocabulary), correlations, products / spread[:, None] ** 2)

    def outcomes(
        self, before: np.ndarray, after: np.ndarray, concepts: np.ndarray, present: np.ndarray
    ) -> dict[str, np.ndarray]:
        """As `edit_outcomes`, but a related concept may follow the edit as far as it does in the data.

        `related_excess` is how much further the related concepts went. It is negative if they went less far.
        """
        others, weak = ~self.space.together[concepts], abs(self.correlations[concepts]) < UNRELATED
        expected = np.where(present, 1, -1)[:, None] * self.slopes[concepts]
        excess = np.sign(expected) * ((after > 0.5).astype(float) - (before > 0.5) - expected)
        return {
            "fair_success": edit_outcomes(self.space, before, after, concepts, present)["success"],
            "unrelated_kept": agreement(after, Labels(before, others & weak)),
            "related_excess": np.ma.array(excess, mask=weak | ~others).mean(1).filled(np.nan),
        }


def edited_by_prompt(
    trained: LoadedRun,
    images: Sequence[Image.Image],
    settings: Sequence[Settings],
    guidance: float,
    steps: int,
    seed: int,
) -> list[Image.Image]:
    """The baseline: the same editor, told each image's concepts before and after as a written prompt."""

    def written(vector: np.ndarray) -> str:
        names = ", ".join(name for name, x in trained.vocabulary.named(vector).items() if x > 0.5)
        subject = Instruction().text(trained.config.data.prompt_template)
        return concept_prompt(subject, names) if names else subject

    editor = Editor(
        trained.generator, steps, 1.0, None, seed, lambda prompts: trained.backbone.conditioning(prompts.tolist())
    )
    readings, requests = trained.reader.read(images).probabilities, []
    for example, (image, changes, reading) in enumerate(zip(images, settings, readings, strict=True)):
        target = keep_the_rest(trained.prior, Instruction(), reading, trained.vocabulary.settings(changes))
        requests.append(EditRequest(image, written(reading), written(target), example))
    return editor(requests, guidance)


def intervention(context: EvalContext, rows: np.ndarray) -> list[dict[str, Any]]:
    """The concepts take turns. Each image is asked for the opposite of what the judge sees, with no class given."""
    trained, data, sampling, relations = context.trained, context.data, context.sampling, Relations.of(context.data)
    rates = data.rates(data.rows("train"))
    varied = np.flatnonzero(np.minimum(rates, 1 - rates) >= min(0.02, np.minimum(rates, 1 - rates).max()))
    turns = np.resize(np.random.default_rng(context.seed).permutation(varied), len(rows))

    def scores(method: str) -> dict[str, Any]:
        def measure(indices: np.ndarray) -> dict[str, np.ndarray]:
            images, concepts = context.real(rows[indices]), turns[indices]
            before, seed = context.judge.concepts(images), (context.seed + int(indices[0])) % 2**31
            present = before[np.arange(len(images)), concepts] <= 0.5
            settings = [{data.vocabulary.concepts[k]: float(x)} for k, x in zip(concepts, present, strict=True)]
            if method == "written_prompt":
                made = edited_by_prompt(trained, images, settings, sampling.scale, sampling.steps, seed)
            else:
                options = InterveneOptions(regenerate=method == "regenerate", seed=seed)
                edits = trained.intervener(sampling).intervene(images, [Instruction()] * len(images), settings, options)
                made = [edit.image for edit in edits]
            context.workspace.keep(f"intervention-{method}", indices, made)
            after = context.judge.concepts(made)
            values, known = (x[rows[indices], concepts] for x in data.labels)
            read_rightly = known & ((values > 0.5) != present)
            fair = {
                name: np.where(read_rightly, x, np.nan)
                for name, x in relations.outcomes(before, after, concepts, present).items()
            }
            return (
                fair
                | edit_outcomes(relations.space, before, after, concepts, present)
                | {"psnr": np.array(list(map(psnr, images, made)))}
            )

        found = context.workspace.measured(f"intervention-{method}", len(rows), measure)
        return row(
            method, **{name: (mean if name in ("psnr", "related_excess") else rate)(x) for name, x in found.items()}
        )

    return [scores(method) for method in ("edit", "regenerate", "written_prompt")]
