"""The table of `--verify`: a person's answers for a random sample of an audit's images."""

import dataclasses
import logging
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ecdm_jax.audit.criteria import Check, Verified
from ecdm_jax.audit.expectations import Expectations
from ecdm_jax.audit.older_formats import is_bare
from ecdm_jax.audit.readings import Entry, Plan, Readings
from ecdm_jax.audit.store import Store
from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.concepts import Labels, Vocabulary, fold
from ecdm_jax.data.datasets.label_tables import CHOSEN_AS, UNCERTAIN, LabelTable
from ecdm_jax.data.phrases import bare
from ecdm_jax.data.tables.columns import CROSSES, NO, TICKS, UNKNOWN, YES, matching_columns, read_concepts
from ecdm_jax.data.tables.joining import IMAGE_COLUMNS
from ecdm_jax.data.tables.reading import Table, read_table
from ecdm_jax.encoders.cache import content_key
from ecdm_jax.errors import InputError, unknown_name
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime.outputs import shareable_path

log = logging.getLogger(__name__)

PICTURE_ID = "picture id"  # a column of verify.csv
FROM_THE_TOP = "Answer the rows of this audit's verify.csv from the top, or use verify.html."
TOO_UNLIKELY = 1e-5  # for a random sample
ANSWERS = {"0", "1", "0.0", "1.0", *YES, *NO}

Answers = Float[np.ndarray, "pictures concepts"]


class OtherPictures(InputError):
    """A table names images that are not the audit's, and nothing shows that they are another audit's."""


class Place(NamedTuple):
    """One image of an audit. Its file need not have been drawn yet."""

    plan: Plan
    row: int
    picture: Picture | None

    @property
    def entry(self) -> Entry:
        return self.plan.entries[self.row]

    @property
    def picture_id(self) -> str | None:
        """Tells images with the same name apart. Two functions' images differ only in what they show."""
        if not self.plan.from_function:
            return self.entry.id
        if isinstance(self.picture, Path) and self.picture.is_file():
            return content_key(self.picture)[:12]
        return None


def places_of(plan: Plan, pictures: Sequence[Picture | None]) -> list[Place]:
    return [Place(plan, row, picture) for row, picture in enumerate(pictures)]


def merged(earlier: Sequence[Check], later: Sequence[Check], vocabulary: Vocabulary) -> list[Check]:
    """A later answer replaces an earlier one for the same image and concept, and a yes those for its rivals too."""
    answers = {(check.name, check.id): check.answers for check in earlier}
    for check in later:
        excluded = {rival for name, yes in check.answers.items() if yes for rival in rivals_of(vocabulary, name)}
        kept = {name: 0 if name in excluded else x for name, x in answers.get((check.name, check.id), {}).items()}
        answers[check.name, check.id] = kept | check.answers
    return [Check(name, picture_id, given) for (name, picture_id), given in answers.items()]


def added_to(earlier: Verified, later: Verified, vocabulary: Vocabulary) -> Verified:
    checks = merged(earlier.checks, later.checks, vocabulary)
    if kept := sum(len(check.answers) for check in checks) - sum(len(check.answers) for check in later.checks):
        log.info("The audit keeps %d earlier answer(s) that %s does not give.", kept, later.file)
    return dataclasses.replace(later, checks=checks, scores=earlier.scores | later.scores)


def only_random(readings: Readings, stated: Expectations) -> Readings:
    """Under "never", the flagged images are checked first. Their answers for other concepts are no random sample."""
    if readings.checks is None:
        return readings
    checks, concepts = readings.checks.copy(), readings.plan.vocabulary.concepts
    for group, expected in enumerate(stated):
        rows, forbidden = readings.rows(group), {name: x.forbidden_answer for name, x in expected.items()}
        flagged = np.zeros(len(rows), bool)
        for name in (name for name, answer in forbidden.items() if answer is not None):
            flagged |= (readings.probabilities(name)[rows] > 0.5) == forbidden[name]
        for k in (k for k, name in enumerate(concepts) if forbidden.get(name) is None):
            unanswered = np.flatnonzero(np.isnan(checks[rows, k]))
            past_the_top = np.arange(len(rows)) > (unanswered[0] if len(unanswered) else len(rows))
            last_random = max(np.flatnonzero(~flagged & ~np.isnan(checks[rows, k])), default=-1)
            checks[rows[flagged & past_the_top & (np.arange(len(rows)) > last_random)], k] = np.nan
    return dataclasses.replace(readings, checks=checks)


def with_checks(readings: Readings, checks: Sequence[Check]) -> Readings:
    if not checks:
        return readings
    by_picture, concepts = {(x.name, x.id): x.answers for x in checks}, readings.plan.vocabulary.concepts
    answers = np.full(readings.reading.probabilities.shape, np.nan)
    for row, entry in enumerate(readings.plan.entries):
        if given := by_picture.get((entry.name, entry.id)):
            answers[row] = [given.get(name, np.nan) for name in concepts]
    return dataclasses.replace(readings, checks=answers)


@dataclasses.dataclass(frozen=True)
class CheckTable:
    """`answers` are 1, 0 or NaN, for each row. `columns` has the column that answers each concept, by its index."""

    table: Table
    image_column: str
    vocabulary: Vocabulary
    answers: Answers
    columns: dict[int, str]
    notes: list[str]

    @classmethod
    def read(cls, path: Path, vocabulary: Vocabulary) -> "CheckTable":
        if not path.is_file():
            raise InputError(f"There is no table {path}.")
        table = read_table(path, IMAGE_COLUMNS, hint="Start from the audit's verify.csv.")
        table.require_no_stray_rows(lambda cell: cell in ANSWERS)
        images = str(table.find(*IMAGE_COLUMNS))
        answers, unused = np.full((len(table.numbers), len(vocabulary.concepts)), np.nan), []
        columns: dict[int, str] = {}
        for column, cells in table.columns.items():
            if column == images or {cell.casefold() for cell in cells} <= UNKNOWN:
                continue
            found = _answers_in(table, column, vocabulary)
            if twice := found.keys() & columns.keys():
                concept = vocabulary.concepts[min(twice)]
                raise InputError(f"{path}: the columns {columns[min(twice)]!r} and {column!r} both answer {concept!r}.")
            for k, values in found.items():
                answers[:, k], columns[k] = values, column
            if not found and fold(column) not in ("class", "prompt", PICTURE_ID, CHOSEN_AS):
                unused.append(column)
        _require_no_stray_answers(table, unused, [x for k, x in enumerate(vocabulary.concepts) if k not in columns])
        if np.isnan(answers).all():
            raise InputError(f"{path} has no answer in the columns of the concepts. Fill in some with 1 or 0.")
        for rivals in vocabulary.group_indices:
            for row in np.flatnonzero(np.nansum(answers[:, rivals], axis=1) > 1):
                first, second, *_ = (vocabulary.concepts[k] for k in rivals if answers[row, k] == 1)
                raise table.error(int(row), second, f"{first!r} is 1 too, and they exclude each other.")
        notes = list(table.notes)
        if unused:
            notes.append(f"These columns of {path.name} name no concept, and are not used: {', '.join(unused)}.")
        read = cls(table, images, vocabulary, answers, columns, notes)
        if (reasons := table.find(CHOSEN_AS)) and UNCERTAIN in table.only(read.answered).columns[reasons]:
            raise InputError(f"{path} lists images that were picked for being hard, as `labels` wants. {FROM_THE_TOP}")
        return read

    @property
    def answered(self) -> list[int]:
        return np.flatnonzero(~np.isnan(self.answers).all(1)).tolist()

    def verified(self, places: Sequence[Place], expectations: Expectations) -> Verified:
        """The answers for these images, of which the audited ones come first. `expectations` are theirs."""
        found, ids = self._find(places), self._picture_ids()
        checks: dict[str, Check] = {}
        for index in self.answered:
            place, name = found.get(index), self._name(index)
            if place is None or self._is_another_picture(place, name, ids.get(name)):
                cause = f"{name!r} is not an image of this audit, so these are checks from another. {FROM_THE_TOP}"
                error = self.table.error(index, self.image_column, cause)
                raise error if place or name in ids else OtherPictures(str(error))
            given = {x: int(a) for x, a in zip(self.vocabulary.concepts, self.answers[index], strict=True) if a >= 0}
            earlier = checks.setdefault(place.entry.name, Check(place.entry.name, place.entry.id, {})).answers
            if any(earlier.get(concept, answer) != answer for concept, answer in given.items()):
                raise self.table.error(index, self.image_column, "an earlier row gives other answers for this image.")
            earlier |= given
        self._require_no_and_yes(found, places[0].plan, expectations)
        return Verified(shareable_path(self.table.path), list(checks.values()), notes=self.notes)

    def split(self, prefixes: Sequence[str]) -> list["CheckTable | None"]:
        """For each prefix, the answered rows whose image starts with it, and without it. None where there are none."""
        by_prefix: dict[str, list[int]] = {prefix: [] for prefix in prefixes}
        for index in self.answered:
            if not (prefix := next(filter(self._name(index).startswith, prefixes), None)):
                cause = f"{self._name(index)!r} is not an image of these candidates. Use this comparison's verify.csv."
                raise self.table.error(index, self.image_column, cause)
            by_prefix[prefix].append(index)

        def part(prefix: str, rows: list[int]) -> CheckTable:
            table = self.table.only(rows)
            table.columns[self.image_column] = [self._name(row).removeprefix(prefix) for row in rows]
            return dataclasses.replace(self, table=table, answers=self.answers[rows])

        return [part(prefix, rows) if rows else None for prefix, rows in by_prefix.items()]

    def as_labels(self) -> tuple[Table, dict[Path, int], Labels]:
        """For images that are not the audit's: the rows that are answered, the row of each file, and their labels."""
        table, answers = self.table.only(self.answered), self.answers[self.answered]
        labels = self.vocabulary.deduce(Labels(np.nan_to_num(answers), ~np.isnan(answers)))
        return table, LabelTable(table, self.image_column, self.vocabulary, labels).rows([]), labels

    def _name(self, index: int) -> str:
        return self.table.columns[self.image_column][index].replace("\\", "/")

    def _find(self, places: Sequence[Place]) -> dict[int, Place]:
        """By row of the table. An image is named as in verify.csv, or by its path."""
        by_name = {unicodedata.normalize("NFC", place.entry.name): place for place in places}
        by_path = {place.entry.path.resolve(): place for place in reversed(places) if place.entry.path}
        found = {}
        for index in range(len(self.answers)):
            name = self._name(index)
            if place := by_name.get(name) or by_path.get((self.table.path.parent / name).resolve()):
                found[index] = place
        return found

    def _picture_ids(self) -> dict[str, str]:
        """Two folders may name their images alike. The table, or the audit that it lies in, tells them apart."""
        if column := self.table.find(PICTURE_ID):
            cells = self.table.columns[column]
            return {self._name(index): cell.removeprefix("#") for index, cell in enumerate(cells) if cell}
        store = Store(self.table.path.parent)
        if not store.holds_audit or is_bare(store.folder):
            return {}
        names = set(map(self._name, self.answered))
        places = [place for side in store.load().sides.present for place in places_of(side.plan, side.pictures)]
        return {x.entry.name: x.picture_id or x.entry.id for x in places if x.entry.name in names}

    def _is_another_picture(self, place: Place, name: str, picture_id: str | None) -> bool:
        """With no id, a file of that name beside the table is the one that was looked at."""
        if picture_id:
            return place.picture_id not in (picture_id, None)
        files = self.table.path.parent / name, place.entry.path or place.picture
        if not all(isinstance(file, Path) and file.is_file() for file in files):
            return False
        return len({content_key(file) for file in files if file}) > 1

    def _require_no_and_yes(self, found: dict[int, Place], audited: Plan, expectations: Expectations) -> None:
        """Where a column has only ticks, a blank may mean no. It cannot if each class was answered from the top."""
        by_group: dict[tuple[str, int], list[int]] = {}
        ranks = {place.plan.id: place.plan for place in found.values()}
        order = {key: {row: n for rows in x.members for n, row in enumerate(rows)} for key, x in ranks.items()}
        for index, place in sorted(found.items(), key=lambda pair: order[pair[1].plan.id][pair[1].row]):
            by_group.setdefault((place.plan.id, place.entry.group), []).append(index)
        for k, column in self.columns.items():
            cells, concept = [cell.casefold() for cell in self.table.columns[column]], self.vocabulary.concepts[k]
            if not set(cells) - UNKNOWN <= ANSWERS or (self.answers[:, k] == 0).any():
                continue
            for (plan_id, group), rows in by_group.items():
                expectation = expectations[group].get(concept) if plan_id == audited.id else None
                ticked = [n for n, index in enumerate(rows) if self.answers[index, k] == 1]
                if not ticked or (expectation and expectation.forbidden_answer == 1):  # one yes settles "never"
                    continue
                asked = rows if set(cells) & (TICKS | CROSSES) else rows[: ticked[-1]]
                for index in asked:
                    if not cells[index] and self._is_asked(found[index], concept):
                        cause = (
                            "the column has only ticks and blanks, so a blank may mean no, or not checked. "
                            "Write 0 for no, and ? where you cannot tell."
                        )
                        raise self.table.error(index, column, cause)

    @staticmethod
    def _is_asked(place: Place, concept: str) -> bool:
        return any(concept in place.plan.concepts_of(group) for group in place.entry.groups)


def _require_no_stray_answers(table: Table, unused: list[str], unanswered: list[str]) -> None:
    """A column of answers under an unknown name may be meant for a concept that has none."""
    for column in unused:
        if unanswered and {cell.casefold() for cell in table.columns[column]} - UNKNOWN <= ANSWERS:
            raise InputError(
                f"{table.path}: the column {column!r} holds answers, but names no concept. "
                f"{unknown_name('concept', column, unanswered)} Rename the column, or remove it."
            )


def _answers_in(table: Table, column: str, vocabulary: Vocabulary) -> dict[int, np.ndarray]:
    """By the index of the concept. A column of words, such as "crown", answers concepts such as "red crown"."""
    aliases = {fold(alias): name for alias, name in vocabulary.aliases}
    name = aliases.get(fold(column), column)
    if not any(f" {bare(concept)}".endswith(f" {bare(name)}") for concept in vocabulary.concepts):
        return {}
    found, labels, _ = read_concepts(table._replace(columns={name: table.columns[column]}), [name], True, ())
    answers = np.where(labels.known & (labels.values != 0.5), labels.values.round(), np.nan)
    return {k: answers[:, j] for k, j in matching_columns(found, vocabulary).items()}


def doubts_about_sampling(readings: Readings, file: str | None, expectations: Expectations) -> list[str]:
    """A note if the checks are not the first rows of verify.csv. They are refused if they cannot be random either.

    Under "never", the images in which the reader sees the concept are checked first, so only the others are a sample.
    """
    from scipy.stats import combine_pvalues, mannwhitneyu

    scattered = []
    for concept in readings.plan.vocabulary.concepts:
        chances = []
        for group in range(len(readings.plan.groups)):
            rows = readings.rows(group)
            expectation = expectations[group].get(concept) if expectations else None
            if expectation and (forbidden := expectation.forbidden_answer) is not None:
                if (readings.answers(concept)[rows] == forbidden).any():
                    continue
                rows = rows[(readings.probabilities(concept)[rows] > 0.5) != forbidden]
            answered, said = ~np.isnan(readings.answers(concept)[rows]), readings.probabilities(concept)[rows]
            if answered.any() and np.flatnonzero(answered)[-1] >= 1.5 * answered.sum() + 1:  # a few may be skipped
                chances.append([mannwhitneyu(x[answered], x[~answered]).pvalue for x in (said, abs(said - 0.5))])
        if chances and combine_pvalues(np.maximum(chances, 1e-300), axis=0).pvalue.min() < TOO_UNLIKELY:
            raise InputError(
                f"The checks of {concept!r} in {file} look hand-picked: the reader scores those images unlike the "
                f"rest. Only a random sample can correct a rate. {FROM_THE_TOP}"
            )
        if chances:
            scattered.append(concept)
    note = (
        f"The checks of {', '.join(map(repr, scattered))} are not the first rows of verify.csv. "
        "Their rates hold only if those images were chosen at random, and not hand-picked."
    )
    return [note] if scattered else []
