"""Which concepts a prompt asks for."""

import itertools
import re
from collections.abc import Sequence

from ecdm_jax.concepts import fold
from ecdm_jax.data.phrases import ARTICLE, COLOURS, bare

LIKENESS = re.compile(r"(?<=\w)-(?=(?:made|like|shaped|themed|sized)\b)", re.IGNORECASE)  # "man-made" asks for no man
UNWANTED = re.compile(  # a LoRA's name, Midjourney's negative prompt, and words with a weight of 0 or less
    r"<[^<>]*>|--no\b(?:(?!--).)*|\([^():]*:\s*(?:-[\d.]+|0+(?:\.0*)?)\s*\)", re.IGNORECASE
)
TOKEN = re.compile(r"\w+n['\u2019]t|\w+|[,.;:!?()\[\]{}|]")
NEGATIONS = {
    "no", "not", "non", "never", "without", "lacking", "lacks", "minus", "except", "neither", "nor", "instead",
    "rather", "absence",
}  # fmt: skip
NEW_CLAUSE = {
    *",.;:!?)]}|", "but", "while", "who", "which", "with", "in", "on", "at", "by", "near", "beside", "next", "behind",
    "under", "above", "below", "over", "to",
}  # fmt: skip
COMPOUNDS = ("hot dog", "teddy bear", "sea lion", "sea horse", "computer mouse", "baseball bat", "traffic light")
ALSO_DESCRIBE = {  # things that name a colour or a material too
    "orange", "lemon", "lime", "olive", "peach", "plum", "cherry", "rose", "violet", "lavender", "mint", "salmon",
    "coral", "cream", "chocolate", "coffee", "wine", "glass", "stone", "brick", "paper", "straw", "iron", "sand", "sky",
}  # fmt: skip
NAMED_AFTER = {  # after a thing, these are what is asked for: a bus stop needs no bus
    "stop", "station", "track", "bowl", "food", "house", "cage", "nest", "rack", "lane", "seat", "key", "juice",
    "print", "costume", "shop", "store", "box", "shelf", "cutter", "brush", "pad", "field", "park",
}  # fmt: skip
AFTER_A_THING = {
    *NEW_CLAUSE, *"([{", "and", "or", "of", "is", "are", "was", "has", "that", "from", "for", "into", "inside", "atop",
    "beneath", "between", "underneath", "against", "as", "left", "right", "close", "cut", "made", "without", "not",
    "down", "up", "across", "through", "off", "around",
}  # fmt: skip
NO_VERBS = {"red", "bed", "ring", "wing", "building", "ceiling", "painting", "coloured", "colored", "striped"}
BEFORE_A_COLOUR = {"in", "is", "are", "painted", "coloured", "colored", "dyed", "wearing", "bright", "dark", "pale"}
ARTICLES = ("a", "an", "the")
ENDINGS = {r"(?<!s)s$": "", r"(s|x|z|ch|sh|o)es$": r"\1", r"ies$": "y"}  # of a plural, and of its singular
IRREGULAR = {
    "men": "man", "women": "woman", "people": "person", "children": "child", "mice": "mouse", "geese": "goose",
    "feet": "foot", "teeth": "tooth", "knives": "knife", "leaves": "leaf", "wolves": "wolf", "shelves": "shelf",
    "scarves": "scarf", "calves": "calf", "loaves": "loaf",
}  # fmt: skip


class Mentions:
    """A concept is asked for where its own words stand in the prompt, in the singular or the plural, and not negated.

    The longest match wins, so "a polar bear" does not ask for a bear if both are concepts. Synonyms are not guessed at.
    """

    def __init__(self, concepts: Sequence[str]) -> None:
        self._concepts = {tuple(compound.split()): "" for compound in COMPOUNDS}  # they ask for none of their words
        self._concepts |= {tuple(_words(bare(name))): name for name in concepts}
        self._longest = max(map(len, self._concepts), default=0)

    def __call__(self, prompt: str) -> list[str]:
        words, asked, start = _words(UNWANTED.sub(",", prompt)), [], 0
        while start < len(words):
            name, length = self._match(words, start)
            end = start + length
            if name and not _negated(words, start, end) and not self._describes(name, words, start, end):
                asked.append(name)
            start = end
        return list(dict.fromkeys(asked))

    def _match(self, words: list[str], start: int) -> tuple[str | None, int]:
        for length in range(min(self._longest, len(words) - start), 0, -1):
            *first, last = words[start : start + length]
            for key in ((*first, form) for form in _singulars(last)):
                if key in self._concepts:
                    return self._concepts[key], length
        return None, 1

    def _describes(self, name: str, words: list[str], start: int, end: int) -> bool:
        """As in "an orange dress", which asks for no orange. A concept with an article is a thing."""
        if not ARTICLE.match(fold(name)):
            return False
        following, before, after = self._match(words, end)[0], words[:start][::-1], words[end:]
        if following and ARTICLE.match(fold(following)):
            return True
        if end - start == 1 and words[start] in ALSO_DESCRIBE:
            return _is_adjective(before, after)
        return bool(after) and after[0] in NAMED_AFTER and words[end - 1] == _words(bare(name))[-1]


def _is_adjective(before: list[str], after: list[str]) -> bool:
    """For a word such as "orange". `before` runs backwards from it."""
    previous, following = next(iter(before), ","), next(iter(after), ",")
    if following in ("and", "or") and len(after) > 1:
        return after[1] in COLOURS or previous in BEFORE_A_COLOUR
    if previous in ("and", "or") and before[1:2] and before[1] in COLOURS:
        return True
    ends_there = next(iter(after[1:]), ",") in (*AFTER_A_THING, *ARTICLES)  # unlike "an orange knitted sweater"
    is_verb = (following.endswith(("ing", "ed")) and ends_there) or (
        previous in ("a", "an") and re.search(r"[^su]s$", following)
    )
    return previous in BEFORE_A_COLOUR if following in AFTER_A_THING else not is_verb or following in NO_VERBS


def _words(text: str) -> list[str]:
    return ["not" if re.search(r"n['\u2019]t$", word) else word for word in TOKEN.findall(fold(LIKENESS.sub("", text)))]


def _singulars(word: str) -> list[str]:
    """The word itself comes first, so that "glasses" are no glass if both are concepts."""
    regular = [re.sub(plural, singular, word) for plural, singular in ENDINGS.items()]
    return [word, IRREGULAR.get(word, word), *regular]


def _negated(words: list[str], start: int, end: int) -> bool:
    """Looks back for a negation, as far as its reach could go. It covers lists, as in "no hat or scarf"."""
    if words[end : end + 1] == ["free"]:
        return True
    before = ["", *words[max(start - 12, 0) : start], ""]
    for place in range(len(before) - 2, 0, -1):
        previous, word, following = before[place - 1 : place + 2]
        if word in NEGATIONS or (word, following) == ("free", "of"):
            return not (word == "no" and _joins_a_new_item(before[place:]))
        is_verb = word.endswith("ing") and len(word) > 5 and previous not in (*ARTICLES, "or", "and")
        if (word in NEW_CLAUSE or is_verb) and previous not in NEGATIONS:
            return False
    return False


def _joins_a_new_item(words: list[str]) -> bool:
    """In "no hat and a scarf", the article shows that "no" has ended."""
    return any(word == "and" and following in ARTICLES for word, following in itertools.pairwise(words))
