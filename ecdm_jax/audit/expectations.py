"""What each rate is expected to be: as the run learned it, as a table states it, or as in reference pictures."""

import dataclasses
from pathlib import Path

from ecdm_jax.audit.readings import Plan
from ecdm_jax.concepts import Vocabulary, fold
from ecdm_jax.data.columns import parse_number
from ecdm_jax.data.phrases import bare
from ecdm_jax.data.tables import Table, read_table
from ecdm_jax.errors import InputError, unknown_name

EVERY_CLASS = "*"
COLUMNS = "It needs the columns class, concept, and either rate or low and high."
CONTRADICTS = 0.1  # a stated rate that is this far from the run's overrules the run on the rest of its group


@dataclasses.dataclass(frozen=True)
class Expectation:
    """A rate or a range. `source` is "run", "table", "reference", or "prompt" for a concept that was asked for."""

    low: float
    high: float
    source: str

    def distance(self, rate: float) -> float:
        """Positive above the range, and negative below it."""
        return rate - min(max(rate, self.low), self.high)


Expectations = list[dict[str, Expectation]]  # for each group of a plan, by concept


def expected_by(plan: Plan, stated: Expectations | None = None) -> Expectations:
    """The run's expectations, with the stated ones in their place."""
    merged = []
    for group, own in zip(plan.groups, stated or [{}] * len(plan.groups), strict=True):
        overruled = {name for name, x in own.items() if abs(x.distance(group.expected.get(name, x.low))) > CONTRADICTS}
        dropped = {name for rivals in plan.vocabulary.groups if overruled & set(rivals) for name in rivals}
        source = "prompt" if group.asked else "run"
        merged.append(
            {name: Expectation(x, x, source) for name, x in group.expected.items() if name not in dropped} | own
        )
    return merged


def read_expectations(path: Path, plan: Plan) -> Expectations:
    """The table of `--expect`. A row for one class comes before a row for every class."""
    if not path.is_file():
        raise InputError(f"There is no table of expectations or folder of reference pictures at {path}.")
    table = read_table(path, ("concept", "class"), hint=COLUMNS)
    classes, concepts = table.find("class"), table.require("concept")
    if not table.find("rate", "low", "high"):
        raise InputError(f"{path} states no rate. {COLUMNS}")
    stated: dict[tuple[str, str], Expectation] = {}
    for row, concept in enumerate(table.columns[concepts]):
        try:
            class_name = _class(table.columns[classes][row] if classes else EVERY_CLASS, plan)
            pair = class_name, _concept(concept, plan.vocabulary)
        except InputError as error:
            raise InputError(f"{path}, row {table.numbers[row]}: {error}") from error
        if stated.setdefault(pair, expectation := _expectation(table, row)) != expectation:
            raise table.error(row, concepts, f"an earlier row expects another rate of {concept!r} in that class.")
    expectations = [
        {
            name: found
            for name in plan.concepts_of(index)
            if (found := stated.get((group.class_name or "", name), stated.get((EVERY_CLASS, name))))
        }
        for index, group in enumerate(plan.groups)
    ]
    if not any(expectations):
        raise InputError(f"{path} expects nothing of the classes that are audited.")
    for expected in expectations:
        for rivals in plan.vocabulary.groups:
            if sum(expected[name].low for name in rivals if name in expected) > 1.02:  # rates may have been rounded
                names = " and ".join(repr(name) for name in rivals if name in expected)
                raise InputError(f"{path}: {names} exclude each other, but their rates add up to more than 1.")
    return expectations


def _class(name: str, plan: Plan) -> str:
    vocabulary = plan.vocabulary
    if name == EVERY_CLASS or not (name or vocabulary.classes):
        return EVERY_CLASS
    if not name:
        raise InputError(f"The class is empty. Name one, or write {EVERY_CLASS} for every class.")
    if not vocabulary.classes:
        raise InputError(f"Unknown class {name!r}: these pictures have no classes. Write {EVERY_CLASS}.")
    return vocabulary.classes[vocabulary.class_index(name)]


def _concept(name: str, vocabulary: Vocabulary) -> str:
    """ "woman" names the concept "a woman"."""
    spellings = {bare(known): known for known in vocabulary.concepts}
    spellings |= {fold(alias): known for alias, known in vocabulary.aliases if known in vocabulary.concepts}
    spellings |= {fold(known): known for known in vocabulary.concepts}
    if found := spellings.get(fold(name), spellings.get(bare(name))):
        return found
    raise unknown_name("concept", name, vocabulary.concepts)


def _expectation(table: Table, row: int) -> Expectation:
    rate, low, high = (_rate(table, row, name) for name in ("rate", "low", "high"))
    place = f"{table.path}, row {table.numbers[row]}"
    if (rate is None) == (low is None and high is None):
        raise InputError(f"{place}: give either a rate, or a low and a high. Write 0.4, as a comma may split the cell.")
    if rate is not None:
        return Expectation(rate, rate, "table")
    low, high = low or 0.0, 1.0 if high is None else high
    if low > high:
        raise InputError(f"{place}: the range is the wrong way round, as low ({low:g}) is above high ({high:g}).")
    return Expectation(low, high, "table")


def _rate(table: Table, row: int, name: str) -> float | None:
    column = table.find(name)
    if not column or not (cell := table.columns[column][row]):
        return None
    rate = parse_number(cell.casefold())
    if rate is None or not 0 <= rate <= 1:
        cause = f"{cell!r} is not a rate from 0 to 1. Write it as 0.4 or 40%, since a comma may split the cell."
        raise table.error(row, column, cause)
    return rate
