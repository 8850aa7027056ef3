"""The table of `--verify`: a person's answers for a random sample of an audit's pictures."""

import dataclasses
import itertools
import logging
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from ecdm_jax.audit.hypotheses import MOST_CHECKS
from ecdm_jax.audit.readings import Plan, Readings
from ecdm_jax.audit.store import Store
from ecdm_jax.concepts import Labels, Vocabulary, fold
from ecdm_jax.data.columns import matching_columns, read_concepts
from ecdm_jax.data.joining import IMAGE_COLUMNS
from ecdm_jax.data.label_tables import CHOSEN_AS, UNCERTAIN, LabelTable
from ecdm_jax.data.phrases import bare
from ecdm_jax.data.tables import Table, read_table
from ecdm_jax.errors import InputError, unknown_name

log = logging.getLogger(__name__)

PICTURE_ID = "picture id"  # a column of the table that verify.html saves
FROM_THE_TOP = "Answer the rows of this audit's verify.csv from the top, or use verify.html."
TOO_UNLIKELY = 1e-5  # for a random sample

Answers = Float[np.ndarray, "pictures concepts"]


class OtherPictures(InputError):
    """A table names pictures that are not the audit's, and nothing shows that they are another audit's."""


def to_check(readings: Readings) -> list[int]:
    """The rows of verify.csv. The classes take turns, so however many are answered from the top, they are random."""
    queues = (readings.rows(group)[:MOST_CHECKS].tolist() for group in range(len(readings.plan.groups)))
    return list(dict.fromkeys(row for turn in itertools.zip_longest(*queues) for row in turn if row is not None))


@dataclasses.dataclass(frozen=True)
class CheckTable:
    """The rows that hold an answer. `answers` are 1, 0 or NaN."""

    table: Table
    image_column: str
    answers: Answers

    @classmethod
    def read(cls, path: Path, vocabulary: Vocabulary) -> "CheckTable":
        if not path.is_file():
            raise InputError(f"There is no table {path}.")
        table = read_table(path, IMAGE_COLUMNS, hint="Start from the audit's verify.csv.")
        images = str(table.find(*IMAGE_COLUMNS))
        answers, unused = np.full((len(table.numbers), len(vocabulary.concepts)), np.nan), []
        for column in (name for name, cells in table.columns.items() if name != images and any(cells)):
            if found := _answers_in(table, column, vocabulary):
                answers[:, list(found)] = np.transpose(list(found.values()))
            elif fold(column) not in ("class", PICTURE_ID, CHOSEN_AS):
                unused.append(column)
        if not (rows := np.flatnonzero(~np.isnan(answers).all(1)).tolist()):
            cause = unknown_name("concept", unused[0], vocabulary.concepts) if unused else "Fill in some with 1 or 0."
            raise InputError(f"{path} has no answer in the columns of the concepts. {cause}")
        if unused:
            log.warning("These columns of %s name no concept, and are not used: %s.", path, ", ".join(unused))
        table, answers = table.only(rows), answers[rows]
        for rivals in vocabulary.group_indices:
            for row in np.flatnonzero(np.nansum(answers[:, rivals], axis=1) > 1):
                first, second, *_ = (vocabulary.concepts[k] for k in rivals if answers[row, k] == 1)
                raise table.error(int(row), second, f"{first!r} is 1 too, and they exclude each other.")
        if (reasons := table.find(CHOSEN_AS)) and UNCERTAIN in table.columns[reasons]:
            raise InputError(
                f"{path} lists pictures that were picked for being hard, as --labels wants. {FROM_THE_TOP}"
            )
        return cls(table, images, answers)

    def for_plans(self, plans: Sequence[Plan]) -> list[Answers]:
        """The answers, with a row for each entry of each plan. A picture is named as in verify.csv, or by its path."""
        table, folder = self.table, self.table.path.parent
        places = [(side, row, entry) for side, plan in enumerate(plans) for row, entry in enumerate(plan.entries)]
        by_name = {unicodedata.normalize("NFC", entry.name): (side, row, entry) for side, row, entry in places}
        by_path = {entry.path.resolve(): (side, row, entry) for side, row, entry in reversed(places) if entry.path}
        answers = [np.full((len(plan.entries), self.answers.shape[1]), np.nan) for plan in plans]
        ids = self._picture_ids()
        for index, cell in enumerate(table.columns[self.image_column]):
            name = cell.replace("\\", "/")
            place = by_name.get(name) or by_path.get((folder / name).resolve())
            if not place or ids.get(name, place[2].id) != place[2].id:
                cause = f"{name!r} is not a picture of this audit, so these are checks from another. {FROM_THE_TOP}"
                raise (InputError if name in ids else OtherPictures)(str(table.error(index, self.image_column, cause)))
            earlier = answers[place[0]][place[1]]
            if (abs(earlier - self.answers[index]) > 0).any():
                raise table.error(index, self.image_column, "an earlier row gives other answers for this picture.")
            earlier[:] = np.fmax(earlier, self.answers[index])
        return answers

    def as_labels(self, vocabulary: Vocabulary) -> tuple[dict[Path, int], Labels]:
        """For pictures that are not the audit's: the row of each file, and the rows' labels."""
        labels = vocabulary.deduce(Labels(np.nan_to_num(self.answers), ~np.isnan(self.answers)))
        return LabelTable(self.table, self.image_column, vocabulary, labels).rows([]), labels

    def _picture_ids(self) -> dict[str, str]:
        """Two folders may name their pictures alike. The table, or the audit that it lies in, tells them apart."""
        if column := self.table.find(PICTURE_ID):
            ids = (cell.removeprefix("#") for cell in self.table.columns[column])
            return dict(zip(self.table.columns[self.image_column], ids, strict=True))
        store = Store(self.table.path.parent)
        sides = filter(None, store.load()) if store.holds_audit else ()
        return {entry.name: entry.id for readings in sides for entry in readings.plan.entries}


def _answers_in(table: Table, column: str, vocabulary: Vocabulary) -> dict[int, np.ndarray]:
    """By the index of the concept. A column of words, such as "crown", answers concepts such as "red crown"."""
    aliases = {fold(alias): name for alias, name in vocabulary.aliases}
    name = aliases.get(fold(column), column)
    if not any(f" {bare(concept)}".endswith(f" {bare(name)}") for concept in vocabulary.concepts):
        return {}
    found, labels, _ = read_concepts(table._replace(columns={name: table.columns[column]}), [name], True, ())
    answers = np.where(labels.known & (labels.values != 0.5), labels.values.round(), np.nan)
    return {k: answers[:, j] for k, j in matching_columns(found, vocabulary).items()}


def doubts_about_sampling(readings: Readings, path: Path) -> list[str]:
    """A note if the checks are not the first rows of verify.csv. They are refused if they cannot be random either."""
    from scipy.stats import combine_pvalues, mannwhitneyu

    scattered = []
    for concept in readings.plan.vocabulary.concepts:
        chances = []
        for group in range(len(readings.plan.groups)):
            rows = readings.rows(group)
            answered, said = ~np.isnan(readings.answers(concept)[rows]), readings.probabilities(concept)[rows]
            if answered.any() and np.flatnonzero(answered)[-1] >= 1.5 * answered.sum() + 1:  # a few may be skipped
                chances.append([mannwhitneyu(x[answered], x[~answered]).pvalue for x in (said, abs(said - 0.5))])
        if chances and combine_pvalues(np.maximum(chances, 1e-300), axis=0).pvalue.min() < TOO_UNLIKELY:
            raise InputError(
                f"The checks of {concept!r} in {path} look hand-picked: the reader scores those pictures unlike the "
                f"rest. Only a random sample can correct a rate. {FROM_THE_TOP}"
            )
        scattered += [concept] * bool(chances)
    note = (
        f"The checks of {', '.join(map(repr, scattered))} are not the first rows of verify.csv. "
        "Their rates hold only if those pictures were chosen at random, and not hand-picked."
    )
    return [note] if scattered else []
