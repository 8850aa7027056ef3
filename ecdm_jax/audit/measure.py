"""An audit with no run: how often each concept appears in each class of a folder of pictures."""

from pathlib import Path

from ecdm_jax.audit.estimates import estimate
from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.results import Audit, ReaderAccuracy
from ecdm_jax.readers.interface import ConceptReader
from ecdm_jax.readers.results import diagnose, interpretations


def measure(reader: ConceptReader, name: str, pictures: dict[str | None, list[Path]]) -> Audit:
    paths = [path for members in pictures.values() for path in members]
    class_names = [class_name for class_name, members in pictures.items() for _ in members]
    results = interpretations(reader, paths, reader.read(paths), class_names)
    groups = [Readings(y, [result for result in results if result.class_name == y]) for y in pictures]
    records = dict(zip(reader.vocabulary.concepts, reader.records(), strict=True))
    return Audit(
        model=name,
        against=None,
        method=reader.method,
        variant="default",
        adherence=False,
        steps=None,
        guidance=None,
        reader={concept: ReaderAccuracy.of(record.score, record.basis) for concept, record in records.items()},
        rates=[estimate(group, concept, record) for group in groups for concept, record in records.items()],
        samples=[diagnose(result, {}) for result in results],
    )
