"""Draws and reads a source's pictures a few batches at a time, and saves each part before it starts on the next."""

import logging

from ecdm_jax.audit.readings import Readings
from ecdm_jax.audit.sources import Source
from ecdm_jax.audit.store import Store, joined, rows_in
from ecdm_jax.data.images import read_image
from ecdm_jax.readers.interface import ReaderSummary
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime import hosts
from ecdm_jax.runtime.outputs import png_bytes
from ecdm_jax.runtime.progress import progress
from ecdm_jax.runtime.storage import write_bytes

log = logging.getLogger(__name__)


def collect(source: Source, store: Store | None) -> Readings:
    """With no store, the pictures stay in memory.

    The hosts share each part's batches. All of them save it, so that their folder may be shared or each one's own.
    """
    plan, total = source.plan, len(source.plan.entries)
    reader, parts = (store.saved_reader(plan), store.saved_parts(plan)) if store else (None, [])
    parts = parts[: -hosts.agreed(-len(parts))]  # as many as the host that has the fewest
    if hosts.agreed(reader is None) or not reader:
        reader = ReaderSummary.of(source.reader)
    if store:
        store.save_plan(plan, reader)
    if done := rows_in(parts):
        log.info("%d of the %d pictures from %s have been read before.", done, total, plan.source)
    in_memory: list[Picture] = []
    size, label = source.at_once * hosts.count(), "Drawing and reading" if source.generator else "Reading"
    with progress(label if done < total else None, total, done) as advance:
        while (start := rows_in(parts)) < total:
            stop = total if total - start < 1.5 * size else start + size  # a short last batch would compile again
            pictures, reading = source.read(slice(start, stop))
            if store:
                for entry, picture in zip(plan.entries[start:stop], pictures, strict=True):
                    if plan.keeps_pictures and picture != store.folder / entry.name:
                        write_bytes(store.folder / entry.name, png_bytes(read_image(picture)))
                store.save_part(plan, start, reading)
            else:
                in_memory += pictures
            parts.append(reading)
            advance(stop - start)
    return Readings(plan, reader, joined(parts), store.pictures(plan) if store else in_memory)
