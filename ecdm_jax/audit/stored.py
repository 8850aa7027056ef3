"""What is stored of an audit, and its form as JSON."""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ecdm_jax.audit.criteria import Criteria
from ecdm_jax.audit.provenance import Provenance
from ecdm_jax.audit.readings import Plan, Sides
from ecdm_jax.audit.results import Discovery, Rate, ReaderAccuracy
from ecdm_jax.config.converter import CONVERTER
from ecdm_jax.errors import InputError, first_line
from ecdm_jax.readers.interface import ReaderSummary
from ecdm_jax.runtime.places import path_at, path_from
from ecdm_jax.runtime.storage import write_bytes

FORMAT = 2


@dataclasses.dataclass(frozen=True)
class Verdicts:
    """They are stored, so that an audit opens as it was decided, whichever version opens it."""

    rates: list[Rate]
    reader: dict[str, ReaderAccuracy]
    notes: list[str]
    against: str | None


class Stored(NamedTuple):
    sides: Sides
    criteria: Criteria
    verdicts: Verdicts
    discovered: list[Discovery] | None = None


def decision_to_json(criteria: Criteria, verdicts: Verdicts) -> dict[str, Any]:
    return {"criteria": CONVERTER.unstructure(criteria), "verdicts": CONVERTER.unstructure(verdicts)}


def decision_from_json(document: dict[str, Any]) -> tuple[Criteria, Verdicts]:
    return CONVERTER.structure(document["criteria"], Criteria), CONVERTER.structure(document["verdicts"], Verdicts)


def plan_to_json(plan: Plan, reader: ReaderSummary, folder: Path) -> dict[str, Any]:
    """Paths start from the audit's folder, so that it can move and be shared."""

    def relative(name: str) -> str:
        return f"./{path_from(folder, Path(name))}" if Path(name).is_absolute() else name

    entries = [dataclasses.replace(x, path=Path(path_from(folder, x.path))) if x.path else x for x in plan.entries]
    provenance = _with_files(plan.provenance, relative)
    plan = dataclasses.replace(plan, entries=entries, provenance=provenance)
    return {"format": FORMAT, "plan": CONVERTER.unstructure(plan), "reader": CONVERTER.unstructure(reader)}


def plan_from_json(stored: dict[str, Any], folder: Path) -> tuple[Plan, ReaderSummary]:
    plan, reader = CONVERTER.structure(stored["plan"], Plan), CONVERTER.structure(stored["reader"], ReaderSummary)
    entries = [dataclasses.replace(x, path=path_at(folder, x.path.as_posix())) if x.path else x for x in plan.entries]

    def whole(name: str) -> str:
        return str(path_at(folder, name[2:]).resolve()) if name.startswith("./") else name

    provenance = _with_files(plan.provenance, whole)
    return dataclasses.replace(plan, entries=entries, provenance=provenance), reader


def _with_files(provenance: Provenance, change: Callable[[str], str]) -> Provenance:
    """With a change to every name that may be a path."""
    model = provenance.model and dataclasses.replace(
        provenance.model,
        name=provenance.model.name and change(provenance.model.name),
        config=provenance.model.config and change(provenance.model.config),
        loras=tuple(map(change, provenance.model.loras)),
        embeddings=tuple(map(change, provenance.model.embeddings)),
    )
    return dataclasses.replace(
        provenance,
        model=model,
        run_folder=provenance.run_folder and change(provenance.run_folder),
        encoder_files=provenance.encoder_files and list(map(change, provenance.encoder_files)),
        label_files=provenance.label_files and list(map(change, provenance.label_files)),
    )


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Delete it, and run the audit again.") from error


def write_json(path: Path, document: Any) -> None:
    write_bytes(path, json.dumps(document).encode())
