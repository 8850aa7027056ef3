"""Which concepts does a model get wrong? Draw many images, read them, and test each rate."""

import dataclasses
from pathlib import Path

from ecdm_jax.audit.findings import Group, assess, compare
from ecdm_jax.audit.verification import checked_scores, revised
from ecdm_jax.config.data import concept_prompt
from ecdm_jax.data.images import images_by_class
from ecdm_jax.diffusion.sampler import check_draws
from ecdm_jax.errors import InputError
from ecdm_jax.tasks.concepts import Instruction, concepts
from ecdm_jax.tasks.debug import diagnose
from ecdm_jax.tasks.interpret import Inspection
from ecdm_jax.tasks.results import Audit, Interpretation, Probabilities, Trust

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
    checked = checked_scores(inspection, scope.verify) if scope.verify else {}
    records = dict(zip(vocabulary.concepts, inspection.reader.records(measure=True), strict=True))
    held_out = {name: record.score for name, record in records.items()}
    scores = {name: revised(score, checked[name]) if name in checked else score for name, score in held_out.items()}
    instructions = [y for (y, _), count in zip(cases, counts, strict=True) for _ in range(count)]

    def grouped(readings: list[Interpretation]) -> list[Group]:
        return [
            (y.class_name(trained), expected, readings[sum(counts[:i]) :][: counts[i]])
            for i, (y, expected) in enumerate(cases)
        ]

    if files:
        given = inspection.interpret([path for paths in files.values() for path in paths], instructions)
        groups = grouped([dataclasses.replace(reading, index=index) for index, reading in enumerate(given)])
    else:
        groups = grouped(inspection.draw_and_interpret(instructions, scope.seed))
    if against:
        rates = compare(
            vocabulary, [*scores.values()], groups, grouped(against.draw_and_interpret(instructions, against_seed))
        )
    else:
        rates = assess(vocabulary, [*scores.values()], groups, ADHERENCE if scope.adherence else 0.5)
    by_words = {name for name, record in records.items() if record.basis != "labels" and name not in checked}
    rates = [dataclasses.replace(rate, basis="words") if rate.concept in by_words else rate for rate in rates]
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
            name: Trust.of(s, "labels" if name in checked else records[name].basis, verified=name in checked)
            for name, s in (held_out | checked).items()
        },
        rates=rates,
        samples=[diagnose(x, {c: expected[y, c] for c in asked}) for y, asked, readings in groups for x in readings],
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
