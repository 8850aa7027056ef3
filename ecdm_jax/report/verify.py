"""verify.csv, a random sample of an audit's images for a person to check, and verify.html, which fills it in."""

import csv
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.checks import ANSWERED_IN, PICTURE_ID
from ecdm_jax.audit.to_check import Question, concepts_to_check, to_check
from ecdm_jax.audit.variety import rivals_of
from ecdm_jax.report import pages
from ecdm_jax.report.previews import Previews
from ecdm_jax.report.sentences import class_title
from ecdm_jax.runtime.outputs import csv_bytes
from ecdm_jax.runtime.places import user_folder_between
from ecdm_jax.runtime.storage import digest, write_bytes

NOT_IN_BROWSERS = {".tif", ".tiff", ".ppm", ".heic", ".heif"}


class Answer(NamedTuple):
    value: int | None  # None for "can't tell"
    time: int = 0  # in milliseconds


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
        audit = next(iter(audits.values()))  # it alone asks about the reference images, which they all share
        named = (
            [(f"{name}/{x.place.entry.name}", x) for x in to_check(own) if own is audit or x.readings is own.readings]
            for name, own in audits.items()
        )
        in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*named)))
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
    previews = Previews([each.readings for each in checking.questions.values()], folder)
    write_bytes(folder / "verify.html", page(checking, functools.partial(_link, previews, folder)))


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


def page(
    checking: Checking,
    link: Callable[[Question], str | None],
    server: str | None = None,
    given: Mapping[str, Mapping[str, Answer]] | None = None,
) -> bytes:
    """The checking view. It never shows the reader's answer, which would sway the person's.

    With a `server`, each answer is posted there, and `given` has the earlier ones, by image id and concept.
    """
    audit, vocabulary = checking.audit, checking.audit.readings.plan.vocabulary

    def picture(name: str, question: Question) -> dict[str, Any]:
        readings, entry = question.readings, question.place.entry
        groups = [readings.plan.groups[group] for group in entry.groups]
        checks = () if readings.checks is None else readings.checks[question.row]
        answers = {k: Answer(int(value)) for k, value in enumerate(checks) if not np.isnan(value)}
        answers |= {vocabulary.concepts.index(x): answer for x, answer in (given or {}).get(entry.id, {}).items()}
        return {
            "name": name,
            "id": entry.id if server else _id(question),
            "src": link(question),
            "class": class_title(audit, groups[0].class_name),
            "prompt": entry.prompt if readings.plan.whole_prompts else None,
            "asked": [group.asked for group in groups if group.asked],
            "firstFor": question.first_for,
            "answers": {k: answer._asdict() for k, answer in answers.items()},
        }

    data = {
        "audit": checking.key,
        "server": server,
        "idColumn": PICTURE_ID,
        "originColumn": ANSWERED_IN,
        "concepts": vocabulary.concepts,
        "rivals": [list(map(vocabulary.concepts.index, rivals_of(vocabulary, name))) for name in vocabulary.concepts],
        "first": vocabulary.concepts.index(concepts_to_check(audit)[0]),
        "pictures": [picture(name, question) for name, question in checking.questions.items()],
    }
    return pages.render("verify", source=checking.title, data=data)


def _link(previews: Previews, folder: Path, question: Question) -> str | None:
    """To the image or, if a browser cannot show that or its path would name a user, to the audit's copy."""
    path = Path(str(question.place.picture))
    is_private = user_folder_between(folder, path.resolve())
    if is_private or path.suffix.lower() in NOT_IN_BROWSERS or not previews.original(path):
        if not isinstance(copy := previews.shown(path), Path):
            return None
        path = copy
    return quote(os.fsencode(Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()))


def _id(question: Question) -> str:
    return question.place.picture_id or question.place.entry.id
