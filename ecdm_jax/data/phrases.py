"""Concepts that are given as words: "a hat", "no beard", or a group such as "a woman|a man"."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ecdm_jax.concepts import Vocabulary, fold
from ecdm_jax.errors import InputError

MAX_CONCEPTS, MAX_CHARACTERS = 1_000, 1_000
COLOURS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white", "grey")
ARTICLE = re.compile(r"(an?|the) ")
NEGATION = re.compile(
    r"(?:(?P<head>.+?),? )??"
    r"(?:(?:that|who|which) )?(?:(?:with|has|have|is|are|does|do|and|but|wears|wearing) )?"
    r"(?:(?P<verb>not|non|never|nicht|(?:is|are|does|do|has)n['\u2019]t)|no|without|lacking|lacks|absence of|free of"
    r"|ohne|keine?[nr]?|sans(?! serif)|pas de|sin|senza|sem|zonder|geen|без) "
    r"(?:(?:have|any) )?(?P<thing>.+)"
)


class Phrase(NamedTuple):
    """What an image must show, and what it must not. Either may be None."""

    present: str | None
    absent: str | None

    @classmethod
    def of(cls, concept: str, subject: str | None = None) -> "Phrase":
        """Text encoders ignore negation: to them, "no beard" looks like a beard. So it is taken apart here."""
        text = " ".join(concept.replace("_", " ").lower().split())
        spelled_out = re.sub(r"^(an?|the) non-(\w+) (.+)", r"\1 \3 not \2", text)  # "a non-smiling face"
        match = NEGATION.fullmatch(re.sub(r"^(non?)-(?=\w)", r"\1 ", spelled_out))
        if not match or match["head"] in ("a", "an", "the"):  # as in "a no parking sign"
            return cls(text, None)
        head, thing = match["head"], match["thing"]
        if not head or bare(head) == bare(subject or ""):
            return cls(None, thing)
        return cls(head, f"{head} {thing}" if match["verb"] else thing)  # "a door not open" is no "a door open"


def absence_of(concept: str) -> str:
    """As in "no crest", for "a crest"."""
    return "no " + re.sub(f"(?i)^{ARTICLE.pattern}", "", concept)


def bare(phrase: str) -> str:
    """The form in which phrases are compared: folded, and without a leading article."""
    article = ARTICLE.match(fold(phrase))
    return fold(phrase)[article.end() if article else 0 :]


def with_article(noun: str) -> str:
    noun = " ".join(noun.lower().split())
    if ARTICLE.match(noun):
        return noun
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"


def as_words(vocabulary: Vocabulary) -> list[str]:
    """The texts that `parse_concepts` reads as these concepts."""
    groups = {name: "|".join(group) for group in vocabulary.groups for name in group}
    return list(dict.fromkeys(groups.get(name, name) for name in vocabulary.concepts))


def parse_concepts(texts: Iterable[str]) -> Vocabulary:
    """A concept is named by its text. Those that are joined by "|" form a group, of which at most one holds."""
    groups = []
    for text in texts:
        names = tuple(" ".join(name.split()) for name in text.split("|"))
        if not all(any(map(str.isprintable, name)) for name in names):
            raise InputError(
                f'The concept {text!r} is empty, or has an empty part. Write it as "a hat" or "a cat|a dog".'
            )
        if long := next((name for name in names if len(name) > MAX_CHARACTERS), None):
            raise InputError(f"A phrase is too long: {long[:70] + '...'!r} has {len(long):,} characters. Shorten it.")
        groups.append(names)
    concepts = tuple(name for group in groups for name in group)
    if len(concepts) > MAX_CONCEPTS:
        raise InputError(f"There are {len(concepts):,} concepts, and the limit is {MAX_CONCEPTS:,}.")
    first: dict[str, int] = {}
    for index, name in enumerate(concepts):
        if (earlier := first.setdefault(fold(name), index)) != index:
            raise InputError(f"A concept is repeated: {concepts[earlier]!r} and {name!r}. Give each one once.")
    return Vocabulary(concepts, groups=tuple(group for group in groups if len(group) > 1))
