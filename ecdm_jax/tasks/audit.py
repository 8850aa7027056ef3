"""Which concepts does a model get wrong? This plans the pictures to draw or read, and what the run expects of them."""

import dataclasses
from pathlib import Path
from typing import Any

from ecdm_jax.audit.readings import Entry, Group, Plan
from ecdm_jax.audit.sources import Source, file_entries
from ecdm_jax.config.data import concept_prompt
from ecdm_jax.data.images import images_by_class, safe_name
from ecdm_jax.diffusion.sampler import check_draws
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.outputs import shareable_path
from ecdm_jax.runtime.storage import digest
from ecdm_jax.tasks.common.inspection import Inspection
from ecdm_jax.tasks.common.instruction import Instruction
from ecdm_jax.tasks.concepts import concepts

BATCHES_AT_ONCE = 4  # that each host draws between two saves


@dataclasses.dataclass(frozen=True)
class Scope:
    """`count` images for each class or, for `adherence`, for each concept asked for by name."""

    classes: list[str]
    count: int
    adherence: bool


def drawn_pictures(inspection: Inspection, scope: Scope, seed: int, folder: str = "images") -> Source:
    """The inspected model's pictures, which are kept in this sub-folder of the audit."""
    groups = _concept_groups(inspection, scope.classes) if scope.adherence else _class_groups(inspection, scope.classes)
    check_draws(len(groups) * scope.count, seed)
    model, sampler = inspection.model, inspection.sampler(seed)
    drawing = {**dataclasses.asdict(sampler.sampling), "seed": seed, "negative_prompt": sampler.negative_prompt}
    entries, model_key = [], model.key
    for index in range(len(groups) * scope.count):
        group = groups[index // scope.count]
        key = digest([model_key, drawing, group.prompt, index])[:12]
        name = _file_name(folder, index, key, group, f"seed{seed}")
        entries.append(Entry(name, key, index // scope.count, None, group.prompt, seed, index))
    source = " + ".join([shareable_path(model.id), *(shareable_path(str(x)) for x in model.loras), *model.added])
    plan = _plan(inspection, source, groups, entries, drawing | {"size": list(sampler.size)})
    return Source(model.name, plan, inspection.reader, sampler, BATCHES_AT_ONCE * sampler.batch_size)


def existing_pictures(inspection: Inspection, scope: Scope, folder: Path) -> Source:
    """Another generator's pictures, in a sub-folder for each of the run's classes."""
    vocabulary = inspection.trained.vocabulary
    if scope.adherence or inspection.model is not inspection.trained.backbone:
        raise InputError("--images audits pictures that exist: leave out --adherence, --model, --lora and --embedding.")
    found = images_by_class(folder, vocabulary)
    if None in found:
        raise InputError(f"{folder} needs a sub-folder for each class, named after it.")
    labels = [vocabulary.class_index(name) for name in scope.classes] or [label for label in found if label is not None]
    if absent := [label for label in labels if label not in found]:
        raise InputError(f"{folder} has no images of the class {vocabulary.classes[absent[0]]!r}.")
    groups = _class_groups(inspection, [vocabulary.classes[label] for label in labels])
    entries = []
    for index, entry in enumerate(file_entries(folder, [found[label] for label in dict.fromkeys(labels)])):
        name = _file_name("images", index, entry.id, groups[entry.group], safe_name(Path(entry.name).stem))
        entries.append(dataclasses.replace(entry, name=name, index=index))
    sampling = {"steps": inspection.sampling.steps, "guidance": inspection.sampling.guidance}
    return Source(str(folder), _plan(inspection, shareable_path(folder), groups, entries, sampling), inspection.reader)


def _file_name(folder: str, index: int, key: str, group: Group, origin: str) -> str:
    """The key keeps checks of another audit's pictures from passing for checks of these."""
    return f"{folder}/{index:05d}-{key[:6]}-{safe_name(group.class_name or 'sample')}-{origin}.png"


def _plan(inspection: Inspection, source: str, groups: list[Group], entries: list[Entry], more: dict[str, Any]) -> Plan:
    trained = inspection.trained
    return Plan(
        source=source,
        vocabulary=trained.vocabulary,
        reader_key=inspection.reader.key,
        groups=groups,
        entries=entries,
        settings={"run": shareable_path(trained.run.folder), "variant": trained.config.variant, **more},
        caveats=trained.run.data["caveats"],
        keeps_pictures=True,
    )


def _class_groups(inspection: Inspection, class_names: list[str]) -> list[Group]:
    trained = inspection.trained
    if not trained.vocabulary.classes:
        raise InputError("This run has no classes to audit. Use --adherence, which asks for each concept by name.")
    instructions = dict.fromkeys(Instruction.of(trained, name) for name in class_names or trained.vocabulary.classes)
    return [Group(y.class_name(trained), inspection.prompt(y), concepts(trained, y, ()).concepts) for y in instructions]


def _concept_groups(inspection: Inspection, class_names: list[str]) -> list[Group]:
    if class_names:
        raise InputError("--adherence asks for concepts, not classes: leave out --class.")
    subject, names = inspection.prompt(Instruction()), inspection.trained.vocabulary.concepts
    return [Group(None, concept_prompt(subject, name), {name: 1.0}, asked=name) for name in names]
