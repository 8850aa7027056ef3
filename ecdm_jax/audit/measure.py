"""An audit with no run: how often each concept appears in each class of a folder of pictures."""

from collections.abc import Sequence
from pathlib import Path

from ecdm_jax.audit.estimates import from_count, from_record
from ecdm_jax.readers.interface import ConceptReader, Record
from ecdm_jax.tasks.debug import diagnose
from ecdm_jax.tasks.interpret import interpretations
from ecdm_jax.tasks.results import Audit, Interpretation, Rate, Trust


def measure(reader: ConceptReader, name: str, pictures: dict[str | None, list[Path]]) -> Audit:
    paths = [path for members in pictures.values() for path in members]
    class_names = [class_name for class_name, members in pictures.items() for _ in members]
    results = interpretations(reader, paths, reader.read(paths), class_names)
    read: dict[str | None, list[Interpretation]] = {class_name: [] for class_name in pictures}
    for result in results:
        read[result.class_name] += [] if result.abstained else [result]
    records = dict(zip(reader.vocabulary.concepts, reader.records(), strict=True))
    return Audit(
        model=name,
        against=None,
        method=reader.method,
        variant="default",
        adherence=False,
        steps=None,
        guidance=None,
        reader={concept: Trust.of(record.score, record.basis) for concept, record in records.items()},
        rates=[_rate(y, concept, record, read[y]) for y in pictures for concept, record in records.items()],
        samples=[diagnose(result, {}) for result in results],
    )


def _rate(class_name: str | None, concept: str, record: Record, results: Sequence[Interpretation]) -> Rate:
    seen, count = sum(result.concepts[concept] > 0.5 for result in results), len(results)
    labelled = record.basis == "labels"
    return Rate(
        class_name=class_name,
        concept=concept,
        expected=None,
        observed=seen / count if count else None,
        count=count,
        **(from_record(seen, count, record.score) if labelled else from_count(seen, count))._asdict(),
        basis="record" if labelled else "words",
        verdict="measured",
    )
