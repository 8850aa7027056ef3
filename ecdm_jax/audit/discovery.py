"""`--discover`: names what differs between two sets of images, or between a class and the rest."""

import functools
import itertools
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ecdm_jax.audit.differences import FEWEST_PAIRS, Directions, Embeddings, PhraseGap, differences, pair_up
from ecdm_jax.audit.readings import Entry, Plan, Readings
from ecdm_jax.audit.results import Discovery
from ecdm_jax.audit.sources import Source
from ecdm_jax.data.pictures.images import read_image
from ecdm_jax.encoders.cache import normalised, picture_features, text_embeddings
from ecdm_jax.encoders.siglip import SiglipTexts
from ecdm_jax.encoders.vision import ImageEncoder
from ecdm_jax.errors import InputError
from ecdm_jax.readers.results import Picture
from ecdm_jax.runtime.batching import in_batches
from ecdm_jax.runtime.storage import digest

TEMPLATE = "this is a photo of {}."
MOST_PICTURES = 1_000  # of one side of a search. They are a random sample
SHOWN, SIMILAR = 4, 3  # images of each side, and other phrases, for one discovery
AT_ONCE = 64


class Member(NamedTuple):
    entry: Entry
    picture: Picture
    is_drawn: bool = False  # then it was read before it was a file, and its features are cached by its pixels


Classes = dict[str | None, list[Member]]
Stratum = tuple[list[Member], list[Member]]  # the two sides' images of one class


@functools.cache
def phrases() -> list[str]:
    lines = resources.files(__package__).joinpath("phrases.txt").read_text("utf-8").splitlines()
    return [phrase.strip() for line in lines if not line.startswith("#") for phrase in line.split(",") if phrase]


def require_two_sets(source: Source, against: Source | None) -> None:
    """Before anything is drawn."""
    ours, *theirs = (_by_class(_members(each.plan.entries), each.plan) for each in (source, against) if each)
    searches = _searches(ours, theirs[0] if theirs else None, _members(source.rest))
    if not against and len(ours) < 2 and not source.rest:
        raise InputError("`discover` needs two sets: give `against_images`, or images of more than one class.")
    if not searches:
        advice = "" if against else " Group the images into larger classes with `group_by`."
        raise InputError(
            f"`discover` needs at least {FEWEST_PAIRS} images on each side, and about 50 to find much.{advice}"
        )


def discover(siglip: ImageEncoder, ours: Readings, theirs: Readings | None, rest: Sequence[Entry]) -> list[Discovery]:
    """`rest` are more images for each class to be set against. The strongest difference comes first."""
    classes = _readable(ours)
    searches = _searches(classes, _readable(theirs) if theirs else None, _members(rest))
    return _search(siglip, searches, compared=bool(theirs), mirrors=not theirs and not rest and len(classes) == 2)


def discover_changes(siglip: ImageEncoder, after: Sequence[Path], before: Sequence[Path]) -> list[Discovery]:
    """Between images that were drawn in pairs, each from one prompt and one seed."""
    ours, theirs = ([Member(Entry(file.name, file.name, 0), file) for file in side] for side in (after, before))
    return _search(siglip, {None: [(ours, theirs)]} if len(ours) >= FEWEST_PAIRS else {}, compared=True, mirrors=False)


def _search(
    siglip: ImageEncoder, searches: dict[str | None, list[Stratum]], compared: bool, mirrors: bool
) -> list[Discovery]:
    """With `mirrors`, there are two classes, and what one lacks is told as what the other has."""
    if not searches:
        return []
    members = {
        id(each.entry): each for strata in searches.values() for sides in strata for each in itertools.chain(*sides)
    }
    embeddings = dict(zip(members, _embed(siglip, list(members.values())), strict=True))
    texts, found = _phrase_embeddings(siglip), list[tuple[PhraseGap, Discovery]]()

    def embedded(side: Sequence[Member]) -> Embeddings:
        return np.array([embeddings[id(each.entry)] for each in side])

    for name, strata in searches.items():
        first, second = map(np.concatenate, zip(*(pair_up(embedded(a), embedded(b)) for a, b in strata), strict=True))
        sides = [list(itertools.chain(*each)) for each in zip(*strata, strict=True)]
        told = {
            (x.side, k)
            for x, discovery in found
            if compared and not discovery.class_name
            for k in (x.phrase, *x.similar)
        }
        for each in differences(first, second, texts, len(searches)):
            if (each.side, each.phrase) not in told and not (mirrors and each.side < 0):
                scores = [embedded(side) @ (texts[each.phrase] - texts.mean(0)) for side in sides]
                found.append((each, _discovery(each, name, sides[:: each.side], scores[:: each.side])))
    return [discovery for _, discovery in sorted(found, key=lambda pair: -pair[0].size)]


def _searches(ours: Classes, theirs: Classes | None, rest: list[Member]) -> dict[str | None, list[Stratum]]:
    """By class. Two sides are also searched as wholes, under None, with each class set against its counterpart."""
    searches: dict[str | None, list[Stratum]] = {}
    if theirs is None:
        everyone = _shuffled([*itertools.chain(*ours.values()), *rest])
        for name, members in ours.items():
            own = {id(each.entry) for each in members}
            others = (each for each in everyone if id(each.entry) not in own)
            if len(members) >= FEWEST_PAIRS:
                searches[name] = [(members[:MOST_PICTURES], list(itertools.islice(others, MOST_PICTURES)))]
    else:
        shared = {
            name: _aligned(members, theirs[name]) for name, members in ours.items() if theirs.get(name) and members
        }
        each_class = max(MOST_PICTURES // max(len(shared), 1), 1)
        searches[None] = [(a[:each_class], b[:each_class]) for a, b in list(shared.values())[:MOST_PICTURES]]
        for name, (a, b) in shared.items() if len(shared) > 1 else ():
            searches.setdefault(name, [(a[:MOST_PICTURES], b[:MOST_PICTURES])])
    return {name: x for name, x in searches.items() if sum(min(map(len, sides)) for sides in x) >= FEWEST_PAIRS}


def _aligned(ours: list[Member], theirs: list[Member]) -> Stratum:
    """Images from the same noise get the same place, so that the noise cancels in their pair."""
    by_noise = {each.entry.noise: each for each in theirs if each.entry.noise}
    if len(by_noise) == len(theirs) == len(ours) and by_noise.keys() == {each.entry.noise for each in ours}:
        return ours, [by_noise[each.entry.noise] for each in ours if each.entry.noise]
    return ours, theirs


def _members(entries: Sequence[Entry]) -> list[Member]:
    return [Member(entry, entry.path or Path(entry.name)) for entry in entries]


def _shuffled(members: list[Member]) -> list[Member]:
    return sorted(members, key=lambda each: digest(["discover", each.entry.id]))


def _by_class(members: Sequence[Member], plan: Plan) -> Classes:
    classes: Classes = {}
    for each in _shuffled(list(members)):
        classes.setdefault(plan.groups[each.entry.group].class_name, []).append(each)
    return classes


def _readable(readings: Readings) -> Classes:
    rows = zip(readings.plan.entries, readings.pictures, readings.reading.abstained, strict=True)
    is_drawn = readings.plan.provenance.model is not None
    members = [Member(entry, picture, is_drawn) for entry, picture, abstained in rows if not abstained]
    return _by_class(members, readings.plan)


def _embed(siglip: ImageEncoder, members: Sequence[Member]) -> Embeddings:
    def embed(rows: np.ndarray) -> np.ndarray:
        pictures = [read_image(x.picture) if x.is_drawn else x.picture for x in (members[row] for row in rows)]
        return normalised(picture_features([siglip], pictures)[0][:, 0])

    return in_batches(embed, np.arange(len(members)), size=AT_ONCE, label="Comparing")


def _phrase_embeddings(siglip: ImageEncoder) -> Directions:
    """They are computed once, and then cached."""
    encoder = SiglipTexts(siglip.files, siglip.dtype.name)
    texts = np.array([TEMPLATE.format(phrase) for phrase in phrases()])
    return in_batches(
        lambda part: text_embeddings(encoder, part.tolist()), texts, size=AT_ONCE, label="Reading the phrases"
    )


def _discovery(
    found: PhraseGap, class_name: str | None, sides: list[list[Member]], scores: list[np.ndarray]
) -> Discovery:
    """The side that has more comes first."""
    highest = np.argsort(-scores[0])[:SHOWN]
    typical = np.argsort(np.abs(scores[1] - np.median(scores[1])))[:SHOWN]
    examples, contrast = (
        {side[row].entry.name: side[row].picture for row in rows}
        for side, rows in zip(sides, (highest, typical), strict=True)
    )
    return Discovery(
        phrase=phrases()[found.phrase],
        class_name=class_name,
        more_in="images" if found.side > 0 else "against",
        auroc=float((scores[0][:, None] > scores[1]).mean()),
        p_value=found.p_value,
        similar=[phrases()[k] for k in found.similar[:SIMILAR]],
        examples=examples,
        contrast=contrast,
    )
