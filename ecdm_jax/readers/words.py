"""Concepts read from words alone: SigLIP compares an image with prompts that do and do not name each one."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, softmax

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.binding import beyond_words, rival_phrases
from ecdm_jax.data.phrases import ARTICLE, Phrase, bare, with_article
from ecdm_jax.encoders.cache import text_embeddings
from ecdm_jax.encoders.siglip import SiglipTexts
from ecdm_jax.readers.scoring import ProbabilityArray

Embeddings = Float[np.ndarray, "pictures embedding"]  # of length 1
Templates = tuple[tuple[str, str], ...]

# Each pair is a prompt with the phrase, and the same prompt without it.
ALONE: Templates = (
    ("this is a photo of {phrase}.", "this is a photo."),
    ("a photo of {phrase}", "a photo"),
    ("a close-up of {phrase}", "a close-up"),
    ("an image of {phrase}.", "an image."),
)
AS_PART: Templates = (
    ("a photo of {subject} with {phrase}", "a photo of {subject}"),
    ("a close-up of {subject} with {phrase}", "a close-up of {subject}"),
)
AS_ADJECTIVE: Templates = (
    ("a photo of a {phrase} {noun}", "a photo of {subject}"),
    ("a close-up photo of a {phrase} {noun}.", "a close-up photo of {subject}."),
)
# The gain in cosine at which a phrase is as likely present as absent. A prompt that names the subject fits well
# already, so a further phrase tends to lower it. docs/method.md says how these were chosen.
THRESHOLD_ALONE, THRESHOLD_WITH_SUBJECT = 0.012, -0.011
SHARPNESS = 150  # logits for each unit of cosine
LEAD_WEIGHT, GROUP_THRESHOLD = 0.5, 0.012
RIVAL_SLACK, RIVAL_SHARPNESS = 0.005, 300  # in cosine, by which a rival must lead to halve a probability

OTHER_SUBJECTS = (
    "a person", "a face", "a crowd", "an animal", "a dog", "a bird", "a fish", "an insect", "a plant", "a flower",
    "food", "a drink", "a car", "an aircraft", "a boat", "a building", "a room", "a street", "a landscape", "the sky",
    "water", "furniture", "clothes", "a tool", "a machine", "a computer", "a toy", "a book", "text", "a logo",
    "a chart", "a pattern", "a texture", "a painting", "a sculpture", "a musical instrument", "sports equipment",
    "kitchenware", "jewellery", "a rock",
)  # fmt: skip
SUBJECT_LEAD = 0.033  # in cosine, that the subject must have over the median of the others


class Words:
    def __init__(self, encoder: SiglipTexts, vocabulary: Vocabulary, subject: str | None) -> None:
        self.encoder, self.vocabulary, self.subject = encoder, vocabulary, subject
        self.phrases = [Phrase.of(name, subject) for name in vocabulary.concepts]
        self._terms = list(dict.fromkeys(term for phrase in self.phrases for term in phrase if term))
        # A subject's other parts have other colours, which would win too often. There, a group names its own rivals.
        grouped = {self.phrases[k].present for group in vocabulary.group_indices for k in group}
        free = [term for term in self._terms if not (term in grouped and self._is_part(term))]
        self._rivals = {term: rivals for term in free if (rivals := rival_phrases(term))}
        prompts = [self._prompts(term) for term in self._terms]
        texts = list(dict.fromkeys(text for each in prompts for *pair, _ in each for text in pair))
        embedded = dict(zip(texts, text_embeddings(encoder, texts), strict=True)) if texts else {}
        self._directions = np.array([np.mean([embedded[a] - embedded[b] for a, b, _ in x], axis=0) for x in prompts])
        self._thresholds = np.array([np.mean([threshold for *_, threshold in each]) for each in prompts])

    def has_rivals(self, k: int) -> bool:
        """Whether this concept names a colour or a count."""
        return any(term in self._rivals for term in self.phrases[k])

    def unreadable(self, k: int) -> str | None:
        """What this concept has that words cannot read."""
        return next(filter(None, (beyond_words(term) for term in self.phrases[k] if term)), None)

    def _prompts(self, phrase: str) -> list[tuple[str, str, float]]:
        """The prompts with and without a phrase, and their threshold. A phrase with an article is no adjective."""
        words, alone = {"phrase": phrase}, ALONE
        with_subject: Templates = ()
        if self.subject:
            words |= {"subject": with_article(self.subject), "noun": bare(self.subject)}
            alone, with_subject = (ALONE, AS_PART) if ARTICLE.match(phrase) else (ALONE[:1], AS_PART + AS_ADJECTIVE)
        kinds = ((alone, THRESHOLD_ALONE), (with_subject, THRESHOLD_WITH_SUBJECT))
        return [(a.format(**words), b.format(**words), threshold) for pairs, threshold in kinds for a, b in pairs]

    def __call__(self, embeddings: Embeddings, against_rivals: bool = False) -> ProbabilityArray:
        """These rank images well for plain things, but they are not calibrated.

        `against_rivals`, a colour or a count must also fit better than the others would in its place.
        """
        if not self.phrases:
            return np.zeros((len(embeddings), 0))
        scores = dict(zip(self._terms, (embeddings @ self._directions.T - self._thresholds).T, strict=True))
        leads = {
            term: self._leads(embeddings, term) if against_rivals else np.ones(len(embeddings)) for term in self._terms
        }
        present = {term: expit(SHARPNESS * score) * leads[term] for term, score in scores.items()}
        probabilities = np.ones((len(embeddings), len(self.phrases)))
        for k, phrase in enumerate(self.phrases):
            probabilities[:, k] *= present[phrase.present] if phrase.present else 1
            probabilities[:, k] *= 1 - present[phrase.absent] if phrase.absent else 1
        for group in self.vocabulary.group_indices:
            if len(rivals := [k for k in group if not self.phrases[k].absent]) > 1:
                terms = [str(self.phrases[k].present) for k in rivals]
                chosen = _choose(np.stack([scores[term] for term in terms], 1))
                probabilities[:, rivals] = chosen * np.stack([leads[term] for term in terms], 1)
        return at_most_one(probabilities, self.vocabulary)

    def _leads(self, embeddings: Embeddings, term: str) -> Float[np.ndarray, " pictures"]:
        """The chance that each colour and count of the term is the right one."""
        chance = np.ones(len(embeddings))
        for rivals in self._rivals.get(term, ()):
            cosines = embeddings @ text_embeddings(self.encoder, [self._caption(x) for x in (term, *rivals)]).T
            chance *= expit(RIVAL_SHARPNESS * (cosines[:, 0] - cosines[:, 1:].max(1) + RIVAL_SLACK))
        return chance

    def _caption(self, phrase: str) -> str:
        if self._is_part(phrase):
            return AS_PART[0][0].format(subject=with_article(str(self.subject)), phrase=phrase)
        return ALONE[1][0].format(phrase=phrase)

    def _is_part(self, phrase: str) -> bool:
        return self.subject is not None and bare(self.subject) not in phrase

    def off_subject(self, embeddings: Embeddings) -> Bool[np.ndarray, " pictures"]:
        if not self.subject:
            return np.zeros(len(embeddings), bool)
        cosines = embeddings @ self._subjects.T
        return cosines[:, 0] - np.median(cosines[:, 1:], axis=1) < SUBJECT_LEAD

    @functools.cached_property
    def _subjects(self) -> np.ndarray:
        return subject_embeddings(self.encoder, [with_article(str(self.subject)), *OTHER_SUBJECTS])


def subject_embeddings(encoder: SiglipTexts, subjects: Sequence[str]) -> Float[np.ndarray, "subjects embedding"]:
    prompts = [template.format(phrase=subject) for subject in subjects for template, _ in ALONE[1::2]]
    return text_embeddings(encoder, prompts).reshape(len(subjects), 2, -1).mean(1)


def _choose(scores: Float[np.ndarray, "pictures options"]) -> Float[np.ndarray, "pictures options"]:
    """A softmax, times the chance that any option holds: the best one must fit the image, and lead the others."""
    best = scores.max(1, keepdims=True)
    lead = best - (scores.sum(1, keepdims=True) - best) / (scores.shape[1] - 1)
    return expit(SHARPNESS * (best + LEAD_WEIGHT * lead - GROUP_THRESHOLD)) * softmax(SHARPNESS * scores, axis=1)


def at_most_one(probabilities: ProbabilityArray, vocabulary: Vocabulary) -> ProbabilityArray:
    """Scale down each group that adds up to more than 1."""
    scaled = probabilities.copy()
    for group in vocabulary.group_indices:
        scaled[:, group] /= np.maximum(scaled[:, group].sum(1, keepdims=True), 1)
    return scaled
