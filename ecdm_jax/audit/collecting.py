"""Draws and reads a source's images a few batches at a time, and saves each part before it starts on the next."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Collection

import numpy as np

from ecdm_jax.audit.readings import Entry, Readings
from ecdm_jax.audit.sources import Source
from ecdm_jax.audit.store import Store, joined, rows_in
from ecdm_jax.errors import InputError
from ecdm_jax.readers.external import ExternalReader
from ecdm_jax.readers.interface import ReaderSummary
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime import hosts

log = logging.getLogger(__name__)


class Collector:
    """One source's readings so far. `plan` has the images that are wanted: in rounds, only the first of the source's.

    With no store, the images stay in memory. The hosts share each part's batches. All of them save it, so that their
    folder may be shared or each one's own.
    """

    def __init__(self, source: Source, store: Store | None) -> None:
        self.source, self.store, self.plan = source, store, source.plan
        saved, parts = (store.saved_plan(self.plan.id), store.saved_parts(self.plan.id)) if store else (None, [])
        self._parts = parts[: -hosts.agreed(-len(parts))]  # as many as the host that has the fewest
        self._in_memory: list[Picture] = []
        if hosts.agreed(saved is None) or not saved:
            self.reader, entries = ReaderSummary.of(source.reader), []
        else:
            self.reader, entries = saved[1], saved[0].entries[: -hosts.agreed(-len(saved[0].entries))]
        if self.plan.in_rounds:
            self.plan = dataclasses.replace(self.plan, entries=entries)
        if self.plan.in_rounds and not entries:
            self.add_round(range(len(self.plan.groups)))
        if self.done:
            log.info("%d images from %s have been read before.", self.done, self.plan.source)
            self._require_same_reader()

    @property
    def done(self) -> int:
        return rows_in(self._parts)

    @property
    def waiting(self) -> int:
        return len(self.plan.entries) - self.done

    @property
    def prompts_to_read(self) -> list[str]:
        """Of each image that may still be read."""
        read = {entry.name for entry in self.plan.entries[: self.done]}
        unread = [] if self.source.known else [entry for entry in self.source.plan.entries if entry.name not in read]
        return self.source.prompts_of(unread)

    def grow_to(self, count: int) -> None:
        """Adds rounds until every prompt has so many images."""
        while min(map(len, self.plan.series.values())) < count:
            self.add_round(range(len(self.plan.groups)))

    def add_round(self, groups: Collection[int]) -> None:
        """The next images of each prompt that these groups draw on. Within a group, the prompts take turns."""
        by_group: dict[int, list[list[Entry]]] = {}
        for key, series in self.source.plan.series.items():
            start = len(self.plan.series.get(key, ()))
            if any(group in groups for group in series[0].groups):
                by_group.setdefault(series[0].group, []).append(series[start : start + self.source.round_size])
        turns = (turn for each in by_group.values() for turn in itertools.zip_longest(*each))
        added = [entry for turn in turns for entry in turn if entry]
        self.plan = dataclasses.replace(self.plan, entries=self.plan.entries + added)

    def _require_same_reader(self) -> None:
        """Only its answers show that a function or a table has changed."""
        reader = self.source.reader
        if not (self.store and isinstance(reader, ExternalReader) and reader.reread) or self.source.known:
            return
        rows = np.random.default_rng(0).permutation(self.done)[: reader.reread].tolist()
        entries, pictures = [self.plan.entries[row] for row in rows], self.store.pictures(self.plan)
        files = [entry.path or pictures[row] for entry, row in zip(entries, rows, strict=True)]
        now, before = reader.read(files, self.source.prompts_of(entries)), joined(self._parts).rows(rows)
        if now.abstained != before.abstained or not np.allclose(now.probabilities, before.probabilities, atol=1e-3):
            raise InputError(
                f"{self.store.folder} holds other readings of {self.plan.source} than the {reader.method} now gives. "
                "Choose another `out`."
            )

    def save_plan(self) -> None:
        if self.store:
            self.store.save_plan(self.plan, self.reader)

    def read(self, advance: Callable[[int], None]) -> Readings:
        plan, store, total = self.plan, self.store, len(self.plan.entries)
        size = self.source.at_once * hosts.count()
        while (start := self.done) < total:
            stop = total if total - start < 1.5 * size else start + size  # a short last batch would compile again
            pictures, reading = self.source.read(plan.entries[start:stop], start)
            if store:
                store.save_pictures(plan, plan.entries[start:stop], pictures)
                store.save_part(plan, start, reading)
            else:
                self._in_memory += pictures
            self._parts.append(reading)
            advance(stop - start)
        return Readings(plan, self.reader, joined(self._parts), store.pictures(plan) if store else self._in_memory[:])
