"""Readings in an audit's folder. Every file appears whole or not at all, so a killed audit leaves a valid start.

readings/ID/plan.json     the pictures, the reader and its record. ID is the plan's
readings/ID/000032.json   the readings from picture 32 on
readings/current.json     the IDs of the audited pictures, and of those that they were compared with; the discoveries
readings/decision.json    the latest verdicts, with what they were decided by
"""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from ecdm_jax.audit.readings import Entry, Group, Plan, Readings, SetAside
from ecdm_jax.audit.results import Audit, Discovery, Rate, ReaderAccuracy
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.images import read_image
from ecdm_jax.errors import InputError, first_line
from ecdm_jax.readers.interface import ReaderSummary, Reading, Record
from ecdm_jax.readers.results import Picture
from ecdm_jax.readers.scoring import ConfusionCounts
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.outputs import png_bytes
from ecdm_jax.runtime.storage import write_bytes

FORMAT = 1
SHOWN = ("examples", "contrast")  # the fields of a discovery that hold pictures


@dataclasses.dataclass(frozen=True)
class Store:
    folder: Path

    @property
    def holds_audit(self) -> bool:
        return self._current.is_file()

    def require_room(self, plan: Plan | None = None) -> None:
        """A folder takes the same audit again, and no other."""
        if self.holds_audit and plan and self._read(self._current)["audited"] != plan.id:
            raise InputError(
                f"{self.folder} already holds an audit of other pictures, or by another reader. Choose another --out."
            )
        started = {path.parent.name for path in self.folder.glob("readings/*/000000.json")}
        if plan and started and plan.id not in started:
            raise InputError(
                f"{self.folder} holds an unfinished audit of other pictures, or by another reader. Give its own "
                "command again to finish it, or choose another --out."
            )
        if not self.holds_audit and (self.folder / "audit.json").exists():
            raise InputError(f"{self.folder} already holds an audit. Choose another --out.")

    @contextlib.contextmanager
    def exclusive(self, plan: Plan) -> Iterator[None]:
        """The first host holds the lock for all. The system frees it however the process ends."""
        with contextlib.ExitStack() as held:
            try:
                if hosts.is_first():
                    held.enter_context(FileLock(self.folder / "readings" / ".lock", timeout=0))
            except Timeout:
                raise InputError(f"Another audit is running in {self.folder}. Choose another --out.") from None
            self.require_room(plan)
            yield

    def save_readings(self, readings: Readings) -> None:
        """All at once, for readings that were made elsewhere."""
        plan = readings.plan
        self.save_plan(plan, readings.reader)
        for entry, picture in zip(plan.entries, readings.pictures, strict=True):
            if plan.keeps_pictures and not (self.folder / entry.name).exists():
                write_bytes(self.folder / entry.name, png_bytes(read_image(picture)))
        if not self.saved_parts(plan):
            self.save_part(plan, 0, readings.reading)

    def save_decision(self, audit: Audit) -> None:
        stored = {name: getattr(audit, name) for name in ("margin", "strict", "settings", "notes")}
        records = {"rates": list(map(vars, audit.rates)), "reader": {k: vars(x) for k, x in audit.reader.items()}}
        self._write(self._current.with_stem("decision"), stored | records)

    def load_decision(self) -> dict[str, Any]:
        """Those fields of the `Audit`."""
        stored = self._read(self._current.with_stem("decision"))
        reader = {name: ReaderAccuracy(**each) for name, each in stored["reader"].items()}
        return stored | {"rates": [Rate(**each) for each in stored["rates"]], "reader": reader}

    def save_plan(self, plan: Plan, reader: ReaderSummary) -> None:
        stored: dict[str, Any] = dataclasses.asdict(plan) | {"format": FORMAT, "reader": dataclasses.asdict(reader)}
        del stored["reader"]["vocabulary"]
        for entry in stored["entries"]:
            entry["path"] = entry["path"] and self._relative(entry["path"])
        for names in stored["origin"].values():
            names[:] = [f"./{self._relative(Path(name))}" if Path(name).is_absolute() else name for name in names]
        self._write(self._part(plan.id, "plan"), stored)

    def saved_reader(self, plan: Plan) -> ReaderSummary | None:
        return self._load_plan(plan.id)[1] if self._part(plan.id, "plan").exists() else None

    def save_part(self, plan: Plan, start: int, reading: Reading) -> None:
        stored = {"probabilities": reading.probabilities.tolist(), "abstained": reading.abstained}
        self._write(self._part(plan.id, f"{start:06d}"), stored)

    def saved_parts(self, plan: Plan) -> list[Reading]:
        parts: list[Reading] = []
        while (path := self._part(plan.id, f"{rows_in(parts):06d}")).exists():
            stored = self._read(path)
            parts.append(Reading(np.array(stored["probabilities"]), stored["abstained"]))
        return parts

    def pictures(self, plan: Plan) -> list[Picture]:
        return [self.folder / x.name if plan.keeps_pictures or not x.path else x.path for x in plan.entries]

    def finish(self, audited: Readings, against: Readings | None, discovered: list[Discovery] | None) -> None:
        def stored(found: Discovery) -> dict[str, Any]:
            return vars(found) | {
                x: {name: self._relative(path) for name, path in vars(found)[x].items()} for x in SHOWN
            }

        sides = {"audited": audited.plan.id, "against": against and against.plan.id}
        self._write(
            self._current, sides | {"discovered": None if discovered is None else list(map(stored, discovered))}
        )

    def load_discoveries(self) -> list[Discovery] | None:
        def loaded(found: dict[str, Any]) -> Discovery:
            shown: dict[str, Any] = {x: {name: self.folder / path for name, path in found[x].items()} for x in SHOWN}
            return Discovery(**found | shown)

        discovered = self._read(self._current).get("discovered")
        return discovered and list(map(loaded, discovered))

    def load(self) -> tuple[Readings, Readings | None]:
        """The audited pictures' readings, and those of the other side of a comparison."""
        if not self.holds_audit:
            raise InputError(f"{self.folder} holds no finished readings. Run the audit's own command again.")
        current = self._read(self._current)
        return self._load(current["audited"]), self._load(current["against"]) if current["against"] else None

    def _load(self, plan_id: str) -> Readings:
        plan, reader = self._load_plan(plan_id)
        if rows_in(parts := self.saved_parts(plan)) != len(plan.entries):
            raise InputError(f"Some readings in {self.folder} are missing. Run the audit's own command again.")
        return Readings(plan, reader, joined(parts), self.pictures(plan))

    def _load_plan(self, plan_id: str) -> tuple[Plan, ReaderSummary]:
        stored = self._read(self._part(plan_id, "plan"))
        if stored.pop("format") > FORMAT:
            raise InputError(f"{self.folder} was written by a later version. Upgrade ecdm-jax.")
        vocabulary, reader = Vocabulary.from_json(stored["vocabulary"]), stored.pop("reader")
        scores = [Record(**x | {"score": ConfusionCounts(**x["score"])}) for x in reader["scores"]]
        entries = [Entry(**x | {"path": x["path"] and self.folder / x["path"]}) for x in stored["entries"]]
        parts = {"vocabulary": vocabulary, "groups": [Group(**x) for x in stored["groups"]], "entries": entries}
        parts["set_aside"] = [SetAside(**x) for x in stored.get("set_aside", ())]
        for names in stored.get("origin", {}).values():
            names[:] = [str((self.folder / name).resolve()) if name.startswith("./") else name for name in names]
        return Plan(**stored | parts), ReaderSummary(**reader | {"vocabulary": vocabulary, "scores": scores})

    @property
    def _current(self) -> Path:
        return self.folder / "readings" / "current.json"

    def _relative(self, path: Path) -> str:
        return os.path.relpath(path.resolve(), self.folder.resolve())

    def _part(self, plan_id: str, name: str) -> Path:
        return self.folder / "readings" / plan_id / f"{name}.json"

    def _read(self, path: Path) -> Any:
        try:
            return json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is damaged ({first_line(error)}). Delete it, and run the audit again.") from error

    def _write(self, path: Path, document: Any) -> None:
        write_bytes(path, json.dumps(document).encode())


def rows_in(parts: Sequence[Reading]) -> int:
    return sum(len(part.abstained) for part in parts)


def joined(parts: Sequence[Reading]) -> Reading:
    probabilities = np.concatenate([part.probabilities for part in parts], dtype=float)
    return Reading(probabilities, [reason for part in parts for reason in part.abstained])
