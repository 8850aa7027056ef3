"""What the controls of the Audit tab do. Nothing here knows Gradio."""

import dataclasses
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ecdm_jax.api.ecdm import ECDM
from ecdm_jax.api.reader import Reader
from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.conclusion import conclude
from ecdm_jax.config import Model, RepairConfig
from ecdm_jax.errors import InputError
from ecdm_jax.repair.results import Repair
from ecdm_jax.repair.targets import faults_of
from ecdm_jax.serve.files import Files
from ecdm_jax.serve.kept import Kept
from ecdm_jax.serve.work import Work

UPDATING = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Asked:
    """What the user has typed and ticked. Each text has an entry on each line."""

    words: str = ""
    subject: str = ""
    prompts: str = ""
    classes: Sequence[str] = ()
    count: int | None = 0
    extras: Sequence[str] = ()  # the names of options that are turned on, such as "discover"


@dataclasses.dataclass(frozen=True)
class Server:
    """A vision-language reader. It is never stored, so that nothing is sent to one that was typed on another day."""

    reader_url: str = ""
    reader_model: str = ""

    @property
    def options(self) -> dict[str, str]:
        return {name: text.strip() for name, text in vars(self).items() if text.strip()}


@dataclasses.dataclass(frozen=True)
class Auditing:
    """`model` is the run, if there is one, and `inspected` the generator that is audited and repaired.

    Audits and repairs are known by their names in `kept`, and uploads by their paths in it.
    """

    files: Files
    kept: Kept
    model: ECDM | None = None
    inspected: Model = dataclasses.field(default_factory=Model)
    encoders: Sequence[str] = ()
    precision: str = "auto"
    batch_size: int | None = None
    work: Work = dataclasses.field(default_factory=Work)

    @property
    def can_draw(self) -> bool:
        return bool(self.model or self.inspected.name)

    def audit(self, images: str | None, asked: Asked, server: Server, expect: str | None) -> str:
        """Of uploaded `images` or, with none, of the model. With no words, a run reads its own concepts."""
        options: dict[str, Any] = dict.fromkeys(asked.extras, True) | {"expect": expect and self.kept.root / expect}
        if not images:
            options |= {"prompts": _lines(asked.prompts), "classes": asked.classes, "count": asked.count or None}
        folder = self.kept.root / images if images else None

        def work(out: Path) -> Audit:
            if self.model and not (_lines(asked.words) or server.options):
                return self.model.audit(None if folder else self.inspected, images=folder, out=out, **options)
            subject = asked.subject.strip() or None
            reader = Reader(_lines(asked.words), subject=subject, **self._opening, **server.options)
            if folder:
                return reader.audit(folder, out=out, **options)
            return reader.audit(**self._drawing(options), batch_size=self.batch_size, out=out)

        record = {"asked": dataclasses.asdict(asked), "images": images, "expect": expect}
        with self.work.doing("Auditing"):
            return self.kept.run("audit", [record["asked"], images], record, work)[0]

    def updated(self, name: str) -> Audit:
        """Decided with every answer so far."""
        with UPDATING:
            audit = Audit.load(folder := self.kept.audit_folder(name))
            if (verified := self.kept.answers.verified(audit)) != audit.criteria.verified:
                stored, criteria = audit.stored, dataclasses.replace(audit.criteria, verified=verified)
                (audit := Audit.of(conclude(stored.sides, criteria, stored.discovered))).save(folder)
            return audit

    def can_repair(self, audit: Audit) -> bool:
        is_at_hand = bool(self.model) or not audit.provenance.run
        return bool(audit.provenance.model and is_at_hand and not audit.against and faults_of(audit))

    def repair(self, name: str, server: Server, steps: int, count: int | None, keep: str, wordings: str) -> None:
        """The same request again resumes, and takes in the answers on its proof."""
        audit = self.updated(name)
        options: dict[str, Any] = {"count": count, "keep": _lines(keep), "wordings": _lines(wordings)}
        options["config"] = RepairConfig(steps=steps)

        def work(out: Path) -> Repair:
            if out.name in self.kept.names():
                self.updated(out.name)
            if self.model and audit.provenance.run:
                return self.model.repair(audit, out=out, **options)
            reader = Reader.of_audit(audit, precision=self.precision, **server.options)
            return reader.repair(audit, batch_size=self.batch_size, out=out, **options)

        with self.work.doing("Repairing"):
            if not self.kept.run("repair", [name, repr(options)], {"audit": name}, work)[1].lora:
                raise InputError("With your answers, there is nothing to repair.")

    @property
    def _opening(self) -> dict[str, Any]:
        return {"encoders": self.encoders, "precision": self.precision}

    def _drawing(self, options: dict[str, Any]) -> dict[str, Any]:
        """For words to read. A run lends its backbone and its classes' prompts, where none are given."""
        model, prompts = self.inspected, options["prompts"]
        if self.model:
            model = dataclasses.replace(model, name=model.name or self.model.backbone_name)
            prompts = prompts or list(map(self.model.prompt_of, options["classes"] or self.model.class_names))
        return options | {"images": model, "prompts": prompts, "classes": ()}


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
