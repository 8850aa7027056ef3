"""The table of `--verify`: a person's answers for a random sample of an audit's images."""

import dataclasses
import difflib
import logging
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
from ecdm_jax.data.tables.columns import CROSSES, NO, OF_A_CONCEPT, TICKS, UNKNOWN, YES, labels_in
from ecdm_jax.data.tables.joining import IMAGE_COLUMNS, FileNames, plain_name
from ecdm_jax.data.tables.reading import Table, read_table
from ecdm_jax.encoders.cache import content_key
from ecdm_jax.errors import InputError, unknown_name
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime.outputs import shareable_path

log = logging.getLogger(__name__)

PICTURE_ID = "picture id"  # a column of verify.csv
ANSWERED_IN = "answered in"  # a column that verify.html adds. There, a blank always means not checked
FROM_THE_TOP = "Answer the rows of this audit's verify.csv from the top, or use verify.html."
ANSWERS = {"0", "1", "0.0", "1.0", *YES, *NO, *OF_A_CONCEPT}
WITHDRAWN = -1  # the answer "?", which takes back an earlier one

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
        excluded = {rival for name, yes in check.answers.items() if yes == 1 for rival in rivals_of(vocabulary, name)}
        kept = {name: 0 if name in excluded else x for name, x in answers.get((check.name, check.id), {}).items()}
        answers[check.name, check.id] = {name: x for name, x in (kept | check.answers).items() if x != WITHDRAWN}
    return [Check(name, picture_id, given) for (name, picture_id), given in answers.items() if given]


def added_to(earlier: Verified, later: Verified, vocabulary: Vocabulary) -> Verified:
    checks = merged(earlier.checks, later.checks, vocabulary)
    given = sum(answer != WITHDRAWN for check in later.checks for answer in check.answers.values())
    if kept := sum(len(check.answers) for check in checks) - given:
        log.info("The audit keeps %d earlier answer(s) that %s does not give.", kept, later.file)
    return dataclasses.replace(later, checks=checks, scores=earlier.scores | later.scores)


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
            if column in (images, ANSWERED_IN):
                continue
            if {cell.casefold() for cell in cells} <= UNKNOWN:
                if "?" in cells and column in vocabulary.concepts:
                    columns.setdefault(vocabulary.concepts.index(column), column)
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
        if np.isnan(answers).all() and not any("?" in table.columns[column] for column in columns.values()):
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
        found = self._find(places, ids := self._picture_ids())
        checks: dict[str, Check] = {}
        notes, redrawn = list(self.notes), self._redrawn(found, ids)
        if unused := [self._name(index) for index in self.answered if index in redrawn]:
            notes.append(f"The answers for {len(unused)} image(s) that have changed are not used, such as {unused[0]}.")
        found = {index: place for index, place in found.items() if index not in redrawn}
        for index in (index for index in self.answered if index not in redrawn):
            place, name = found.get(index), self._name(index)
            if place is None or self._is_another_picture(place, name, ids.get(name)):
                cause = f"{name!r} is not an image of this audit, so these are checks from another. {FROM_THE_TOP}"
                if not place and name not in ids:
                    cause = _why_not_found(name, places, are_others_found=bool(found))
                error = self.table.error(index, self.image_column, cause)
                raise error if place or name in ids else OtherPictures(str(error))
            given = {x: int(a) for x, a in zip(self.vocabulary.concepts, self.answers[index], strict=True) if a >= 0}
            earlier = checks.setdefault(place.entry.name, Check(place.entry.name, place.entry.id, {})).answers
            if any(earlier.get(concept, answer) != answer for concept, answer in given.items()):
                raise self.table.error(index, self.image_column, "an earlier row gives other answers for this image.")
            earlier |= given
        for k, column in self.columns.items():
            for index, place in found.items():
                if self.table.columns[column][index] == "?":
                    check = checks.setdefault(place.entry.name, Check(place.entry.name, place.entry.id, {}))
                    check.answers.setdefault(self.vocabulary.concepts[k], WITHDRAWN)
        if ANSWERED_IN not in self.table.columns:
            self._require_no_and_yes(found, places[0].plan, expectations)
        return Verified(shareable_path(self.table.path), list(checks.values()), notes=notes)

    def by_folder(self) -> dict[str, "CheckTable"]:
        """The answered rows, by the first folder of their image's name, and without it."""
        rows: dict[str, list[int]] = {}
        withdrawn = [
            i for column in self.columns.values() for i, x in enumerate(self.table.columns[column]) if x == "?"
        ]
        for index in sorted({*self.answered, *withdrawn}):
            rows.setdefault(self._name(index).partition("/")[0], []).append(index)

        def part(own: list[int]) -> CheckTable:
            table = self.table.only(own)
            table.columns[self.image_column] = [self._name(row).partition("/")[2] for row in own]
            return dataclasses.replace(self, table=table, answers=self.answers[own])

        return {folder: part(own) for folder, own in rows.items()}

    def as_labels(self) -> tuple[Table, dict[Path, int], Labels]:
        """For images that are not the audit's: the rows that are answered, the row of each file, and their labels."""
        table, answers = self.table.only(self.answered), self.answers[self.answered]
        labels = self.vocabulary.deduce(Labels(np.nan_to_num(answers), ~np.isnan(answers)))
        return table, LabelTable(table, self.image_column, self.vocabulary, labels).rows([]), labels

    def _name(self, index: int) -> str:
        return self.table.columns[self.image_column][index].replace("\\", "/")

    def _find(self, places: Sequence[Place], ids: dict[str, str]) -> dict[int, Place]:
        """By row of the table. An image is named as in verify.csv, by its path, or as any table may name a file."""
        by_name = {place.entry.name: place for place in places}
        by_path = {place.entry.path.resolve(): place for place in reversed(places) if place.entry.path}
        by_id = {(plain_name(place.entry.name), place.entry.id): place for place in places}
        names = FileNames(
            {name: place.entry.path or Path(name) for name, place in by_name.items()},
            self.table.columns[self.image_column],
        )
        found, answered = {}, set(self.answered)
        for index in range(len(self.answers)):
            name = self._name(index)
            beside = (self.table.path.parent / name).resolve()
            if place := by_id.get((plain_name(name), ids.get(name, ""))) or by_name.get(name) or by_path.get(beside):
                found[index] = place
                continue
            fitting = [by_name[each] for each in names.fitting(name)]
            if ids.get(name) or beside.is_file():
                fitting = [each for each in fitting if not self._is_another_picture(each, name, ids.get(name))]
            if len(fitting) == 1:
                found[index] = fitting[0]
            elif fitting and index in answered:
                cause = f"{name!r} fits both {fitting[0].entry.name} and {fitting[1].entry.name}. Write its path."
                raise self.table.error(index, self.image_column, cause)
        return found

    def _redrawn(self, found: dict[int, Place], ids: dict[str, str]) -> set[int]:
        """The rows whose ids are of other images, where those of other answered rows show that the table is ours."""
        named = {index: (place, ids[self._name(index)]) for index, place in found.items() if ids.get(self._name(index))}
        others = {index for index, (place, picture_id) in named.items() if place.picture_id not in (picture_id, None)}
        return others if (named.keys() - others) & set(self.answered) else set()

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


def _why_not_found(name: str, places: Sequence[Place], are_others_found: bool) -> str:
    """`are_others_found` if other rows of the table name the audit's images."""
    set_aside = {x.image: x.reason for plan in {x.plan.id: x.plan for x in places}.values() for x in plan.set_aside}
    if fitting := FileNames({each: Path(each) for each in set_aside}).fitting(name):
        return f"{name!r} was set aside ({set_aside[fitting[0]]}), so it counts in no rate. Remove its row."
    (nearest,) = difflib.get_close_matches(name, [place.entry.name for place in places], n=1, cutoff=0)
    cause = f"{name!r} is not an image of this audit. The nearest name is {nearest!r}."
    return cause if are_others_found else f"{cause} These may be checks from another audit. {FROM_THE_TOP}"


def _require_no_stray_answers(table: Table, unused: list[str], unanswered: list[str]) -> None:
    """A column of answers under an unknown name may be meant for a concept that has none."""
    for column in unused:
        if unanswered and {cell.casefold() for cell in table.columns[column]} - UNKNOWN <= ANSWERS:
            raise InputError(
                f"{table.path}: the column {column!r} holds answers, but names no concept. "
                f"{unknown_name('concept', column, unanswered)} Rename the column, or remove it."
            )


def _answers_in(table: Table, column: str, vocabulary: Vocabulary) -> dict[int, np.ndarray]:
    """By the index of the concept."""
    aliases = {fold(alias): name for alias, name in vocabulary.aliases}
    found = labels_in(table, column, vocabulary, aliases.get(fold(column)))
    return {k: np.where(x.known & (x.values != 0.5), x.values.round(), np.nan)[:, 0] for k, x in found.items()}
