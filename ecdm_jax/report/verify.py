"""verify.csv, a random sample of an audit's pictures for a person to check, and verify.html, which fills it in."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from ecdm_jax.audit.checks import PICTURE_ID, to_check
from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import Audit
from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.report import pages
from ecdm_jax.report.sentences import class_title
from ecdm_jax.runtime.outputs import csv_bytes

NOT_IN_BROWSERS = {".tif", ".tiff", ".ppm", ".heic", ".heif"}


def table(audit: Audit) -> bytes:
    names = (readings.plan.entries[row].name for readings, row in _sample(audit))
    return csv_bytes([["image", *audit.reader], *([name, *[""] * len(audit.reader)] for name in names)])


def page(audit: Audit, folder: Path) -> bytes:
    """It links to the pictures, and never shows the reader's answer, which would sway the person's."""

    def picture(readings: Readings, row: int) -> dict[str, Any]:
        entry, path = readings.plan.entries[row], Path(str(readings.pictures[row]))
        groups, answers = (
            [readings.plan.groups[group] for group in entry.groups],
            () if readings.checks is None else readings.checks[row],
        )
        link = quote(os.fsencode(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()))
        return {
            "name": entry.name,
            "id": entry.id,
            "src": pages.inline(path, 768) if path.suffix.lower() in NOT_IN_BROWSERS else link,
            "class": class_title(audit, groups[0].class_name),
            "asked": [group.asked for group in groups if group.asked],
            "answers": {k: int(answer) for k, answer in enumerate(answers) if not np.isnan(answer)},
        }

    vocabulary = audit._readings.plan.vocabulary
    in_doubt = [
        rate.concept for rate in (*audit.findings, *audit.cannot_tell) if rate.reason is None or rate.more_checks
    ]
    data = {
        "audit": audit._readings.plan.id,
        "idColumn": PICTURE_ID,
        "concepts": vocabulary.concepts,
        "rivals": [list(map(vocabulary.concepts.index, rivals_of(vocabulary, name))) for name in vocabulary.concepts],
        "first": vocabulary.concepts.index(in_doubt[0]) if in_doubt else 0,
        "pictures": [picture(readings, row) for readings, row in _sample(audit, with_answered=True)],
    }
    return pages.render("verify", source=audit._readings.plan.source, data=data)


def _sample(audit: Audit, with_answered: bool = False) -> list[tuple[Readings, int]]:
    """In a comparison, the two sides take turns."""
    places = []
    for readings in filter(None, (audit._readings, audit._against)):
        rows = to_check(readings)
        if with_answered and readings.checks is not None:
            rows = list(dict.fromkeys(rows + np.flatnonzero(~np.isnan(readings.checks).all(1)).tolist()))
        places += [(turn, readings, row) for turn, row in enumerate(rows)]
    return [(readings, row) for _, readings, row in sorted(places, key=lambda place: place[0])]
