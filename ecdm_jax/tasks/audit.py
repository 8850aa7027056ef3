"""Which concepts does a model get wrong? Draw many images, read them, and test each rate."""

import dataclasses
from itertools import chain
from pathlib import Path

from ecdm_jax.audit.decisions import compare, decide
from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import Audit, ReaderAccuracy
from ecdm_jax.audit.sources import ExistingPictures
from ecdm_jax.audit.verification import revised
from ecdm_jax.config.data import concept_prompt
from ecdm_jax.data.images import images_by_class
from ecdm_jax.diffusion.sampler import check_draws
from ecdm_jax.errors import InputError
from ecdm_jax.readers.interface import Record
from ecdm_jax.readers.results import Interpretation, Probabilities, diagnose
from ecdm_jax.tasks.common.inspection import Inspection
from ecdm_jax.tasks.common.instruction import Instruction
from ecdm_jax.tasks.concepts import concepts

ADHERENCE = 0.9  # a concept that is asked for by name should appear at least this often


@dataclasses.dataclass(frozen=True)
class Scope:
    """`count` images for each class or, for `adherence`, for each concept asked for by name; or those in `images`."""

    classes: list[str]
    count: int
    seed: int
    adherence: bool
    images: Path | None
    verify: Path | None


def audit(inspection: Inspection, scope: Scope, against: Inspection | None, against_seed: int) -> Audit:
    trained, vocabulary = inspection.trained, inspection.trained.vocabulary
    files = _files(inspection, scope) if scope.images else {}
    names = [vocabulary.classes[label] for label in files] or scope.classes
    cases = _concept_cases(inspection, names) if scope.adherence else _class_cases(inspection, names)
    counts = [len(paths) for paths in files.values()] or [scope.count] * len(cases)
    for seed in (scope.seed, against_seed):
        check_draws(sum(counts), seed)
    checked = inspection.score_on(scope.verify) if scope.verify else {}
    held_out = dict(zip(vocabulary.concepts, inspection.reader.records(measure=True), strict=True))
    records = held_out | {name: Record("labels", revised(held_out[name].score, x)) for name, x in checked.items()}
    instructions = [y for (y, _), count in zip(cases, counts, strict=True) for _ in range(count)]
    expectations = [expected for _, expected in cases]

    def grouped(results: list[Interpretation]) -> list[Readings]:
        return [
            Readings(y.class_name(trained), results[sum(counts[:i]) :][: counts[i]]) for i, (y, _) in enumerate(cases)
        ]

    if files:
        groups = grouped(inspection.interpret_from(ExistingPictures(list(chain(*files.values()))), instructions))
    else:
        groups = grouped(inspection.draw_and_interpret(instructions, scope.seed))
    if against:
        others = grouped(against.draw_and_interpret(instructions, against_seed))
        rates = compare(vocabulary, records, groups, others, expectations)
    else:
        rates = decide(vocabulary, records, groups, expectations, ADHERENCE if scope.adherence else 0.5)
    expected = {(rate.class_name, rate.concept): rate.expected or 0.0 for rate in rates}
    return Audit(
        model=str(scope.images) if files else inspection.model.name,
        against=against.model.name if against else None,
        method=inspection.reader.method,
        variant=trained.config.variant,
        adherence=scope.adherence,
        steps=inspection.sampling.steps,
        guidance=inspection.sampling.guidance,
        reader={
            name: ReaderAccuracy.of(checked.get(name, record.score), record.basis, verified=name in checked)
            for name, record in records.items()
        },
        rates=rates,
        samples=[
            diagnose(result, {name: expected[group.class_name, name] for name in asked})
            for group, asked in zip(groups, expectations, strict=True)
            for result in group.results
        ],
    )


def _files(inspection: Inspection, scope: Scope) -> dict[int, list[Path]]:
    vocabulary = inspection.trained.vocabulary
    if scope.adherence or inspection.model is not inspection.trained.backbone:
        raise InputError("--images audits pictures that exist: leave out --adherence, --model, --lora and --embedding.")
    found = images_by_class(Path(str(scope.images)), vocabulary)
    if None in found:
        raise InputError(f"{scope.images} needs a sub-folder for each class, named after it.")
    wanted = [vocabulary.class_index(name) for name in scope.classes] or [label for label in found if label is not None]
    if absent := [label for label in wanted if label not in found]:
        raise InputError(f"{scope.images} has no images of the class {vocabulary.classes[absent[0]]!r}.")
    return {label: found[label] for label in wanted}


def _class_cases(inspection: Inspection, class_names: list[str] | None) -> list[tuple[Instruction, Probabilities]]:
    trained = inspection.trained
    if not trained.vocabulary.classes:
        raise InputError("This run has no classes to audit. Use --adherence, which asks for each concept by name.")
    instructions = dict.fromkeys(Instruction.of(trained, name) for name in class_names or trained.vocabulary.classes)
    return [(instruction, concepts(trained, instruction, ()).concepts) for instruction in instructions]


def _concept_cases(inspection: Inspection, class_names: list[str] | None) -> list[tuple[Instruction, Probabilities]]:
    if class_names:
        raise InputError("--adherence asks for concepts, not classes: leave out --class.")
    subject = inspection.prompt(Instruction())
    names = inspection.trained.vocabulary.concepts
    return [(Instruction(prompt=concept_prompt(subject, name)), {name: 1.0}) for name in names]
