"""The sources of images that exist: a folder, or an earlier audit."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

from ecdm_jax.audit.changed_files import changed_names
from ecdm_jax.audit.criteria import Check
from ecdm_jax.audit.grouping import FOLDER, NONE, NOT_CHOSEN, Selection, class_names, plan_samples
from ecdm_jax.audit.readings import Entry, Group, Plan
from ecdm_jax.audit.sources import Source, picture_name
from ecdm_jax.audit.store import Store
from ecdm_jax.concepts import fold
from ecdm_jax.data.pictures.images import safe_name
from ecdm_jax.data.pictures.metadata.record import Metadata
from ecdm_jax.data.pictures.own_files import is_kept_picture
from ecdm_jax.data.pictures.samples import Samples, find_samples
from ecdm_jax.encoders.cache import content_key
from ecdm_jax.errors import InputError, unknown_name
from ecdm_jax.readers.function import FunctionReader
from ecdm_jax.readers.interface import ConceptReader


class NothingInCommon(InputError):
    """Two sets of images share no class."""


def folder_pictures(folder: Path, base: Plan, reader: ConceptReader, selection: Selection, out: Path | None) -> Source:
    samples = _with_audits_prompts(find_samples(folder, out, base.vocabulary.classes))
    plan = dataclasses.replace(plan_samples(base, samples, selection), chosen=bool(selection.classes))
    used = {entry.name for entry in plan.entries} | {x.image for x in plan.set_aside if x.reason != NOT_CHOSEN}
    rest = [Entry(name, x.id, 0, x.path) for x in samples.files if (name := samples.name(x.path)) not in used]
    return Source(str(folder), plan, reader, rest=rest)


def _with_audits_prompts(samples: Samples) -> Samples:
    """The images that an audit keeps lie in one folder, and only its plan has their classes."""
    homes = {file.path.parent.parent for file in samples.files if is_kept_picture(file.path)}
    records, others = {}, set()
    for home in (home for home in homes if Store(home).holds_audit):
        for number, side in enumerate(Store(home).load().sides.present):
            for entry in side.plan.entries if side.plan.keeps_pictures else ():
                group = side.plan.groups[entry.group]
                records[home / entry.name] = Metadata(entry.prompt or group.prompt or group.class_name)
                if number:
                    others.add(home / entry.name)
    if not records:
        return samples
    files = [dataclasses.replace(x, metadata=x.metadata.over(records.get(x.path, Metadata()))) for x in samples.files]
    if all(file.path in others for file in files):
        others = set()
    extras = samples.extras | {x.path: "of the other side of an audit" for x in files if x.path in others}
    return dataclasses.replace(samples, files=[x for x in files if x.path not in others], extras=extras)


def as_known_classes(source: Source, groups_of: Callable[[list[str]], list[Group]]) -> Source:
    """With each class's prompt and expected rates. The audit keeps the images, so that they can be corrected."""
    plan, entries = source.plan, []
    groups = plan.groups if plan.adherence else groups_of(_known_names(plan, Path(source.name)))
    for index, entry in enumerate(sorted(plan.entries, key=lambda entry: entry.group)):
        name = picture_name("images", index, entry.id, groups[entry.group], safe_name(Path(entry.name).stem))
        entries.append(dataclasses.replace(entry, name=name))
    plan = dataclasses.replace(plan, groups=groups, entries=entries, keeps_pictures=True)
    return dataclasses.replace(source, plan=plan)


def _known_names(plan: Plan, folder: Path) -> list[str]:
    key, names = plan.provenance.group_by, [group.class_name for group in plan.groups]
    if names == [None]:
        raise InputError(
            f"{folder} needs a sub-folder for each class, named after it, or prompts that name the classes."
        )
    if None in names:
        loose = next(x.path or x.name for x in plan.entries if names[x.group] is None)
        raise InputError(f"{loose} is in no class's sub-folder. Move it into one, or away.")
    for name in (str(name) for name in names if name not in plan.vocabulary.classes):
        where = f"The folder {folder / name} is not named after" if key == FOLDER else f"The {key} {name!r} is not"
        raise InputError(f"{where} a class. {unknown_name('class', name, plan.vocabulary.classes)}")
    return [str(name) for name in names]


def other_pictures(ours: Source, base: Plan, folder: Path, role: str, out: Path | None) -> Source:
    """A folder of images or an earlier audit, for our reader to read. `role` is "against" or "reference"."""
    stored = Store(folder).load() if Store(folder).holds_audit else None
    reader_key, known = None, None
    if stored and not _holds_its_pictures(folder, stored.sides.audited.plan):
        earlier = stored.sides.audited
        _require_same_concepts(ours.plan, earlier.plan.vocabulary.concepts, folder)
        plan, reader_key, known = earlier.plan, earlier.plan.reader_key, earlier.reading
        paths = (Path(str(picture)) for picture in earlier.pictures)
        entries = [dataclasses.replace(x, path=path) for x, path in zip(plan.entries, paths, strict=True)]
        plan = dataclasses.replace(plan, entries=entries)
    else:
        plan = _plan_like(ours.plan, base, find_samples(folder, out, ours.plan.vocabulary.classes))
    groups = [_as_ours(group, ours.plan) for group in plan.groups]
    used = [ours.plan.counterpart(x) is not None or (role == "reference" and not x.class_name) for x in groups]
    if not any(used):
        names = ", ".join(repr(group.class_name) for group in ours.plan.groups[:3] if group.class_name)
        ours_are = f"Theirs are such as {names}." if names else "They have no classes."
        hint = "To compare the two as wholes, set `group_by` to none."
        raise NothingInCommon(f"{folder} has no class in common with the audited images. {ours_are} {hint}")
    unused = [group.class_name or "no class" for group, kept in zip(groups, used, strict=True) if not kept]
    if unused and ours.plan.chosen:
        note = f"These classes are not audited, so they are left out: {', '.join(dict.fromkeys(unused))}."
        plan = dataclasses.replace(plan, notes=[*plan.notes, note])
    rows = [row for row, entry in enumerate(plan.entries) if any(used[group] for group in entry.groups)]
    answers = {(check.name, check.id): check.answers for check in stored.criteria.verified.checks} if stored else {}
    entries, checks = [], []
    for entry in map(plan.entries.__getitem__, rows):
        name, picture_id = f"{role}/{entry.name}", entry.id
        if plan.from_function:  # two functions give their images the same ids
            picture_id = content_key(Path(str(entry.path)))[:12]
        entries.append(dataclasses.replace(entry, name=name, id=picture_id))
        if (entry.name, entry.id) in answers:
            checks.append(Check(name, picture_id, answers[entry.name, entry.id]))
    set_aside = [dataclasses.replace(each, image=f"{role}/{each.image}") for each in plan.set_aside]
    plan = dataclasses.replace(plan, groups=groups, entries=entries, set_aside=set_aside)
    plan = dataclasses.replace(plan, vocabulary=ours.plan.vocabulary, reader_key=ours.plan.reader_key)
    is_same_reader = reader_key == ours.plan.reader_key and not isinstance(ours.reader, FunctionReader)
    if known and not is_same_reader and stored and (changed := changed_names(stored.sides.audited.plan)):
        raise InputError(
            f"The images of the audit in {folder} have to be read again by this reader, but {len(changed):,} have "
            f"changed since, such as {changed[0]}. Put the earlier ones back, or use that audit's own reader."
        )
    known = known.rows(rows) if known and is_same_reader else None
    plan = dataclasses.replace(plan, keeps_pictures=False, in_rounds=False, from_function=False)
    return Source(str(folder), plan, ours.reader, known=known, checks=checks)


def _holds_its_pictures(folder: Path, plan: Plan) -> bool:
    """A folder that was its own audit's `out`. Its images may have changed since, so it is listed again."""
    paths = [] if plan.keeps_pictures else [entry.path.resolve() for entry in plan.entries if entry.path]
    return any(path.is_relative_to(folder.resolve()) for path in paths)


def _plan_like(ours: Plan, base: Plan, samples: Samples) -> Plan:
    """Grouped as our images are or, if that gives no class in common, by sub-folder."""
    key, classes = ours.provenance.group_by, {group.key[0] for group in ours.groups}
    if key and not classes & {fold(name) for name in class_names(base, samples, key) if name}:
        key = NONE if key == NONE else FOLDER
    return plan_samples(base, samples, Selection(key, adherence=ours.adherence))


def _as_ours(group: Group, ours: Plan) -> Group:
    """Our group of that name, if we have one. A folder may spell a class as a file name would, or by an alias."""
    if (index := ours.counterpart(group)) is not None:
        return ours.groups[index]
    aliases = {fold(alias): name for alias, name in ours.vocabulary.aliases}
    aliases |= {fold(safe_name(x.class_name)): x.class_name for x in ours.groups if x.class_name}
    name = aliases.get(fold(group.class_name or ""), group.class_name)
    index = ours.counterpart(dataclasses.replace(group, class_name=name))
    return group if index is None else ours.groups[index]


def _require_same_concepts(ours: Plan, concepts: Sequence[str], folder: Path) -> None:
    spellings = [{fold(name): name for name in names} for names in (ours.vocabulary.concepts, concepts)]
    if differing := sorted(spellings[0].keys() ^ spellings[1].keys()):
        name, where = (spellings[0] | spellings[1])[differing[0]], "here" if differing[0] in spellings[0] else "there"
        raise InputError(
            f"The audit in {folder} was made with other concepts: {name!r} is only {where}. "
            "Use the same concepts, or give the folder of its images."
        )
