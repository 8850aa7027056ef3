"""Words that mean something only together with others: colours, counts, relations, negations and written text.

An encoder that takes a phrase as a bag of words finds "a blue banana" in a yellow one, and any relation in its reverse.
"""

import re

from ecdm_jax.data.mentions import IRREGULAR
from ecdm_jax.data.phrases import COLOURS, with_article

SHADES = {  # each with the colours that are no rivals of it
    "gray": ("grey",), "silver": ("grey", "white"), "golden": ("yellow", "orange", "brown"), "violet": ("purple",),
    "gold": ("yellow", "orange"), "beige": ("brown", "white", "yellow"), "turquoise": ("blue", "green"),
    "teal": ("blue", "green"), "cyan": ("blue",), "magenta": ("pink", "purple"), "crimson": ("red",),
    "scarlet": ("red",), "maroon": ("red", "brown"), "navy": ("blue",),
}  # fmt: skip
NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
NOT_COUNTED = ("o'clock", "o clock", "year", "piece")
SINGULARS = {r"ies$": "y", r"(ss|x|ch|sh|bus|to)es$": r"\1", r"(?<!s)s$": ""}
PLURALS = {r"(?<![aeiou])y$": "ies", r"(s|x|ch|sh)$": r"\1es", r"$": "s"}

POSITION = re.compile(
    r"\b(?:(?:(?:to|on|at) the )?(?:left|right)(?:[ -]hand)?(?: side)? (?:of|to)|on top of|in front of|next to|close to"
    r"|far from|(?:inside|outside)(?: of)?|above|below|under|underneath|beneath|over|atop|behind|beside|between)\b(?!-)"
)
RELATION = re.compile(
    rf".*\w {POSITION.pattern} \w.*"
    r"|.*\w than \w.*"
    r"|(an?|the) .+ (on|near|(?!wearing|having|showing)\w{3,}ing( at| with| to)?) (an?|the|another) "
    r"(?!.*background)\w.*"
)
FEATURES_OF_A_FACE = re.compile(r".*\b(bags|circles|rings|lines) under (the )?eyes")
NEGATION = re.compile(r"\b(neither|nor|not|without|never|none|nobody|nothing|except|instead of|rather than)\b|n't\b")
WRITTEN_TEXT = re.compile(
    r"[\"“”«»]|(?<!\w)['\u2018].+['\u2019](?!\w)|\b(says|saying|spells|spelling|labell?ed|titled|captioned) \w"
    r"|\b(that|which) reads \w|\bthe (words?|letters?|text|name|number) \w"
)


def beyond_words(phrase: str) -> str | None:
    """What a phrase, in lower case, has that a bag of words cannot read."""
    if WRITTEN_TEXT.search(phrase):
        return "written text"
    if NEGATION.search(phrase):
        return "a negation"
    if RELATION.fullmatch(phrase) and not FEATURES_OF_A_FACE.fullmatch(phrase):
        return "a relation"
    return None


def rival_phrases(phrase: str) -> list[list[str]]:
    """For each colour and each count in a phrase, in lower case: the same phrase with the other ones."""
    words, rivals = phrase.split(), []
    for place, word in enumerate(words):
        before, after = words[:place], words[place + 1 :]
        is_noun = not after and before[-1:] in (["a"], ["an"], ["the"])  # as in "an orange"
        if (
            word in (*COLOURS, *SHADES)
            and (before or after)
            and not is_noun
            and "and" not in (*before[-1:], *after[:1])
        ):
            others = [x for x in COLOURS if x not in (word, *SHADES.get(word, ()))]
            rivals.append([_joined(before, colour, after) for colour in others])
        elif after and (count := _count(word)) and not after[0].startswith(NOT_COUNTED):
            counts = [x for x in range(max(count - 3, 1), min(count + 3, len(NUMBERS)) + 1) if x != count]
            rivals.append([_joined(before, NUMBERS[x - 1], _counted(after, count, x)) for x in counts])
    return rivals


def _count(word: str) -> int | None:
    counts = {spelling: n for n, name in enumerate(NUMBERS, 1) for spelling in (name, str(n))}
    return counts.get(word)


def _joined(before: list[str], word: str, after: list[str]) -> str:
    if before[-1:] in (["a"], ["an"]):
        before, word = before[:-1], with_article(word)
    return " ".join([*before, word, *after])


def _counted(words: list[str], count: int, new_count: int) -> list[str]:
    """With the noun in the singular or the plural. It is taken to be the first plural, or else the last word."""
    if (count == 1) == (new_count == 1):
        return words
    place = next((n for n, word in enumerate(words) if word in IRREGULAR or word.endswith("s")), len(words) - 1)
    forms = IRREGULAR if new_count == 1 else {singular: plural for plural, singular in IRREGULAR.items()}
    endings = (SINGULARS if new_count == 1 else PLURALS).items()
    regular = (re.sub(old, new, words[place]) for old, new in endings if re.search(old, words[place]))
    return [*words[:place], forms.get(words[place]) or next(regular, words[place]), *words[place + 1 :]]
