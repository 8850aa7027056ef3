"""A folder's images may be drawn again under the same names, or moved, after an audit has read them."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from ecdm_jax.audit.criteria import Verified
from ecdm_jax.audit.readings import Entry, Plan, Sides
from ecdm_jax.data.pictures.own_files import KEPT_PICTURE
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.storage import digest, file_digest

AS_READ, CHANGED, MISSING = "as read", "changed", "missing"
AUDIT_AGAIN = "To audit the images that are there now, give the audit's own command with another `out`."


def state_of(plan: Plan, entry: Entry) -> str:
    """Of the file that an entry was read from. Only a folder's entries are known by their files' hashes."""
    if not (entry.path and plan.provenance.group_by) or KEPT_PICTURE.search(entry.path.as_posix()):
        return AS_READ
    with contextlib.suppress(OSError):
        content = file_digest(entry.path)[:12]
        return AS_READ if entry.id in (content, digest([content, entry.prompt])[:12]) else CHANGED
    return MISSING


def changed_names(plan: Plan) -> list[str]:
    """Of the images that can no longer be seen as they were read."""
    return [] if plan.keeps_pictures else [x.name for x in plan.entries if state_of(plan, x) == CHANGED]


def of_unchanged_files(sides: Sides, given: Verified, earlier: Verified) -> Verified:
    """A new answer for a file that has changed is left out, since it may be of either image."""
    changed = {name for side in sides.present for name in changed_names(side.plan)}
    if not (unclear := [check for check in given.checks if check.name in changed and check not in earlier.checks]):
        return given
    cause = f"{unclear[0].name} has changed since the audit read it, so its answer may be of another image."
    if len(unclear) == len(given.checks):
        raise InputError(f"{cause} {AUDIT_AGAIN}")
    note = f"{len(unclear)} row(s) of {given.file} are not used. {cause}"
    return dataclasses.replace(given, checks=[x for x in given.checks if x not in unclear], notes=[*given.notes, note])


def notes_on_files(sides: Sides) -> list[str]:
    notes = []
    for plan in (side.plan for side in sides.present):
        states = [(entry, state_of(plan, entry)) for entry in plan.entries]
        changed, missing = ([entry for entry, its in states if its == state] for state in (CHANGED, MISSING))
        if changed:
            notes.append(
                f"{_some(changed, plan)} have changed since the audit read them. These rates are of the earlier "
                f"images. {AUDIT_AGAIN}"
            )
        if missing and not plan.keeps_pictures:
            notes.append(
                f"{_some(missing, plan)} have been moved or deleted. The report shows only those that it has shown "
                "before. To check the reader, put them back, and decide the audit again."
            )
    return notes


def _some(entries: Sequence[Entry], plan: Plan) -> str:
    example = Path(str(entries[0].path)).name if plan.keeps_pictures else entries[0].name
    return f"{len(entries):,} of the {len(plan.entries):,} images of {plan.source}, such as {example},"
