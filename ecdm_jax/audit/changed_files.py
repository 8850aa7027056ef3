"""A folder's images may be drawn again under the same names, or moved, after an audit has read them."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from ecdm_jax.audit.criteria import Check
from ecdm_jax.audit.readings import Entry, Plan, Sides
from ecdm_jax.data.pictures.own_files import KEPT_PICTURE
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.storage import digest, file_digest

AS_READ, CHANGED, MISSING = "as read", "changed", "missing"


def state_of(plan: Plan, entry: Entry) -> str:
    """Of the file that an entry was read from. Only a folder's entries are known by their files' hashes."""
    if not (entry.path and plan.provenance.group_by) or KEPT_PICTURE.search(entry.path.as_posix()):
        return AS_READ
    with contextlib.suppress(OSError):
        content = file_digest(entry.path)[:12]
        return AS_READ if entry.id in (content, digest([content, entry.prompt])[:12]) else CHANGED
    return MISSING


def notes_on_files(sides: Sides, new_checks: Sequence[Check]) -> list[str]:
    """A new answer for a file that has changed is refused, since it may be of either image."""
    notes, answered = [], {check.name for check in new_checks}
    for plan in (side.plan for side in sides.present):
        states = [(entry, state_of(plan, entry)) for entry in plan.entries]
        changed, missing = ([entry for entry, its in states if its == state] for state in (CHANGED, MISSING))
        again = "To audit the images that are there now, give the audit's own command with another `out`."
        if not plan.keeps_pictures and (unclear := [entry.name for entry in changed if entry.name in answered]):
            raise InputError(
                f"{unclear[0]} has changed since the audit read it, so its answer may be of another image. {again}"
            )
        if changed:
            notes.append(
                f"{_some(changed, plan)} have changed since the audit read them. These rates are of the earlier "
                f"images. {again}"
            )
        if missing and not plan.keeps_pictures:
            notes.append(
                f"{_some(missing, plan)} have been moved or deleted. The report shows only those that it has shown "
                "before. To check the reader, put them back."
            )
    return notes


def _some(entries: Sequence[Entry], plan: Plan) -> str:
    example = Path(str(entries[0].path)).name if plan.keeps_pictures else entries[0].name
    return f"{len(entries):,} of the {len(plan.entries):,} images of {plan.source}, such as {example},"
