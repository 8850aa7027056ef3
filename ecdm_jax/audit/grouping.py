"""From a folder's samples to an audit's plan: which class each is in, and what its prompt asks for."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ecdm_jax.audit.readings import Entry, Group, Plan, SetAside
from ecdm_jax.concepts import Vocabulary, fold, spelling_notes
from ecdm_jax.data.mentions import Mentions
from ecdm_jax.data.pictures.layout import KnownClasses, folder_classes
from ecdm_jax.data.pictures.listing import stands_for_a_folder
from ecdm_jax.data.pictures.metadata.record import IN_FULL, Metadata, setting_name
from ecdm_jax.data.pictures.samples import Samples
from ecdm_jax.errors import InputError, unknown_name
from ecdm_jax.readers.interface import WHOLE_PROMPTS
from ecdm_jax.runtime.outputs import shareable_path
from ecdm_jax.runtime.storage import digest

PROMPT, FOLDER, NONE, SIZE = "prompt", "folder", "none", "size"
SPELLINGS = dict.fromkeys(("sub folder", "subfolder", "directory"), FOLDER)
NOT_CHOSEN = "not in a chosen class"
FEW_WITHOUT_PROMPT = 0.1  # of the images. So few at the top, such as a cover, are set aside. Others form a class
WHERE_PROMPTS_ARE = "Prompts are read from a prompts.csv, a .txt beside each image, or the images themselves."


@dataclasses.dataclass(frozen=True)
class Selection:
    """What to audit in a folder. With no `classes`, all of them."""

    group_by: str | None = None
    classes: Sequence[str] = ()
    adherence: bool = False


def plan_samples(base: Plan, samples: Samples, selection: Selection) -> Plan:
    """`base` supplies the reader, the concepts and, if it has a run, the classes that exist."""
    known = KnownClasses(base.vocabulary) if base.known_classes else None
    key = _grouping(base, samples, selection)
    if samples.table_error and (selection.adherence or key not in (FOLDER, NONE)):
        raise samples.table_error
    names = class_names(base, samples, key)
    lost = _classes_of_the_lost(samples, names, known) if key == FOLDER else {}
    is_guessed = selection.group_by is None and not known
    classless = [file.path for file, name in zip(samples.files, names, strict=True) if name is None]
    are_strays = len(classless) <= max(FEW_WITHOUT_PROMPT * len(names), 1)
    are_strays &= all(path.parent == samples.folder for path in classless)
    keeps_classless = key in (FOLDER, NONE) or (is_guessed and not are_strays)
    usable = [name for name in names if name or keeps_classless]
    classes = [*dict.fromkeys([*usable, *filter(None, lost.values())])]
    wanted, set_aside, entries = _chosen(classes, selection.classes, known), [], []
    copies, missing = _unseeded_copies(samples), _missing_classes(base, samples, key, classes)
    for file, name in zip(samples.files, names, strict=True):
        if name is None and not keeps_classless:
            set_aside.append(SetAside(samples.name(file.path), _why_no_class(file.metadata, key)))
        elif name in wanted:
            prompt, seed = file.metadata.prompt, file.metadata.seed
            entries.append(
                Entry(samples.name(file.path), file.id, wanted[name], file.path, prompt, seed, copies=copies[file.path])
            )
        else:
            set_aside.append(SetAside(samples.name(file.path), NOT_CHOSEN))
    if not entries:
        raise InputError(f"No picture of {samples.folder} has a class when they are grouped by {key}.")
    for path, cause in samples.unreadable.items():
        if lost.get(path) in (None, *wanted):
            group = wanted.get(lost[path]) if key == FOLDER and not selection.adherence else None
            set_aside.append(SetAside(samples.name(path), f"unreadable: {cause}", unreadable=True, group=group))
        else:
            set_aside.append(SetAside(samples.name(path), NOT_CHOSEN))
    set_aside += [SetAside(samples.name(path), kind) for path, kind in samples.extras.items()]
    set_aside += [
        SetAside(samples.name(x.path), f"a copy of {samples.name(y.path)}") for x, y in samples.copies.items()
    ]
    plan = dataclasses.replace(
        base,
        source=shareable_path(samples.folder),
        vocabulary=base.vocabulary if known else _with_classes(base, classes),
        groups=[Group(name) for name in wanted],
        entries=entries,
        provenance=dataclasses.replace(base.provenance, group_by=key),
        set_aside=set_aside,
        missing_classes=missing,
        notes=_notes(samples, selection, key, names, known, [] if selection.classes else missing),
    )
    return by_what_was_asked(plan) if selection.adherence else plan


def by_what_was_asked(plan: Plan) -> Plan:
    """A group for each class and concept, with the images whose prompt names that concept."""
    concepts, mentions = plan.vocabulary.concepts, Mentions(plan.vocabulary.concepts)
    prompts, is_whole = {entry.prompt for entry in plan.entries if entry.prompt}, concepts == WHOLE_PROMPTS.concepts
    if not (asked := {prompt: list(concepts) if is_whole else mentions(prompt) for prompt in prompts}):
        raise InputError(f"`adherence` needs the images' prompts, and {plan.source} has none. {WHERE_PROMPTS_ARE}")
    pairs = {
        (entry.group, concepts.index(name)) for entry in plan.entries for name in asked.get(entry.prompt or "", ())
    }
    if not pairs:
        raise InputError(
            f"No prompt of {plan.source} names one of the concepts. The first is {min(asked)[:200]!r}. To test whole "
            'prompts, give no concepts, or head their column of `scores` "adherence" and name only that.'
        )
    places = {(group, concepts[k]): place for place, (group, k) in enumerate(sorted(pairs))}
    entries, set_aside = [], list(plan.set_aside)
    for entry in plan.entries:
        if groups := [places[entry.group, name] for name in asked.get(entry.prompt or "", ())]:
            known_by = digest([entry.id, entry.prompt])[:12] if is_whole else entry.id  # its answers depend on both
            entries.append(dataclasses.replace(entry, id=known_by, group=groups[0], also_in=tuple(groups[1:])))
        else:
            set_aside.append(SetAside(entry.name, "its prompt names no concept" if entry.prompt else "no prompt"))
    groups_asked = [Group(plan.groups[y].class_name, expected={name: 1.0}, asked=name) for y, name in places]
    return dataclasses.replace(plan, groups=groups_asked, entries=entries, set_aside=set_aside)


def asking_for_concepts(plan: Plan) -> Plan:
    """For a generator: its prompts, which were the classes, give way to the concepts that they name."""
    ungrouped = [dataclasses.replace(entry, group=0) for entry in plan.entries]
    asking = by_what_was_asked(dataclasses.replace(plan, groups=[Group(None)], entries=ungrouped))
    if asking.set_aside:
        idle = next(entry.prompt for entry in plan.entries if entry.name == asking.set_aside[0].image)
        raise InputError(f"The prompt {idle!r} names none of the concepts, so its adherence cannot be tested.")
    return asking


def class_names(base: Plan, samples: Samples, key: str) -> list[str | None]:
    """Each sample's class, in one spelling however the samples differ."""
    known = KnownClasses(base.vocabulary) if base.known_classes else None
    if key == PROMPT and known:
        prompts = [file.metadata.prompt or "" for file in samples.files]
        classes = {prompt: _class_in(base.vocabulary, prompt) for prompt in set(prompts)}
        return [classes[prompt] for prompt in prompts]
    return _in_one_spelling(_as_written(samples, key, known), known)


def _class_in(vocabulary: Vocabulary, prompt: str) -> str | None:
    label = vocabulary.class_in(prompt)
    return None if label is None else vocabulary.classes[label]


def _as_written(samples: Samples, key: str, known: KnownClasses | None) -> list[str | None]:
    """What names each sample's class: its folder, its prompt or a setting."""
    files = samples.files
    if key == FOLDER:
        return _folders(samples, [file.path for file in files], known)
    if key == PROMPT:
        return [file.metadata.prompt for file in files]
    settings = [{SIZE: "{}x{}".format(*file.size)} | file.metadata.settings for file in files]
    values = [None if key == NONE else each.get(key) for each in settings]
    if key == "lora":  # a sweep's baseline
        values = [value or ("none" if "steps" in each else None) for value, each in zip(values, settings, strict=True)]
    in_full = [each.get(IN_FULL.get(key, "")) for each in settings]
    namesakes = Counter(value for value, path in {*zip(values, in_full, strict=True)} if path)
    return [path if path and namesakes[value] > 1 else value for value, path in zip(values, in_full, strict=True)]


def _in_one_spelling(names: list[str | None], known: KnownClasses | None) -> list[str | None]:
    """The run's, or else the first that occurs."""
    if known:
        names = [name and (known.named(name) or name) for name in names]
    spellings = {fold(name): name for name in reversed(names) if name}
    return [name and spellings[fold(name)] for name in names]


def _classes_of_the_lost(
    samples: Samples, names: list[str | None], known: KnownClasses | None
) -> dict[Path, str | None]:
    """By their folders, spelled as the samples' classes `names` are."""
    folders = _folders(samples, _lost_paths(samples), known)
    return dict(zip(samples.unreadable, _in_one_spelling(names + folders, known)[len(names) :], strict=True))


def _lost_paths(samples: Samples) -> list[Path]:
    """A folder that is lost counts as one lost image inside it."""
    return [path / "picture" if stands_for_a_folder(path) else path for path in samples.unreadable]


def _grouping(base: Plan, samples: Samples, selection: Selection) -> str:
    """With a run, the sub-folders come first if they name its classes."""
    if selection.group_by is not None:
        key = SPELLINGS.get(fold(selection.group_by), setting_name(selection.group_by))
        recorded = {PROMPT, FOLDER, NONE, SIZE}.union(*(file.metadata.settings for file in samples.files))
        if key not in recorded:
            hint = f" These images can be grouped by: {', '.join(sorted(recorded)[:20])}."
            raise samples.table_error or InputError(str(unknown_name("setting", selection.group_by, recorded)) + hint)
        return key
    if selection.adherence:
        return NONE
    if base.known_classes and set(class_names(base, samples, FOLDER)) & set(base.vocabulary.classes):
        return FOLDER
    if samples.table_error:
        raise InputError(f"{samples.table_error}\nTo audit without that table, set `group_by` to folder.")
    prompts = class_names(base, samples, PROMPT)
    if base.known_classes:
        return PROMPT if any(prompts) else FOLDER
    counts = Counter(filter(None, prompts))
    folders = Counter(class_names(base, samples, FOLDER))
    has_no_folders = len(folders) == 1 or folders[None] > len(prompts) / 2
    would_pool = has_no_folders and (counts.total() > len(prompts) / 2 or 1 < len(counts) <= counts.total() / 2)
    return PROMPT if all(prompts) or would_pool else FOLDER


def _unseeded_copies(samples: Samples) -> Counter[Path]:
    """For each sample: its copies in the same folder that no seed shows to be the same drawing."""
    return Counter(
        original.path
        for copy, original in samples.copies.items()
        if copy.metadata.seed is None and copy.path.parent == original.path.parent
    )


def _missing_classes(base: Plan, samples: Samples, key: str, present: list[str | None]) -> list[str]:
    """The classes that only copies, unreadable files, rows of a table or empty folders stand for."""
    gaps = samples.gaps | {copy.path: copy.metadata for copy in samples.copies}
    if not gaps or key not in (FOLDER, PROMPT):
        return []
    known = KnownClasses(base.vocabulary) if base.known_classes else None
    folders = _folders(samples, list(gaps), known)
    occupied = set(_folders(samples, [file.path for file in samples.files], known))
    names = []
    for record, folder in zip(gaps.values(), folders, strict=True):
        if key == PROMPT and record.prompt:
            names.append(_class_in(base.vocabulary, record.prompt) if known else record.prompt)
        elif folder and folder not in occupied:
            names.append(known.named(folder) if known else folder)
    taken = {fold(name) for name in present if name}
    return [name for name in dict.fromkeys(names) if name and fold(name) not in taken]


def _folders(samples: Samples, paths: list[Path], known: KnownClasses | None) -> list[str | None]:
    """The other files' folders count too, in telling a class's name from a split or a number of repeats."""
    every = [*paths, *(file.path for file in (*samples.files, *samples.copies)), *_lost_paths(samples)]
    return (known.naming_folders if known else folder_classes)(samples.folder, every)[: len(paths)]


def _chosen(classes: list[str | None], asked: Sequence[str], known: KnownClasses | None) -> dict[str | None, int]:
    names, chosen = {fold(name): name for name in classes if name}, list[str | None]()
    for name in asked:
        spelled = known.named(name) if known else None
        if fold(spelled or name) not in names:
            error = InputError(f"There are no images of the class {spelled!r}.")
            raise error if spelled else unknown_name("class", name, names.values())
        chosen.append(names[fold(spelled or name)])
    return {name: index for index, name in enumerate(dict.fromkeys(chosen or classes))}


def _with_classes(base: Plan, classes: list[str | None]) -> Vocabulary:
    return dataclasses.replace(
        base.vocabulary, classes=tuple({fold(x): x for x in reversed(classes) if x}.values())[::-1]
    )


def _why_no_class(metadata: Metadata, key: str) -> str:
    if key != PROMPT:
        return f"no {key} is recorded"
    return "its prompt names no class" if metadata.prompt else ": ".join(filter(None, ["no prompt", metadata.problem]))


def _with_problem(name: str, metadata: Metadata) -> str:
    return f"{name} ({metadata.problem})" if metadata.problem else name


def _notes(
    samples: Samples,
    selection: Selection,
    key: str,
    names: list[str | None],
    known: KnownClasses | None,
    missing: list[str],
) -> list[str]:
    files, notes = samples.files, list(samples.notes)
    if missing:
        notes.append(f"{len(missing):,} class(es) have no image that counts, such as {missing[0]!r}.")
    if not (key == PROMPT and known):  # there, a class is meant to have many prompts
        notes += spelling_notes(_as_written(samples, key, known))
    lacking = [file for file in files if not file.metadata.prompt]
    unclear = [file for file in lacking if file.metadata.problem]
    if unclear or 0 < len(lacking) < len(files):
        shown = (unclear or lacking)[:5]
        named = ", ".join(_with_problem(samples.name(file.path), file.metadata) for file in shown)
        more = f" and {len(lacking) - len(shown):,} more" if len(lacking) > len(shown) else ""
        notes.append(f"{len(lacking):,} of {len(files):,} images have no prompt: {named}{more}.")
    if key == PROMPT and selection.group_by is None and len(Counter(names)) > max(len(files) / 2, 8):
        notes.append("Most prompts have one image, and each prompt is a class. Try grouping by folder, or none.")
    if key == FOLDER and samples.copies:
        copies, originals = (
            _folders(samples, [x.path for x in each], known) for each in zip(*samples.copies.items(), strict=True)
        )
        if moved := Counter((a, b) for a, b in zip(copies, originals, strict=True) if fold(a or "") != fold(b or "")):
            (here, there), count = moved.most_common(1)[0]
            notes.append(
                f"{moved.total():,} file(s) are copies of an image in another class, and count only there. "
                f"{count:,} of them are in {here or 'no class'}, and count in {there or 'no class'}."
            )
    return notes
