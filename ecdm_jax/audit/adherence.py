"""Did the generator draw what its prompts name? In each image, and over all concepts."""

import math

import numpy as np
from scipy.special import bdtrc

from ecdm_jax.audit.estimates import estimate, shared_prompts
from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import Adherence, PromptScore, Substitute
from ecdm_jax.audit.statistics import TAIL
from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.readers.interface import WHOLE_PROMPT
from ecdm_jax.readers.scoring import exact_interval

LEAST_EXCESS = 0.25  # of a substitute's share where the concept is missing, over its share elsewhere
FEWEST_SUBSTITUTES, BY_CHANCE = 3, 0.001  # images, and the chance that any concept is as common there by accident


def prompt_scores(readings: Readings) -> list[PromptScore | None]:
    """For each image. None where the reader has abstained."""
    plan, reading, scores = readings.plan, readings.reading, list[PromptScore | None]()
    for row, (asked, probabilities) in enumerate(zip(_asked(readings), reading.probabilities, strict=True)):
        parts = {plan.vocabulary.concepts[k]: float(probabilities[k]) for k in np.flatnonzero(asked)}
        if plan.whole_prompts:
            parts = reading.parts[row] if reading.parts else {}
        score = math.prod(parts.values()) ** (1 / len(parts)) if parts else float(probabilities[0])
        scores.append(None if reading.abstained[row] else PromptScore(score, parts, _missing(parts)))
    return scores


def _missing(parts: dict[str, float]) -> str | None:
    """A clause is not blamed for the lack of one of its things."""
    lacking = [part for part, probability in parts.items() if probability <= 0.5]
    smallest = [part for part in lacking if not any(other != part and other in part for other in lacking)]
    return min(smallest, key=parts.__getitem__, default=None)


def adherence_by_class(readings: Readings) -> list[Adherence]:
    """First over all images, and then for each class if there are several."""
    plan, asked = readings.plan, _asked(readings)
    seen, classes = readings.reading.probabilities > 0.5, [plan.groups[x.group].class_name for x in plan.entries]
    rows: dict[str | None, list[int]] = {None: [row for row, why in enumerate(readings.reading.abstained) if not why]}
    for row in rows[None] if len(set(classes)) > 1 else ():
        if classes[row]:
            rows.setdefault(classes[row], []).append(row)
    if plan.whole_prompts:
        scores = np.array([each.adherence if each else 0 for each in prompt_scores(readings)], float)
        return [
            _of_whole_prompts(readings, name, members, scores[members]) for name, members in rows.items() if members
        ]
    return [_adherence(readings, name, x, asked[x], seen[x]) for name, x in rows.items() if x]


def _asked(readings: Readings) -> np.ndarray:
    plan = readings.plan
    columns = [plan.vocabulary.concepts.index(str(group.asked)) for group in plan.groups]
    asked = np.zeros(readings.reading.probabilities.shape, bool)
    for row, entry in enumerate(plan.entries):
        asked[row, [columns[group] for group in entry.groups]] = True
    return asked


def _of_whole_prompts(readings: Readings, class_name: str | None, rows: list[int], scores: np.ndarray) -> Adherence:
    """Over several classes, which may share their prompts, the ends of their intervals are averaged."""
    groups = [place for place, group in enumerate(readings.plan.groups) if class_name in (None, group.class_name)]
    rates = [rate for group in groups if (rate := estimate(readings, group, WHOLE_PROMPT)).count]
    values = [[np.nan if x.estimate is None else x.estimate, x.low, x.high] for x in rates]
    share, *interval = np.average(values, axis=0, weights=[rate.count for rate in rates]).tolist()
    return Adherence(
        class_name=class_name,
        count=len(rows),
        each=float(scores.mean()),
        each_interval=_interval(readings, rows, scores, scores.mean()),
        all=None if np.isnan(share) else share,
        all_interval=tuple(interval),
        checks=sum(rate.checks for rate in rates),
        unasked=None,
        instead=[],
    )


def _interval(readings: Readings, rows: list[int], values: np.ndarray, mean: float) -> tuple[float, ...]:
    """A run asks for all of its concepts, so its prompts are no sample of others."""
    count = len(rows) / (1 if readings.plan.known_classes else shared_prompts(readings, rows, values))
    return tuple(exact_interval(mean * count, count, TAIL))


def _adherence(
    readings: Readings, class_name: str | None, rows: list[int], asked: np.ndarray, seen: np.ndarray
) -> Adherence:
    """The concepts of one image are not independent, so both intervals count images."""
    count, each, complete = len(asked), float(seen[asked].mean()), (seen | ~asked).all(1)
    return Adherence(
        class_name=class_name,
        count=count,
        each=each,
        each_interval=_interval(readings, rows, (seen & asked).sum(1) / asked.sum(1), each),
        all=float(complete.mean()),
        all_interval=_interval(readings, rows, complete, complete.mean()),
        unasked=float(seen[~asked].mean()) if (~asked).any() else None,
        instead=[x for k in np.flatnonzero(asked.any(0)) if (x := _substitute(readings, int(k), asked, seen))],
    )


def _substitute(readings: Readings, k: int, asked: np.ndarray, seen: np.ndarray) -> Substitute | None:
    """The concept that comes unasked where this one is missing: one of its group, or one that is rare elsewhere."""
    vocabulary, missing, unasked = readings.plan.vocabulary, asked[:, k] & ~seen[:, k], seen & ~asked
    if not missing.any():
        return None
    counts, elsewhere = unasked[missing].sum(0), ~asked & ~missing[:, None]
    usual = (seen & elsewhere).sum(0) / np.maximum(elsewhere.sum(0), 1)
    usual[[vocabulary.concepts.index(name) for name in rivals_of(vocabulary, vocabulary.concepts[k])]] = 0
    excess = counts / missing.sum() - usual
    if excess[best := int(excess.argmax())] < LEAST_EXCESS or counts[best] < FEWEST_SUBSTITUTES:
        return None
    if len(usual) * bdtrc(counts[best] - 1, missing.sum(), usual[best]) > BY_CHANCE:
        return None
    return Substitute(vocabulary.concepts[k], vocabulary.concepts[best], int(counts[best]), int(missing.sum()))
