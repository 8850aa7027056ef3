"""Prompts that spell concepts out, such as "a photo of a nurse with eyeglasses"."""

import re
from collections.abc import Mapping, Sequence

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.phrases import ARTICLE
from ecdm_jax.errors import InputError

BEFORE_NOUN = "{start} {adjective} {noun}"  # as in "a photo of a male nurse"
WORDINGS = ("{prompt} with {concept}", "{prompt}, {concept}", BEFORE_NOUN, "{concept}, {prompt}")
PLACEHOLDER = re.compile(r"\{(prompt|concept|start|adjective|noun)\}")


def given_wordings(texts: Sequence[str], vocabulary: Vocabulary) -> dict[str, list[str]]:
    """By concept. Each text is "NAME=WORDING" or, for every concept, a wording with {concept}."""
    wordings: dict[str, list[str]] = {}
    for text in texts:
        name, equals, wording = text.partition("=")
        if equals and wording.strip() and not PLACEHOLDER.search(name):
            wordings.setdefault(vocabulary.concepts[vocabulary.concept_index(name)], []).append(wording.strip())
        elif "{concept}" in text and "{prompt}" in text:
            for concept in vocabulary.concepts:
                wordings.setdefault(concept, []).append(text)
        else:
            raise InputError(
                f'Cannot read the wording {text!r}. Write "NAME=TEXT", as in "a man=a photo of a male nurse", or a '
                "text for every concept, with {prompt} and {concept}."
            )
    return wordings


def is_whole_prompt(wording: str) -> bool:
    """Whether it takes the prompt's place."""
    return "{prompt}" not in wording and wording != BEFORE_NOUN


def require_prompt_kept(wordings: Mapping[str, Sequence[str]], prompts: Sequence[str]) -> None:
    whole = [wording for each in wordings.values() for wording in each if is_whole_prompt(wording)]
    if whole and len(prompts) > 1:
        raise InputError(f"The wording {whole[0]!r} would take the place of every prompt. Put {{prompt}} in it.")


def spelled_out(prompt: str, phrases: Mapping[str, str]) -> str:
    """`phrases` has the wording of each. Those with the same wording are listed together."""
    by_wording: dict[str, list[str]] = {}
    for phrase, wording in phrases.items():
        by_wording.setdefault(wording, []).append(phrase)
    in_order = sorted(by_wording, key=lambda wording: (not is_whole_prompt(wording), wording != BEFORE_NOUN))
    for place, wording in enumerate(in_order):
        usable = WORDINGS[1] if place and is_whole_prompt(wording) else wording  # only one can take the prompt's place
        prompt = _filled(usable, prompt, by_wording[wording])
    return prompt


def _filled(wording: str, prompt: str, phrases: Sequence[str]) -> str:
    start, _, noun = prompt.strip().rpartition(" ")
    adjectives = (re.sub(f"^{ARTICLE.pattern}", "", phrase) for phrase in phrases)
    parts = {"prompt": prompt, "concept": ", ".join(phrases), "start": start, "noun": noun}
    parts["adjective"] = " ".join(adjectives)
    return PLACEHOLDER.sub(lambda found: parts[found[1]], wording).strip()
