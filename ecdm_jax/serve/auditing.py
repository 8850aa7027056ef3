"""What the controls of the Audit tab do. Nothing here knows Gradio."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ecdm_jax.api.ecdm import ECDM
from ecdm_jax.api.reader import Reader
from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.to_check import Question, to_check
from ecdm_jax.config import Model, RepairConfig
from ecdm_jax.errors import InputError
from ecdm_jax.readers.results import Picture
from ecdm_jax.repair.results import Repair
from ecdm_jax.runtime.outputs import csv_bytes, new_output_folder
from ecdm_jax.runtime.storage import write_bytes
from ecdm_jax.serve.files import Files


@dataclasses.dataclass
class Review:
    """An audit in its folder, with the user's answers so far: by concept and name, 1, 0, or None for can't tell."""

    audit: Audit
    folder: Path
    repair: Callable[..., Repair] | None  # for an audit of a model
    answers: dict[tuple[str, str], int | None] = dataclasses.field(default_factory=dict)

    def next_picture(self, concept: str) -> Picture | None:
        """In the order of verify.html."""
        question = self._next_question(concept)
        return question and question.place.picture

    def _next_question(self, concept: str) -> Question | None:
        questions = sorted(to_check(self.audit), key=lambda each: concept not in each.first_for)
        return next((each for each in questions if (concept, each.place.entry.name) not in self.answers), None)

    def answer(self, concept: str, value: int | None) -> None:
        if question := self._next_question(concept):
            self.answers[concept, question.place.entry.name] = value

    def answered(self, concept: str) -> int:
        return sum(name == concept and value is not None for (name, _), value in self.answers.items())

    def apply_answers(self) -> None:
        concepts = list(self.audit.reader)
        if not any(map(self.answered, concepts)):
            raise InputError("Answer a few checks first.")

        def cell(concept: str, picture: str) -> int | str:
            answer = self.answers.get((concept, picture), "")
            return "?" if answer is None else answer

        pictures = dict.fromkeys(picture for _, picture in self.answers)
        rows = ([picture, *(cell(concept, picture) for concept in concepts)] for picture in pictures)
        write_bytes(self.folder / "verify.csv", csv_bytes([["image", *concepts], *rows]))
        self.audit = self.audit.decide(verify=self.folder / "verify.csv")
        self.audit.save(self.folder)


@dataclasses.dataclass(frozen=True)
class Asked:
    """What the user has typed and ticked. Each text has an entry on each line."""

    words: str
    subject: str
    reader_url: str
    reader_model: str
    prompts: str
    classes: Sequence[str]
    count: int | None
    extras: Sequence[str]  # the names of options that are turned on, such as "discover"

    @property
    def names_a_reader(self) -> bool:
        """Otherwise a run reads its own concepts."""
        return bool(_lines(self.words) or _lines(self.reader_url))


@dataclasses.dataclass(frozen=True)
class Auditing:
    """`model` is the run, if there is one, and `inspected` the generator that is audited and repaired.

    What a model draws, and its LoRAs, are kept in `out`, as they took long to make.
    """

    files: Files
    out: Path
    model: ECDM | None = None
    inspected: Model = dataclasses.field(default_factory=Model)
    encoders: Sequence[str] = ()
    precision: str = "auto"
    batch_size: int | None = None

    @property
    def can_draw(self) -> bool:
        return bool(self.model or self.inspected.name)

    def audit_folder(self, pictures: Path | None, asked: Asked, expect: Path | None) -> Review:
        """With no words, a run reads its own concepts."""
        if pictures is None:
            raise InputError("Drop in a folder of images first.")
        out = self.files.new_folder() / "audit"
        options: dict[str, Any] = dict.fromkeys(asked.extras, True)
        if self.model and not asked.names_a_reader:
            return Review(self.model.audit(images=pictures, expect=expect, out=out, **options), out, None)
        return Review(self._reader(asked).audit(pictures, expect=expect, out=out, **options), out, None)

    def audit_model(self, asked: Asked, expect: Path | None) -> Review:
        """Likewise. With no prompts, a run draws its own classes."""
        options: dict[str, Any] = {"prompts": _lines(asked.prompts), "classes": asked.classes, "expect": expect}
        options |= dict.fromkeys(asked.extras, True) | {"count": asked.count or None}
        with self._new_folder("audit") as out:
            if self.model and not asked.names_a_reader:
                return Review(self.model.audit(self.inspected, out=out, **options), out, self.model.repair)
            if not self.inspected.name:
                raise InputError("To audit a model in your own words, start the page with: ecdm serve --model MODEL")
            reader = self._reader(asked)
            audit = reader.audit(self.inspected, batch_size=self.batch_size, out=out, **options)
            return Review(audit, out, functools.partial(reader.repair, batch_size=self.batch_size))

    def repair(self, review: Review, steps: int, count: int | None, keep: str, wordings: str) -> Repair:
        assert review.repair, "only a model's audit offers a repair"
        config, options = RepairConfig(steps=steps), {"keep": _lines(keep), "wordings": _lines(wordings)}
        with self._new_folder("repair") as out:
            return review.repair(review.audit, count=count, config=config, out=out, **options)

    def _reader(self, asked: Asked) -> Reader:
        given = {
            name: (getattr(asked, name) or "").strip() or None for name in ("subject", "reader_url", "reader_model")
        }
        return Reader(_lines(asked.words), encoders=self.encoders, precision=self.precision, **given)

    @contextlib.contextmanager
    def _new_folder(self, job: str) -> Iterator[Path]:
        """It goes again if the job has left it empty."""
        folder = new_output_folder(job, self.out)
        try:
            yield folder
        finally:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _lines(text: str | None) -> list[str]:
    return [line.strip() for line in (text or "").splitlines() if line.strip()]
