"""Where an audit's pictures come from: a generator, a folder, or an earlier audit."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

from ecdm_jax.audit.readings import Entry, Group, Plan
from ecdm_jax.audit.store import Store
from ecdm_jax.concepts import fold
from ecdm_jax.data.images import pictures_under, safe_name
from ecdm_jax.encoders.cache import content_key
from ecdm_jax.errors import InputError, first_line, unknown_name
from ecdm_jax.readers.interface import ConceptReader, Reading
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime.outputs import shareable_path

log = logging.getLogger(__name__)

PICTURES_AT_ONCE = 64


@runtime_checkable
class Generator(Protocol):
    """Anything that gives a picture for a prompt and a seed. `diffusion.sampler.Sampler` is ours."""

    def draw(self, prompts: Sequence[str], seeds: Sequence[int]) -> Sequence[Picture]: ...


@dataclasses.dataclass(frozen=True)
class Source:
    """A plan, and the means to carry it out. With no `generator`, the pictures are files."""

    name: str  # as the user gave it
    plan: Plan
    reader: ConceptReader
    generator: Generator | None = None
    at_once: int = PICTURES_AT_ONCE  # on each host, between two saves
    known: Reading | None = None  # what this reader saw in an earlier audit

    def read(self, rows: slice) -> tuple[Sequence[Picture], Reading]:
        entries = self.plan.entries[rows]
        prompts = [self.plan.groups[entry.group].prompt or "" for entry in entries]
        pictures: Sequence[Picture] = [entry.path for entry in entries if entry.path]
        if self.generator:
            pictures = self.generator.draw(prompts, [entry.index or 0 for entry in entries])
        if self.known:
            return pictures, Reading(self.known.probabilities[rows], self.known.abstained[rows])
        return pictures, self.reader.read(pictures, prompts)


def pictures_by_sub_folder(folder: Path, out: Path | None = None) -> dict[str | None, list[Path]]:
    """Each sub-folder is a class. Pictures in `folder` itself have the class None. Those under `out` are our own."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    inside = out and folder.resolve() in out.resolve().parents and out.resolve().relative_to(folder.resolve())
    found: dict[str | None, list[Path]] = {}
    for path in pictures_under(folder):
        relative = path.relative_to(folder)
        if not (inside and relative.is_relative_to(inside)):
            found.setdefault(relative.parts[0] if len(relative.parts) > 1 else None, []).append(path)
    if not found:
        raise InputError(f"The folder {folder} holds no images.")
    return found


def only_classes(pictures: dict[str | None, list[Path]], classes: Sequence[str]) -> dict[str | None, list[Path]]:
    names = {fold(name): name for name in pictures if name}
    if unknown := next((name for name in classes if fold(name) not in names), None):
        raise unknown_name("class", unknown, names.values())
    return {names[fold(name)]: pictures[names[fold(name)]] for name in classes} or pictures


def file_entries(folder: Path, pictures: Sequence[Sequence[Path]]) -> list[Entry]:
    """`pictures` has a list for each group. Each is named by its path inside `folder`."""
    return [
        Entry(path.relative_to(folder).as_posix(), content_key(path)[:12], group, path)
        for group, paths in enumerate(pictures)
        for path in paths
    ]


def other_pictures(ours: Source, folder: Path, role: str, out: Path | None) -> Source:
    """A folder of pictures or an earlier audit, for our reader to read. `role` is "against" or "reference"."""
    reader_key, known = None, None
    if Store(folder).holds_audit:
        earlier = Store(folder).load()[0]
        _require_same_concepts(ours.plan, earlier.plan.vocabulary.concepts, folder)
        plan, reader_key, known = earlier.plan, earlier.plan.reader_key, earlier.reading
        paths = (Path(str(picture)) for picture in earlier.pictures)
        entries = [dataclasses.replace(x, path=path) for x, path in zip(plan.entries, paths, strict=True)]
        plan = dataclasses.replace(plan, entries=entries)
    elif (folder / "audit.json").is_file():
        plan = _plan_of_audit_json(ours.plan, folder)
    else:
        pictures = pictures_by_sub_folder(folder, out)
        groups, entries = [Group(name) for name in pictures], file_entries(folder, list(pictures.values()))
        plan = dataclasses.replace(
            ours.plan, source=shareable_path(folder), groups=groups, entries=entries, settings={}
        )
    groups = [_as_ours(group, ours.plan) for group in plan.groups]
    used = [ours.plan.counterpart(x) is not None or (role == "reference" and not x.class_name) for x in groups]
    if not any(used):
        names = ", ".join(repr(group.class_name) for group in ours.plan.groups[:3] if group.class_name)
        hint = f"It needs a sub-folder for each class, such as {names}." if names else "The audit has no classes."
        raise InputError(f"{folder} has no class in common with the audited pictures. {hint}")
    if unused := [group.class_name or "no class" for group, kept in zip(groups, used, strict=True) if not kept]:
        log.info("These classes of %s are not audited, so they are left out: %s.", folder, ", ".join(unused))
    rows = [row for row, entry in enumerate(plan.entries) if used[entry.group]]
    entries = [dataclasses.replace(x, name=f"{role}/{x.name}") for x in map(plan.entries.__getitem__, rows)]
    plan = dataclasses.replace(ours.plan, source=plan.source, groups=groups, entries=entries, settings=plan.settings)
    if known and reader_key == ours.plan.reader_key:
        known = Reading(known.probabilities[rows], [known.abstained[row] for row in rows])
    else:
        known = None
    return Source(str(folder), dataclasses.replace(plan, keeps_pictures=False), ours.reader, known=known)


def _as_ours(group: Group, ours: Plan) -> Group:
    """Our group of that name, if we have one. A folder may spell a class as a file name would, or by an alias."""
    aliases = {fold(alias): name for alias, name in ours.vocabulary.aliases}
    aliases |= {fold(safe_name(x.class_name)): x.class_name for x in ours.groups if x.class_name}
    for name in (group.class_name, aliases.get(fold(group.class_name or ""), group.class_name)):
        if (index := ours.counterpart(dataclasses.replace(group, class_name=name))) is not None:
            return ours.groups[index]
    return group


def _require_same_concepts(ours: Plan, concepts: Sequence[str], folder: Path) -> None:
    spellings = [{fold(name): name for name in names} for names in (ours.vocabulary.concepts, concepts)]
    if differing := sorted(spellings[0].keys() ^ spellings[1].keys()):
        name, where = (spellings[0] | spellings[1])[differing[0]], "here" if differing[0] in spellings[0] else "there"
        raise InputError(
            f"The audit in {folder} was made with other concepts: {name!r} is only {where}. "
            "Use the same concepts, or give the folder of its pictures."
        )


def _plan_of_audit_json(ours: Plan, folder: Path) -> Plan:
    """The first release saved no readings, but its audit.json lists the pictures with their classes and seeds."""
    try:
        stored = json.loads((folder / "audit.json").read_bytes())
        concepts, source, images = list(stored["reader"]), shareable_path(stored["model"]), stored["images"]
        classes = list(dict.fromkeys(image["class"] for image in images))
        listed = [(x["image"], classes.index(x["class"]), x["prompt"], x["seed"], x["index"]) for x in images]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} holds no readable audit.json ({first_line(error)}).") from error
    _require_same_concepts(ours, concepts, folder)
    entries = [Entry(name, content_key(folder / name)[:12], y, folder / name, *rest) for name, y, *rest in listed]
    return dataclasses.replace(ours, source=source, groups=[Group(y) for y in classes], entries=entries, settings={})
