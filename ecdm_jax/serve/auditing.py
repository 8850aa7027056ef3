"""What the controls of the Audit tab do. Nothing here knows Gradio."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from ecdm_jax.audit.checks import to_check
from ecdm_jax.audit.conclusion import Criteria, decide_again
from ecdm_jax.audit.results import Audit
from ecdm_jax.config import Model, RepairConfig
from ecdm_jax.errors import InputError
from ecdm_jax.model import ECDM
from ecdm_jax.reader import Reader
from ecdm_jax.readers.results import Picture
from ecdm_jax.repair import Repair
from ecdm_jax.runtime.outputs import csv_bytes
from ecdm_jax.runtime.storage import write_bytes
from ecdm_jax.serve.files import Files


@dataclasses.dataclass
class Review:
    """An audit in its folder, with the user's answers so far: by concept and picture, 1, 0, or None for can't tell."""

    audit: Audit
    folder: Path
    expect: Path | None
    repairable: bool
    answers: dict[tuple[str, int], int | None] = dataclasses.field(default_factory=dict)

    def next_picture(self, concept: str) -> Picture | None:
        """In the random order of verify.csv."""
        return None if (row := self._next_row(concept)) is None else self.audit._readings.pictures[row]

    def _next_row(self, concept: str) -> int | None:
        return next((row for row in to_check(self.audit._readings) if (concept, row) not in self.answers), None)

    def answer(self, concept: str, value: int | None) -> None:
        if (row := self._next_row(concept)) is not None:
            self.answers[concept, row] = value

    def answered(self, concept: str) -> int:
        return sum(name == concept and value is not None for (name, _), value in self.answers.items())

    def apply_answers(self) -> None:
        readings, concepts = self.audit._readings, list(self.audit.reader)
        if not any(map(self.answered, concepts)):
            raise InputError("Answer a few checks first.")
        rows = (
            [readings.plan.entries[row].name, *(self.answers.get((name, row)) for name in concepts)]
            for row in to_check(readings)
        )
        write_bytes(self.folder / "verify.csv", csv_bytes([["image", *concepts], *rows]))
        self.audit = decide_again(self.folder, Criteria(expect=self.expect, verify=self.folder / "verify.csv"))
        self.audit.save(self.folder)


@dataclasses.dataclass(frozen=True)
class Auditing:
    """`model` is the run, if there is one, and `inspected` the generator that it audits and repairs."""

    files: Files
    model: ECDM | None = None
    inspected: Model = dataclasses.field(default_factory=Model)
    encoders: Sequence[str] = ()
    precision: str = "auto"

    def audit_folder(self, pictures: Path | None, words: str, subject: str, expect: Path | None) -> Review:
        """With no words, a run reads its own concepts."""
        out, concepts = self.files.new_folder() / "audit", [line for line in words.splitlines() if line.strip()]
        if pictures is None:
            raise InputError("Drop in a folder of pictures first.")
        if self.model and not concepts:
            audit = self.model.audit(images=pictures, expect=expect, out=out)
        else:
            reader = Reader(concepts, subject=subject.strip() or None, encoders=self.encoders, precision=self.precision)
            audit = reader.audit(pictures, expect=expect, out=out)
        audit.save(out)
        return Review(audit, out, expect, repairable=False)

    def audit_model(self, classes: Sequence[str], count: int, expect: Path | None) -> Review:
        out = self.files.new_folder() / "audit"
        audit = self._run().audit(self.inspected, classes=classes, count=count, expect=expect, out=out)
        audit.save(out)
        return Review(audit, out, expect, repairable=True)

    def repair(self, review: Review, steps: int, count: int) -> Repair:
        out = self.files.new_folder() / "repair"
        repair = self._run().repair(review.audit, count=count, config=RepairConfig(steps=steps), out=out)
        repair.save(out)
        return repair

    def _run(self) -> ECDM:
        if self.model is None:
            raise InputError("This needs a run. Start the page with: ecdm serve --run RUN")
        return self.model
