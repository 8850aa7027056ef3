"""A prompt, taken apart into what an image must show: each thing, and each clause that relates them."""

import re

from ecdm_jax.data.binding import COLOURS, NUMBERS, POSITION
from ecdm_jax.data.mentions import UNWANTED

SYNTAX = re.compile(r":\s*[\d.]+\s*(?=[)\]])|[()\[\]{}]|\s--\w.*")  # weights, and Midjourney's settings
QUOTED = r"\"[^\"]*\"|“[^”]*”|(?<!\w)'[^']*'(?!\w)"
CLAUSE = re.compile(rf"(?:{QUOTED}|\d[.,]\d|\b(?:[A-Z]|St|Mr|Mrs|Ms|Dr|Mt)\.|[^.,;!?|\n])+")
WORD = re.compile(rf"{QUOTED}|{POSITION.pattern}|\S+", re.IGNORECASE)
FRAME = re.compile(r"^((an?|the) )?(photo|photograph|picture|image|shot|view) of |^(and|but) ", re.IGNORECASE)
PRAISE = re.compile(  # of the image as a whole. It names nothing to look for
    r"masterpiece|(\w+[ -])?(quality|resolution|res|detailed|details?)|\d+k( uhd)?|u?hdr?|absurdres|highres|"
    r"award[ -]winning|trending on \w+|sharp focus|score \d( up)?|break",
    re.IGNORECASE,
)
NOT_ASSERTED = re.compile(  # what follows need not be in the image, so only the whole clause is asked about
    r"\b(?:no|not|neither|never|without|except|instead|rather|like|as if|either|or|free of|lacks|lacking)\b"
    r"|\w*n['\u2019]t\b",
    re.IGNORECASE,
)
DETERMINERS = {"a", "an", "the", "some", "another", "his", "her", "its", "their", "several", "many", *NUMBERS}
PREPOSITIONS = {
    "with", "in", "on", "at", "by", "near", "from", "into", "onto", "to", "across", "along", "around", "through",
    "during", "against", "down", "while", "where", "that", "which", "who", "is", "are", "has", "have", "wearing",
    "holding",
}  # fmt: skip
PARTICIPLE = re.compile(r"(?!building|painting|drawing|ceiling|clothing|lighting|evening|morning)\w{4,}(ing|ed)")
NO_THINGS = {"it", "him", "them", "he", "she", "they", "there", "each", "other", "top", "front", "side", *DETERMINERS}


def plain_prompt(prompt: str) -> str:
    """Without what only a generator's tool reads: LoRAs, weights and settings."""
    return " ".join(SYNTAX.sub("", UNWANTED.sub(",", prompt)).replace("_", " ").split()).strip(" ,") or prompt


def parts_of(prompt: str) -> list[str]:
    """The things come before the clause that has them. There is always at least one part."""
    parts = []
    for clause in CLAUSE.findall(plain_prompt(prompt.replace("\n", ", "))):
        clause = FRAME.sub("", clause.strip())
        if re.search(r"\w", clause) and not PRAISE.fullmatch(clause):
            asserted = NOT_ASSERTED.split(clause, maxsplit=1)[0]
            things = _things(asserted)
            parts += [*things, clause] if len(things) > 1 or asserted != clause else [clause]
    return list(dict.fromkeys(parts)) or [prompt]


def _things(clause: str) -> list[str]:
    """Its noun phrases, as far as small words show where they end."""
    phrases: list[list[str]] = [[]]
    for word in WORD.findall(clause):
        key, previous = word.lower(), phrases[-1][-1].lower() if phrases[-1] else ""
        if key == "and" and previous in COLOURS:  # as in "a black and white cat"
            phrases[-1].append(word)
        elif key == "and" or key in PREPOSITIONS or POSITION.fullmatch(key):
            phrases.append([])
        elif key in DETERMINERS and previous not in ("", "of", *DETERMINERS):
            phrases.append([word])
        else:
            phrases[-1].append(word)
    things = [words[:-1] if _ends_in_a_verb(words) else words for words in phrases if words]
    return [" ".join(words) for words in things if any(word.lower() not in NO_THINGS for word in words)]


def _ends_in_a_verb(words: list[str]) -> bool:
    follows_determiner = len(words) > 1 and words[-2].lower() in DETERMINERS
    return bool(PARTICIPLE.fullmatch(words[-1].lower())) and not follows_determiner
