"""An audit in its folder. Every file appears whole or not at all, so a killed audit leaves a valid start.

readings/ID/plan.json     one side's images, the reader and its record. ID is the plan's
readings/ID/000032.json   the readings from image 32 on
readings/current.json     the format; which readings were decided, by which criteria and checks; and the verdicts
readings/previews/        small copies of the images that its pages show, where it does not keep the images

The files beside readings/ are outputs, and nothing reads them.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from ecdm_jax.audit import older_formats
from ecdm_jax.audit.readings import Entry, Plan, Readings, Sides
from ecdm_jax.audit.results import Discovery
from ecdm_jax.audit.stored import (
    FORMAT,
    Stored,
    decision_from_json,
    decision_to_json,
    plan_from_json,
    plan_to_json,
    read_json,
    write_json,
)
from ecdm_jax.data.pictures.images import read_image
from ecdm_jax.errors import InputError, Occupied
from ecdm_jax.readers.interface import ReaderSummary, Reading
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.outputs import check_folder, png_bytes, require_none_of
from ecdm_jax.runtime.places import path_at, path_from
from ecdm_jax.runtime.storage import write_bytes

RESULTS = ("audit.html", "audit.md", "audit.csv", "audit.png", "verify.html", "audit.json")
SHOWN = ("examples", "contrast")  # the fields of a discovery that hold images


@dataclasses.dataclass(frozen=True)
class Store:
    folder: Path

    @property
    def holds_audit(self) -> bool:
        return self._current.is_file() or older_formats.is_bare(self.folder)

    def require_room(self, plan: Plan) -> None:
        """A folder takes the same audit again, and no other."""
        if self.holds_audit and (earlier := self.load().sides.audited.plan).id != plan.id:
            if plan.in_rounds and earlier.keeps_pictures and not earlier.in_rounds:
                raise InputError(
                    f"{self.folder} already holds an audit of {max(map(len, earlier.members))} images of each class. "
                    "To resume it, give that as `count`. Otherwise, choose another `out`."
                )
            raise Occupied(
                f"{self.folder} already holds an audit of other images, or by another reader. Choose another `out`."
            )
        started = {path.parent.name for path in self.folder.glob("readings/*/000000.json")}
        if not (started or self.holds_audit):
            require_none_of([*RESULTS, "verify.csv"], self.folder)
        if started and plan.id not in started and not self.holds_audit:
            raise Occupied(
                f"{self.folder} holds an unfinished audit of other images, or by another reader. Give its own "
                "command again to finish it, or choose another `out`."
            )

    @contextlib.contextmanager
    def exclusive(self, plan: Plan) -> Iterator[None]:
        """The first host holds the lock for all. The system frees it however the process ends."""
        with contextlib.ExitStack() as held:
            try:
                if hosts.is_first():
                    held.enter_context(FileLock(self.folder / "readings" / ".lock", timeout=0))
            except Timeout:
                raise InputError(f"Another audit is running in {self.folder}. Choose another `out`.") from None
            self.require_room(plan)
            yield

    def save_plan(self, plan: Plan, reader: ReaderSummary) -> None:
        write_json(self._part(plan.id, "plan"), plan_to_json(plan, reader, self.folder))

    def saved_plan(self, plan_id: str) -> tuple[Plan, ReaderSummary] | None:
        path = self._part(plan_id, "plan")
        return plan_from_json(self._read_plan(path), self.folder) if path.exists() else None

    def save_part(self, plan: Plan, start: int, reading: Reading) -> None:
        stored = {"probabilities": reading.probabilities.tolist(), "abstained": reading.abstained}
        write_json(self._part(plan.id, f"{start:06d}"), stored | ({"parts": reading.parts} if reading.parts else {}))

    def saved_parts(self, plan_id: str) -> list[Reading]:
        parts: list[Reading] = []
        while (path := self._part(plan_id, f"{rows_in(parts):06d}")).exists():
            stored = read_json(path)
            parts.append(Reading(np.array(stored["probabilities"]), stored["abstained"], stored.get("parts")))
        return parts

    def save_pictures(self, plan: Plan, entries: Sequence[Entry], pictures: Sequence[Picture]) -> None:
        for entry, picture in zip(entries, pictures, strict=True):
            if plan.keeps_pictures and picture != self.folder / entry.name:
                write_bytes(self.folder / entry.name, png_bytes(read_image(picture)))

    def pictures(self, plan: Plan) -> list[Picture]:
        return [self.folder / x.name if plan.keeps_pictures or not x.path else x.path for x in plan.entries]

    def save_all(self, stored: Stored) -> Stored:
        """An audit that was made elsewhere, with the images that it drew. Returns it with its images here."""
        check_folder(self.folder)
        with self.exclusive(stored.sides.audited.plan):
            for side in stored.sides.present:
                self._save_readings(side)
            sides = stored.sides.map(lambda side: dataclasses.replace(side, pictures=self.pictures(side.plan)))
            files = {
                x.name: at for side in sides.present for x, at in zip(side.plan.entries, side.pictures, strict=True)
            }
            discovered = stored.discovered and [
                dataclasses.replace(
                    found,
                    examples={name: files.get(name, x) for name, x in found.examples.items()},
                    contrast={name: files.get(name, x) for name, x in found.contrast.items()},
                )
                for found in stored.discovered
            ]
            self.save(stored := stored._replace(sides=sides, discovered=discovered))
        return stored

    def _save_readings(self, readings: Readings) -> None:
        """Those that the folder has must be the same."""
        plan, saved = readings.plan, self.saved_plan(readings.plan.id)
        parts, entries = self.saved_parts(plan.id), saved[0].entries if saved else []
        done = min(rows_in(parts), len(plan.entries))
        same_pictures = all(ours.id == theirs.id for ours, theirs in zip(plan.entries, entries, strict=False))
        if not same_pictures or (done and not _agree(joined(parts), readings.reading, done)):
            raise InputError(f"{self.folder} already holds an audit of other images. Choose another folder.")
        if len(entries) <= len(plan.entries):
            self.save_plan(plan, readings.reader)
        for entry, picture in zip(plan.entries[done:], readings.pictures[done:], strict=True):
            if not isinstance(picture, Path) or (picture.exists() and not (self.folder / entry.name).exists()):
                self.save_pictures(plan, [entry], [picture])
        if done < len(plan.entries):
            self.save_part(plan, done, readings.reading.rows(range(done, len(plan.entries))))

    def save(self, stored: Stored) -> None:
        """Once the readings of its sides are saved."""
        sides = {
            role: side and {"id": side.plan.id, "pictures": len(side.plan.entries)}
            for role, side in stored.sides._asdict().items()
        }
        discovered = None if stored.discovered is None else list(map(self._discovery_to_json, stored.discovered))
        document = {"format": FORMAT, "sides": sides, "discovered": discovered}
        write_json(self._current, document | decision_to_json(stored.criteria, stored.verdicts))

    def load(self) -> Stored:
        if older_formats.is_bare(self.folder):
            return older_formats.from_bare_json(self.folder)
        if not self.holds_audit:
            raise InputError(f"{self.folder} holds no finished audit. If it was stopped, give its own command again.")
        current = self._read_current()
        sides = Sides(**{role: side and self._load_side(side) for role, side in current["sides"].items()})
        discovered = current["discovered"] and [self._discovery_from_json(each) for each in current["discovered"]]
        return Stored(sides, *decision_from_json(current), discovered)

    def _read_plan(self, path: Path) -> dict[str, Any]:
        stored = read_json(path)
        return older_formats.plan_from_format_1(stored) if self._format(stored) == 1 else stored

    def _format(self, stored: dict[str, Any]) -> int:
        if (number := stored.pop("format", 1)) > FORMAT:
            raise InputError(f"{self.folder} was written by a later version. Upgrade ecdm-jax.")
        return number

    def _read_current(self) -> dict[str, Any]:
        current = read_json(self._current)
        return older_formats.from_format_1(current, self.folder) if self._format(current) == 1 else current

    def _load_side(self, side: dict[str, Any]) -> Readings:
        """A later call may have drawn more, and been stopped before it decided."""
        saved, count = self.saved_plan(side["id"]), side["pictures"]
        parts = self.saved_parts(side["id"])
        if not saved or rows_in(parts) < count:
            raise InputError(f"Some readings in {self.folder} are missing. Run the audit's own command again.")
        plan = dataclasses.replace(saved[0], entries=saved[0].entries[:count])
        return Readings(plan, saved[1], joined(parts).rows(range(count)), self.pictures(plan))

    def _discovery_to_json(self, found: Discovery) -> dict[str, Any]:
        return vars(found) | {
            x: {name: path_from(self.folder, path) for name, path in vars(found)[x].items()} for x in SHOWN
        }

    def _discovery_from_json(self, found: dict[str, Any]) -> Discovery:
        shown: dict[str, Any] = {
            x: {name: path_at(self.folder, path) for name, path in found[x].items()} for x in SHOWN
        }
        return Discovery(**found | shown)

    @property
    def _current(self) -> Path:
        return self.folder / "readings" / "current.json"

    def _part(self, plan_id: str, name: str) -> Path:
        return self.folder / "readings" / plan_id / f"{name}.json"


def rows_in(parts: Sequence[Reading]) -> int:
    return sum(len(part.abstained) for part in parts)


def joined(parts: Sequence[Reading]) -> Reading:
    probabilities = np.concatenate([part.probabilities for part in parts], dtype=float)
    of_prompts = [each for part in parts for each in part.parts or ()]
    return Reading(probabilities, [reason for part in parts for reason in part.abstained], of_prompts or None)


def _agree(first: Reading, second: Reading, count: int) -> bool:
    """But for rounding, which depends on the batch."""
    return np.allclose(first.probabilities[:count], second.probabilities[:count], atol=0.02)
