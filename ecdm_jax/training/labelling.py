"""Training without labels: fill in a folder's unknown cells from words, or label what the backbone has drawn."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ecdm_jax.concepts import Labels, Vocabulary
from ecdm_jax.config import Data, Drawn
from ecdm_jax.config.data import WithWords
from ecdm_jax.data.datasets.dataset import SPLITS, Dataset
from ecdm_jax.data.datasets.sources import load_dataset
from ecdm_jax.data.tables.columns import LABELLED_BY, MODEL
from ecdm_jax.encoders.cache import flatten, picture_features
from ecdm_jax.errors import InputError
from ecdm_jax.readers.pixels import PixelReader, pixel_encoders
from ecdm_jax.readers.self_training import adapted, smoothing_probe
from ecdm_jax.readers.words import at_most_one
from ecdm_jax.runtime.batching import in_batches

SMOOTHING_PICTURES = 4096
OFTEN_NONE = 0.05  # a group gets a concept for "none of these" if at least this share of the images shows none


def labelled_dataset(config: Data) -> Dataset:
    """The config's data. If it gives concepts as words, every label is filled in."""
    dataset = load_dataset(config)
    return _labelled(config, dataset) if isinstance(config, WithWords) and config.concept else dataset


def _labelled(config: WithWords, dataset: Dataset) -> Dataset:
    vocabulary, pictures, (values, known) = dataset.vocabulary, dataset.pictures, dataset.labels
    encoders = pixel_encoders(config.encoder, labelled=True, argument="data.encoder")
    reader = PixelReader(vocabulary, config.subject_noun, encoders)
    taught = np.flatnonzero(known.any(1) & (dataset.splits != SPLITS.index("test")))
    present, absent = known[taught] & (values[taught] > 0.5), known[taught] & (values[taught] <= 0.5)
    if (present.any(0) & absent.any(0)).any():
        reader.learn([pictures[row] for row in taught.tolist()], dataset.labels_of(taught))
    if isinstance(config, Drawn):  # what was asked for teaches the reader, but an image need not show it
        known = np.zeros_like(known)
    soft, abstained, _ = reader.read(pictures)
    readable = np.array([reason is None for reason in abstained])
    if not readable.any():
        problem = "Every image is blank, noise or off-subject, so none can be labelled."
        if "off-subject" in abstained:
            problem += f" They do not look like {config.subject_noun!r}: see `data.subject`."
        raise InputError(problem)
    soft[readable] = _adapted(reader, list(itertools.compress(pictures, readable)), soft[readable])

    notes = [*dataset.notes]
    if len(skipped := np.flatnonzero(~readable)):
        first = f"{pictures[skipped[0]]} ({abstained[skipped[0]]})"
        notes.append(
            f"{len(skipped)} image(s) are blank, noise or off-subject and get no model label, such as {first}."
        )
    filled = ~known & readable[:, None]
    soft = np.where(filled, soft.round(2).clip(0.01, 0.99), values * known)  # never 0 or 1, which mark a person's cells
    vocabulary, labels, filled = _complete_groups(vocabulary, Labels(soft, known | filled), filled)
    changes: dict[str, Any] = {"labels": labels, "model_labelled": filled, "notes": tuple(notes)}
    return dataclasses.replace(dataset, vocabulary=vocabulary, **changes)


def _adapted(reader: PixelReader, pictures: Sequence[Any], probabilities: np.ndarray) -> np.ndarray:
    """Self-training, for the concepts that rest on words alone."""
    unlabelled, vocabulary = np.array([record.basis == "words" for record in reader.records()]), reader.vocabulary
    if not unlabelled.any():
        return probabilities

    def features(rows: np.ndarray) -> np.ndarray:
        return flatten(picture_features(reader.encoders, [pictures[row] for row in rows]))

    rows = np.arange(len(pictures))
    some = rows[:SMOOTHING_PICTURES]
    probe = smoothing_probe(in_batches(features, some, size=256), probabilities[some])
    smoothed = in_batches(lambda batch: probe(features(batch)), rows, size=256)
    free = np.array([not any(name in group for group in vocabulary.groups) for name in vocabulary.concepts])
    return at_most_one(np.where(unlabelled, adapted(probabilities, smoothed, free), probabilities), vocabulary)


def _complete_groups(
    vocabulary: Vocabulary, labels: Labels, filled: np.ndarray
) -> tuple[Vocabulary, Labels, np.ndarray]:
    """In words, at most one concept of a group holds, but in a run exactly one does."""
    values, known = labels.values.astype(np.float32), labels.known.copy()
    concepts, groups = list(vocabulary.concepts), []
    for names, group in zip(vocabulary.groups, vocabulary.group_indices, strict=True):
        whole, by_model = known[:, group].all(1), filled[:, group]
        left = 1 - (values[:, group] * ~by_model).sum(1, keepdims=True)  # by the cells that a person filled
        claimed = (values[:, group] * by_model).sum(1, keepdims=True)
        often_none = np.mean((left - claimed)[whole] > 0.5) >= OFTEN_NONE
        scale = np.minimum(left / (claimed + 1e-9), 1 if often_none else np.inf)
        values[:, group] *= np.where(by_model, scale, 1)
        rest = (1 - values[:, group].sum(1)).clip(0)
        if often_none:
            names = (*names, f"none of {', '.join(names)}")
            concepts.append(names[-1])
            columns = rest * whole, whole, by_model.any(1)
            values, known, filled = map(np.column_stack, zip((values, known, filled), columns, strict=True))
        else:  # the few images that a person says show none teach nothing about the group
            known[np.ix_(whole & (rest > 0.01), group)] = False
        groups.append(names)
    completed = dataclasses.replace(vocabulary, concepts=tuple(concepts), groups=tuple(groups))
    return completed, Labels(values * known, known), filled


def label_rows(dataset: Dataset) -> Iterator[list[Any]]:
    """The labels as a table for the data's own folder. The model's cells are fractions, and a person's are 0 or 1."""
    vocabulary, root = dataset.vocabulary, Path(str(dataset.root))
    columns = [k for k, name in enumerate(vocabulary.concepts) if not _is_none_of(name, vocabulary)]
    classes = ["class"] if vocabulary.classes else []
    yield ["image", *classes, "split", LABELLED_BY, *(vocabulary.concepts[k] for k in columns)]
    for row in sorted(range(len(dataset.pictures)), key=lambda row: str(dataset.pictures[row])):
        values, known, by_model = (table[row, columns] for table in (*dataset.labels, dataset.by_model))
        cells = np.where(by_model, values.clip(0.01, 0.99), values)
        label = dataset.classes[row]
        yield [
            Path(os.path.relpath(str(dataset.pictures[row]), root)).as_posix(),
            *(vocabulary.classes[label] if label >= 0 else "" for _ in classes),
            SPLITS[dataset.splits[row]],
            MODEL if by_model.any() else "",
            *(f"{round(float(cell), 2):g}" if here else "" for cell, here in zip(cells, known, strict=True)),
        ]


def _is_none_of(name: str, vocabulary: Vocabulary) -> bool:
    return any(name == f"none of {', '.join(group[:-1])}" for group in vocabulary.groups)
