"""How far a reader can be trusted: on the run's held-out photographs, or on images that the user has checked."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import Folder
from ecdm_jax.data.sources import load_dataset
from ecdm_jax.errors import InputError
from ecdm_jax.readers.scoring import ConfusionCounts, exact_interval

ENOUGH = 16  # checked cases of a concept being present, or absent


class Checked(NamedTuple):
    pictures: list[Path]
    class_names: list[str | None]
    labels: Labels


def read_checked(table: Path, vocabulary: Vocabulary) -> Checked:
    """The table of `--verify`, which has the form of labels.csv."""
    if not table.is_file():
        raise InputError(f"There is no table {table}.")
    checked = load_dataset(Folder(path=str(table), calibration_share=0, test_share=0))
    if checked.missing:
        raise InputError(f"{table} names an image that is not there: {checked.missing[0]}.")
    shape = (len(checked.pictures), len(vocabulary.concepts))
    values, known = np.zeros(shape, np.float32), np.zeros(shape, bool)
    columns = [vocabulary.concept_index(name) for name in checked.vocabulary.concepts]
    values[:, columns], known[:, columns] = checked.labels
    names = [checked.vocabulary.classes[y] if checked.vocabulary.classes and y >= 0 else None for y in checked.classes]
    return Checked([Path(str(x)) for x in checked.pictures], names, vocabulary.deduce(Labels(values, known)))


def revised(held_out: ConfusionCounts, checked: ConfusionCounts) -> ConfusionCounts:
    """The present cases and the absent ones each come from the checked images, if those are enough or disagree.

    A model that always gets a concept wrong shows only one of the two, and a few cases that agree with the held-out
    record are no reason to forget it.
    """

    def side(old: tuple[int, int], new: tuple[int, int]) -> tuple[int, int]:
        known, seen = sum(old), sum(new)
        low, high = exact_interval(new[0], seen, 0.025)
        return old if seen < ENOUGH and known and low <= old[0] / known <= high else new

    present = side((held_out.hits, held_out.misses), (checked.hits, checked.misses))
    absent = side((held_out.false_alarms, held_out.rejections), (checked.false_alarms, checked.rejections))
    return ConfusionCounts(*present, *absent, checked.auroc)
