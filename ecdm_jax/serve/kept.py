"""The page's lasting folder.

audit-N/, repair-N/    as the commands write them, each with page.json: what was asked
uploads/KEY/           the folders and tables that were audited, each once
answers.jsonl          the checks
"""

import contextlib
import dataclasses
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ecdm_jax.audit.store import Store
from ecdm_jax.errors import InputError, Occupied
from ecdm_jax.runtime.outputs import json_bytes, new_output_folder
from ecdm_jax.runtime.storage import atomic_write, digest, file_digest, write_bytes
from ecdm_jax.serve.answers import Answers

RECORD = "page.json"
T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Kept:
    root: Path

    @property
    def answers(self) -> Answers:
        return Answers(self.root / "answers.jsonl")

    def names(self) -> list[str]:
        """Of the finished audits and repairs, the latest first."""
        folders = [x for x in self._folders("*") if Store(x).holds_audit or (x / "audit/audit.html").is_file()]
        return [folder.name for folder in folders]

    def folder(self, name: str) -> Path:
        if name not in self.names():
            raise InputError(f"{self.root} no longer holds {name}.")
        return self.root / name

    def audit_folder(self, name: str) -> Path:
        """A repair's is its proof's."""
        folder = self.folder(name)
        return folder if Store(folder).holds_audit else folder / "audit"

    def record(self, name: str) -> dict[str, Any]:
        """Empty for a folder that a command wrote."""
        path = self.root / name / RECORD
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def repair_of(self, name: str) -> str | None:
        """The latest of an audit. A repair is its own."""
        repairs = [each for each in self.names() if each.startswith("repair-")]
        return next((each for each in repairs if name in (each, self.record(each).get("audit"))), None)

    def proof_of(self, repair: str) -> str:
        """The path in its folder of a repair's report or, where answers have outdated that, of the proof's audit."""
        return "repair.html" if (self.folder(repair) / "repair.html").is_file() else "audit/audit.html"

    def run(self, job: str, identity: Any, record: dict[str, Any], work: Callable[[Path], T]) -> tuple[str, T]:
        """`work` goes on in the folder of the same `identity`, if that can take it, and otherwise in a new one."""
        record = record | {"key": digest(identity)}
        for folder in (x for x in self._folders(job) if self.record(x.name).get("key") == record["key"]):
            with contextlib.suppress(Occupied):
                result = work(folder)
                write_bytes(folder / RECORD, json_bytes(record))
                return folder.name, result
        folder = new_output_folder(job, self.root)
        write_bytes(folder / RECORD, json_bytes(record))
        try:
            return folder.name, work(folder)
        finally:
            if list(folder.iterdir()) == [folder / RECORD]:
                shutil.rmtree(folder)

    def keep(self, files: dict[str, Path]) -> str:
        """Copies of uploads, by their paths in a folder. Returns that folder's path from `root`."""
        name = f"uploads/{digest(sorted((place, file_digest(file)) for place, file in files.items()))[:12]}"
        if not (folder := self.root / name).exists():
            with atomic_write(folder) as scratch:
                for place, file in files.items():
                    if not (path := (scratch / place).resolve()).is_relative_to(scratch.resolve()):
                        raise InputError(f"The file {place} lies outside the folder.")
                    path.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, path)
        inside = list(folder.iterdir())
        return f"{name}/{inside[0].name}" if len(inside) == 1 else name

    def _folders(self, job: str) -> list[Path]:
        def worked_on(folder: Path) -> float:
            return (folder / RECORD if (folder / RECORD).is_file() else folder).stat().st_mtime

        return sorted(filter(Path.is_dir, self.root.glob(f"{job}-[0-9]*")), key=worked_on, reverse=True)
