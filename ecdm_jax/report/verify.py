"""verify.csv, a random sample of an audit's images for a person to check, and verify.html, which fills it in."""

import csv
import dataclasses
import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.checks import PICTURE_ID
from ecdm_jax.audit.to_check import Question, concepts_to_check, to_check
from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.report import pages
from ecdm_jax.report.sentences import class_title
from ecdm_jax.runtime.outputs import csv_bytes
from ecdm_jax.runtime.storage import digest, write_bytes

NOT_IN_BROWSERS = {".tif", ".tiff", ".ppm", ".heic", ".heif"}


@dataclasses.dataclass(frozen=True)
class Checking:
    """The questions of an audit, or of several like it, by the names of their images in the table."""

    audit: Audit
    title: str
    key: str  # under which a browser keeps the answers
    questions: dict[str, Question]

    @classmethod
    def of(cls, audit: Audit) -> "Checking":
        plan = audit.readings.plan
        return cls(audit, plan.source, plan.id, {each.place.entry.name: each for each in to_check(audit)})

    @classmethod
    def of_several(cls, audits: Mapping[str, Audit]) -> "Checking":
        """By the names of their folders. They take turns, and the page does not say whose an image is."""
        named = ([(f"{name}/{x.place.entry.name}", x) for x in to_check(audit)] for name, audit in audits.items())
        in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*named)))
        audit = next(iter(audits.values()))
        return cls(audit, f"{len(audits)} candidates", digest(audit.readings.plan.reader_key), dict(in_turn))

    @property
    def header(self) -> list[str]:
        return [
            "image",
            *(["prompt"] if self.audit.readings.plan.whole_prompts else []),
            *self.audit.reader,
            PICTURE_ID,
        ]


def write(checking: Checking, folder: Path) -> None:
    if not _may_hold_answers(folder / "verify.csv", checking):
        write_bytes(folder / "verify.csv", table(checking))
    write_bytes(folder / "verify.html", page(checking, folder))


def table(checking: Checking) -> bytes:
    rows = (
        {"image": name, "prompt": each.place.entry.prompt, PICTURE_ID: f"#{_id(each)}"}
        for name, each in checking.questions.items()
    )
    concepts, header = checking.audit.reader, checking.header
    return csv_bytes([header, *(["" if x in concepts else row[x] for x in header] for row in rows)])


def _may_hold_answers(path: Path, checking: Checking) -> bool:
    """Whether it exists, and is anything but a blank table as we write it."""
    if not path.exists():
        return False
    header, *rows = list(csv.reader(path.read_text("utf-8-sig", errors="replace").splitlines(True))) or [[]]
    answers = slice(-len(checking.audit.reader) - 1, -1)
    return header != checking.header or any(any(row[answers]) or len(row) != len(header) for row in rows)


def page(checking: Checking, folder: Path) -> bytes:
    """It links to the images, and never shows the reader's answer, which would sway the person's."""
    audit, vocabulary = checking.audit, checking.audit.readings.plan.vocabulary

    def picture(name: str, question: Question) -> dict[str, Any]:
        readings, entry, path = question.readings, question.place.entry, Path(str(question.place.picture))
        groups = [readings.plan.groups[group] for group in entry.groups]
        answers = () if readings.checks is None else readings.checks[question.row]
        link = quote(os.fsencode(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()))
        return {
            "name": name,
            "id": _id(question),
            "src": pages.inline(path, 768) if path.suffix.lower() in NOT_IN_BROWSERS else link,
            "class": class_title(audit, groups[0].class_name),
            "prompt": entry.prompt if readings.plan.whole_prompts else None,
            "asked": [group.asked for group in groups if group.asked],
            "firstFor": question.first_for,
            "answers": {k: int(answer) for k, answer in enumerate(answers) if not np.isnan(answer)},
        }

    data = {
        "audit": checking.key,
        "idColumn": PICTURE_ID,
        "concepts": vocabulary.concepts,
        "rivals": [list(map(vocabulary.concepts.index, rivals_of(vocabulary, name))) for name in vocabulary.concepts],
        "first": vocabulary.concepts.index(concepts_to_check(audit)[0]),
        "pictures": [picture(name, question) for name, question in checking.questions.items()],
    }
    return pages.render("verify", source=checking.title, data=data)


def _id(question: Question) -> str:
    return question.place.picture_id or question.place.entry.id
