"""Every answer that a person has given on the page. They belong to images, so they outlast any one audit."""

import dataclasses
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.checks import WITHDRAWN, merged
from ecdm_jax.audit.criteria import Check, Verified
from ecdm_jax.concepts import fold
from ecdm_jax.report.verify import Answer

NAME = "your answers on the page"
WHOLE_LINE = re.compile(r'\{.*"time": [\d.]+\}')


@dataclasses.dataclass(frozen=True)
class Answers:
    """The file has a line of JSON for each answer. It is only ever added to, so tabs and servers may share it."""

    path: Path

    def add(self, picture_id: str, concept: str, answer: Answer) -> None:
        line = json.dumps({"id": picture_id, "concept": concept, **answer._asdict()})
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a") as file:
            file.write(f"\n{line}")  # so it starts its own line, even after one that was cut short
            file.flush()
            os.fsync(file.fileno())

    def latest(self, audit: Audit) -> dict[str, dict[str, Answer]]:
        """For this audit's concepts: by the image's id, and then by concept."""
        lines = self.path.read_text().splitlines() if self.path.is_file() else []
        rows: list[dict[str, Any]] = [json.loads(line) for line in lines if WHOLE_LINE.fullmatch(line)]
        concepts, found = {fold(name): name for name in audit.reader}, dict[str, dict[str, Answer]]()
        for row in sorted(rows, key=lambda row: row["time"]):
            if concept := concepts.get(fold(row["concept"])):
                found.setdefault(row["id"], {})[concept] = Answer(row["value"], row["time"])
        return found

    def verified(self, audit: Audit) -> Verified:
        """The audit's own checks, with these over them. Of a group's concepts, only the latest yes counts."""
        latest, own = self.latest(audit), audit.criteria.verified
        given = [
            Check(entry.name, entry.id, {concept: WITHDRAWN if answer.value is None else answer.value})
            for side in audit.sides.present
            for entry in side.plan.entries
            for concept, answer in _in_order(latest.get(entry.id, {}))
        ]
        checks = merged(own.checks, given, audit.readings.plan.vocabulary)
        return own if checks == list(own.checks) else dataclasses.replace(own, file=NAME, checks=checks)


def _in_order(answers: Mapping[str, Answer]) -> list[tuple[str, Answer]]:
    return sorted(answers.items(), key=lambda pair: pair[1].time)
