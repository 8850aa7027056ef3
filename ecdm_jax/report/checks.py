"""What a person needs to check a reader that was given words: its extreme images, and a table to fill in."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from ecdm_jax.audit.audit import Audit
from ecdm_jax.data.datasets.label_tables import CHOSEN_AS
from ecdm_jax.readers.results import Interpretation
from ecdm_jax.readers.review import extremes, worth_labelling
from ecdm_jax.report.tables import ReportTable
from ecdm_jax.runtime.outputs import printable_name, save_csv
from ecdm_jax.runtime.places import path_from

log = logging.getLogger(__name__)

MOST_NAMED = 8  # concepts in a warning
MOST_CONCEPTS = 64  # whose images a report shows


def page_content(results: Sequence[Interpretation], checked: Collection[str] = ()) -> dict[str, Any]:
    return {
        "note": calibration_note(results, checked),
        "accuracy": accuracy_table(results[0]),
        "examples": {concept: extremes(results, concept) for concept in list(results[0].concepts)[:MOST_CONCEPTS]},
        "skipped": [result for result in results if result.abstained],
    }


def can_be_taught(audit: Audit) -> bool:
    """Whether labels would improve its reader, and any rate still rests on that alone."""
    return audit.readings.reader.method in ("words", "labels") and not all(rate.checks for rate in audit.rates)


def checked_concepts(audit: Audit) -> set[str]:
    """Those whose rates all rest on checks."""
    return set(audit.reader) - {rate.concept for rate in audit.rates if rate.count and not rate.checks}


def calibration_note(results: Sequence[Interpretation], checked: Collection[str] = ()) -> str | None:
    """A warning, unless the probabilities are calibrated, or the concepts are `checked`."""
    if any(result.calibrated for result in results) or results[0].method not in ("words", "labels"):
        return None
    if not (unchecked := {name: basis for name, basis in results[0].basis.items() if name not in checked}):
        return None
    if not (words := [name for name, basis in unchecked.items() if basis == "words"]):
        return (
            "Not calibrated yet: that takes 16 labels of each concept, with at least 4 of either value. So few labels "
            "also leave the reader's errors uncertain, which makes the intervals wide."
        )
    more = f" and {len(words) - MOST_NAMED} more" if len(words) > MOST_NAMED else ""
    which = f" ({', '.join(words[:MOST_NAMED])}{more})"
    return (
        f"Read from words alone{which}, so not calibrated. Words are near perfect for some concepts and backwards for "
        "others: check each concept's highest, middle and lowest images."
    )


def accuracy_table(result: Interpretation) -> ReportTable | None:
    """None where no concept has been scored."""
    intervals = {name: ends and f"{ends[0]:.2f} to {ends[1]:.2f}" for name, ends in result.accuracy_intervals.items()}
    rows = [(name, accuracy, intervals[name]) for name, accuracy in result.accuracy.items()]
    title, header = "Accuracy on held-out labels, by cross-validation", ("concept", "accuracy", "95% interval")
    return ReportTable.of(title, header, rows) if any(intervals.values()) else None


def advise(
    results: Sequence[Interpretation], labelled: Collection[Path], folder: Path, checked: Collection[str] = ()
) -> None:
    """Warn if the results are not calibrated, and write the table of images to label next."""
    if note := calibration_note(results, checked):
        log.warning(note)
    if table := save_next_labels(results, labelled, folder):
        log.info("To improve the reader, fill in %s with 1 and 0, and add it with --labels.", table)


def save_next_labels(results: Sequence[Interpretation], labelled: Collection[Path], folder: Path) -> Path | None:
    """A table that `--labels` takes once it is filled in. None if every image has a label."""
    if not (chosen := worth_labelling(results, set(labelled))):
        return None
    names = list(results[0].concepts)
    paths = {printable_name(path_from(folder, path)): reason for path, reason in chosen.items()}
    rows = ([path, *[""] * len(names), reason] for path, reason in paths.items())
    return save_csv([["image", *names, CHOSEN_AS], *rows], folder / "label-next.csv")
