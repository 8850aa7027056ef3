"""From a table's columns to concepts: yes/no and fractions give one concept, and text gives a group."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ecdm_jax.concepts import Labels, Vocabulary, fold
from ecdm_jax.data.phrases import bare
from ecdm_jax.data.tables.limits import check_size
from ecdm_jax.data.tables.reading import Table
from ecdm_jax.errors import InputError

UNKNOWN = {"", "?", "na", "n/a", "#n/a", "nan", "null", "unknown"}
TICKS = {"✓", "✔", "☑", "✅", "√"}
CROSSES = {"x", "\N{MULTIPLICATION SIGN}"}  # yes on their own, as on a form, and no beside a tick
YES = {"yes", "y", "true", "t", "ja", "oui", "sí", "wahr", "vrai", "verdadero", *TICKS, *CROSSES}
NO = {"no", "n", "false", "f", "✗", "✘", "✕", "✖", "❌", "☐", "nein", "non", "falsch", "faux", "falso"}
DASHES = ("-", "\N{MINUS SIGN}", "\N{EN DASH}")
OF_A_CONCEPT = {  # answers only in a column that is named after a known concept
    **dict.fromkeys(("+", "present", "positive"), "yes"),
    **dict.fromkeys((*DASHES, "absent", "not present", "negative"), "no"),
}
NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s?(%?)")
LIST = re.compile(r"[\[{(](.*)[\]})]")
QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
ANNOTATION = re.compile(  # what an annotation tool records about each answer
    r"((annotation|task|project) )?id|annotator|(created|updated|completed|reviewed) (at|by)|lead time|was cancelled"
)
BOOKKEEPING = re.compile(
    rf"{ANNOTATION.pattern}|(.* )?(id|uuid|sku|url|price|cost|date)|index|unnamed: \d+|"
    r"notes?|comments?|remarks?|captions?|description|text|prompt|chosen as"
)
LABELLED_BY, MODEL = "labelled by", "model"  # a column of a table that words filled in, and its mark for such a row
MAX_OPTIONS = 50  # different words in a text column


class ColumnConcepts(NamedTuple):
    """What one column holds. `values` is [rows, names], with NaN where unknown."""

    names: list[str]
    values: np.ndarray
    exclusive: bool = False
    note: str | None = None


class _NoConcept(InputError):
    """The column holds something else, such as ids or prices."""


def read_concepts(
    table: Table, columns: Sequence[str], chosen: bool, exclusive: Sequence[str]
) -> tuple[Vocabulary, Labels, list[str]]:
    """Columns that cannot be concepts are left out with a note or, if the user has `chosen` them, refused."""
    found, notes = [], []
    for column in columns:
        try:
            found.append(_read_column(table, column, chosen))
        except _NoConcept as reason:
            if chosen:
                raise InputError(f"{table.path}: the column {column!r} cannot be a concept, as {reason}.") from None
            notes.append(f"The column {column!r} is not used as a concept, as {reason}.")
        check_size(0, sum(len(part.names) for part in found), table.path)
    if not found:
        raise InputError(f"{table.path} has no concept column. {' '.join(notes[:2])}".strip())
    names = tuple(name for part in found for name in part.names)
    groups = [tuple(part.names) for part in found if part.exclusive]
    lookup = Vocabulary(names)
    groups += [tuple(names[lookup.concept_index(name)] for name in group.split(",")) for group in exclusive]
    grouped = [name for group in groups for name in group]
    if any(len(group) < 2 for group in groups) or len(set(grouped)) < len(grouped):
        raise InputError("Each list in `data.exclusive` needs two concepts or more, and a concept fits only one group.")
    vocabulary = Vocabulary(names, groups=tuple(groups))
    values = np.concatenate([part.values for part in found], axis=1, dtype=np.float32)
    labels = Labels(np.nan_to_num(values), ~np.isnan(values))
    for index in range(len(values) if exclusive else 0):
        if conflict := vocabulary.conflict(Labels(labels.values[index], labels.known[index])):
            raise InputError(f"{table.place(index)}: {conflict}.")
    return vocabulary, labels, notes + [part.note for part in found if part.note]


def labels_for_words(
    table: Table, columns: Sequence[str], vocabulary: Vocabulary
) -> tuple[Vocabulary, Labels, list[str]]:
    """The cells that a person has filled for concepts that are given as words. A model's earlier cells are dropped."""
    shape, filled = (len(table.numbers), len(vocabulary.concepts)), [x for x in columns if any(table.columns[x])]
    values, known = np.zeros(shape, np.float32), np.zeros(shape, bool)
    used = []
    for column in filled:
        for k, labels in labels_in(table, column, vocabulary).items():
            by_person = labels.known & ~model_cells(table, labels)
            values[:, [k]], known[:, [k]] = labels.values * by_person, by_person
            used.append(column)
    for group in vocabulary.group_indices:
        if len(crowded := np.flatnonzero(values[:, group].sum(1) > 1.001)):
            names = " and ".join(repr(vocabulary.concepts[k]) for k in group if values[crowded[0], k])
            raise InputError(f"{table.place(int(crowded[0]))}: {names} are one group, so at most one holds.")
    unused = ", ".join(repr(column) for column in filled if column not in used)
    notes = [f"These columns are not used, as no concept is named after them: {unused}."] if unused else []
    return vocabulary, exclude_rivals(Labels(values, known), vocabulary), notes


def labels_in(table: Table, column: str, vocabulary: Vocabulary, name: str | None = None) -> dict[int, Labels]:
    """What a column says of known concepts, by their index. `name` is read in place of its header.

    A column of words, such as "crown", holds concepts such as "red crown".
    """
    name, cells = name or column, table.columns[column]
    if not any(f" {bare(concept)}".endswith(f" {bare(name)}") for concept in vocabulary.concepts):
        return {}
    if is_a_concept := any(bare(concept) == bare(name) for concept in vocabulary.concepts):
        has_plus = any("+" in each for each in table.columns.values())  # alone, a dash may stand for a blank
        cells = [OF_A_CONCEPT.get(x.casefold(), x) if has_plus or x not in DASHES else x for x in cells]
    unclear = (x for x in cells if x.casefold() not in UNKNOWN and number_or_answer(x.casefold()) is None)
    matches = {}
    if not all(cell in DASHES or cell.casefold() in UNKNOWN for cell in cells):
        found, labels, _ = read_concepts(table._replace(columns={name: cells}), [name], True, ())
        matches = matching_columns(found, vocabulary)
    if is_a_concept and not matches and (cell := next(unclear, None)):
        raise table.error(cells.index(cell), column, f"{cell!r} is neither yes nor no. Write 1, 0, or ? for unknown.")
    return {k: Labels(labels.values[:, [j]], labels.known[:, [j]]) for k, j in matches.items()}


def model_cells(table: Table, labels: Labels) -> np.ndarray:
    """In a row that is marked as the model's, its cells are the fractions. A person corrects them to 0 or 1."""
    column = table.find(LABELLED_BY)
    marked = [fold(cell) == MODEL for cell in table.columns[column]] if column else [False] * len(table.numbers)
    return labels.known & (labels.values > 0) & (labels.values < 1) & np.array(marked)[:, None]


def matching_columns(columns: Vocabulary, concepts: Vocabulary) -> dict[int, int]:
    """From the index of each concept that has a column to that column's. "a hat" matches the column "Hat"."""
    places = {bare(name): j for j, name in enumerate(columns.concepts)}
    places |= {fold(name): j for j, name in enumerate(columns.concepts)}
    found = {k: places.get(fold(name), places.get(bare(name))) for k, name in enumerate(concepts.concepts)}
    return {k: j for k, j in found.items() if j is not None}


def exclude_rivals(labels: Labels, vocabulary: Vocabulary) -> Labels:
    """Where one concept of a group is present, the others are known to be absent."""
    known = labels.known.copy()
    for group in vocabulary.group_indices:
        known[:, group] |= labels.values[:, group].sum(1, keepdims=True) > 0.999
    return Labels(labels.values, known)


def number_or_answer(word: str) -> float | None:
    return float(word in YES) if word in YES or word in NO else parse_number(word)


def parse_number(word: str) -> float | None:
    """As a spreadsheet writes it: 0.4, 0,4 or 40%."""
    match = NUMBER.fullmatch(word.replace("\N{MINUS SIGN}", "-"))
    if not match:
        return None
    number = float(match[1].replace(",", "."))
    return number / 100 if match[2] else number


def _read_column(table: Table, column: str, chosen: bool) -> ColumnConcepts:
    cells = [
        " ".join(cell.casefold().replace("\N{VARIATION SELECTOR-16}", "").split()) for cell in table.columns[column]
    ]
    numbers = {word: number_or_answer(word) for word in dict.fromkeys(cells) if word not in UNKNOWN}
    if not numbers:
        raise _NoConcept("it is empty")
    if not chosen and BOOKKEEPING.fullmatch(fold(column)):
        raise _NoConcept("its name says that it is none (`data.concept_columns` overrides this)")
    # "no" beside "tall", and "f" beside "m", are words of a text column, not answers.
    answers = {word for word, number in numbers.items() if number is not None}
    if answers == set(numbers) or (answers - {"no", "f", "n", "t", "x"} and _share(cells, answers, numbers) >= 0.5):
        return _read_numbers(table, column, cells, numbers)
    if answers == {"no"} and (typo := next((w for w in numbers if w[0] == "y" and len(w) <= 4), None)):
        raise table.error(cells.index(typo), column, f"{typo!r} stands beside 'no'. Is it 'yes'?")
    return _read_words(column, cells, chosen)


def _share(cells: list[str], words: set[str], among: dict[str, float | None]) -> float:
    return sum(cell in words for cell in cells) / sum(cell in among for cell in cells)


def _read_numbers(table: Table, column: str, cells: list[str], numbers: dict[str, float | None]) -> ColumnConcepts:
    readable = {word: number for word, number in numbers.items() if number is not None}
    outside = {word for word, number in readable.items() if not (0 <= number <= 1 or number == -1)}
    if len(outside) > 1 and _share(cells, outside, numbers) > 0.2:
        raise _NoConcept(f"it holds numbers outside 0 to 1, such as {min(outside)}")
    if bad := next((word for word in numbers if word not in readable or word in outside), None):
        cause = f"{bad!r} is not yes, no or a number from 0 to 1. Mend it, or leave that column out."
        raise table.error(cells.index(bad), column, cause)
    if crosses := CROSSES & readable.keys():
        if TICKS & readable.keys():
            readable |= dict.fromkeys(crosses, 0.0)
        elif other := next((word for word, number in readable.items() if number == 1 and word not in crosses), None):
            cause = f"{min(crosses)!r} stands beside {other!r}, so it may mean yes or no. Write 1 or 0 in its place."
            raise table.error(cells.index(min(crosses)), column, cause)
    minus = next((word for word, number in readable.items() if number == -1), None)
    if minus and any(0 <= number < 1 for number in readable.values()):
        cause = "-1 stands beside 0 or fractions, so it may mean absent or unknown. Leave unknown cells empty."
        raise table.error(cells.index(minus), column, cause)
    values = np.array([readable.get(cell, np.nan) for cell in cells]).clip(0)
    note = None
    if set(readable.values()) == {1} and "" in cells:
        note = f"The column {column!r} has only ticks and blanks. A blank is read as unknown: write 0 if it is absent."
    return ColumnConcepts([column], values[:, None], note=note)


def _choices(cell: str) -> list[str]:
    """Several may be written as a list of Python's, NumPy's or JSON's. Label Studio writes {"choices": ["a", "b"]}."""
    if not (listed := LIST.fullmatch(cell)):
        return re.split("[;,|]", cell)
    items = listed[1].removeprefix('"choices":')
    return [single or double for single, double in QUOTED.findall(items)] or re.split("[;,|]", items)


def _read_words(column: str, cells: list[str], chosen: bool) -> ColumnConcepts:
    words = {cell: set(map(fold, _choices(cell))) - UNKNOWN for cell in set(cells)}
    options = sorted(set().union(*words.values()))
    filled = sum(bool(words[cell]) for cell in cells)
    if not options:
        raise _NoConcept("it is empty")
    if not chosen and (len(options) > MAX_OPTIONS or (filled > 4 and len(options) > 0.8 * filled)):
        raise _NoConcept(f"its {len(options)} different values look like names or ids")
    if not chosen and all(re.fullmatch(r"[\W\d]*\d[\W\d]*(eur|usd|gbp)?", option) for option in options):
        raise _NoConcept("it holds amounts or dates")
    check_size(0, len(options), f"The column {column!r}")
    is_known = {cell: bool(named) or cell == "[]" for cell, named in words.items()}
    rows = {cell: [x in named if is_known[cell] else np.nan for x in options] for cell, named in words.items()}
    several = next((cell for cell in cells if is_known[cell] and len(words[cell]) != 1), None)
    note = several and f"The column {column!r} has cells such as {several!r}, so its concepts can occur together."
    names = [f"{option} {column.lower()}" for option in options]
    return ColumnConcepts(names, np.array([rows[cell] for cell in cells], float), len(names) > 1 and not several, note)
