"""A vision-language model as the reader: a yes-or-no question for each concept, or for each part of a prompt."""

import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.data.datasets.dataset import DatasetImages, open_picture
from ecdm_jax.data.phrases import with_article
from ecdm_jax.data.prompt_parts import parts_of
from ecdm_jax.encoders.cache import content_key
from ecdm_jax.errors import InputError
from ecdm_jax.readers.chat import Chat, data_url
from ecdm_jax.readers.external import ExternalReader
from ecdm_jax.readers.interface import OFF_SUBJECT, REASONS, UNANSWERED, WHOLE_PROMPTS, Reading
from ecdm_jax.readers.screening import screen
from ecdm_jax.readers.words import at_most_one
from ecdm_jax.runtime.progress import progress
from ecdm_jax.runtime.storage import cache_folder, digest, read_entry, write_bytes

log = logging.getLogger(__name__)

QUESTION = 'Does this image show "{}"? Answer yes or no.'
TRIAL_PHRASE, TRIAL_COLOURS = "something red", ("red", "navy")
SEES = 0.1  # a model that gets the images gives answers that differ by this much, to the same question
FEW = 8  # images that settle whether it does, where the trial has not

Answers = dict[str, float]  # by phrase. NaN is neither yes nor no


class ServerReader(ExternalReader):
    """Every answer is cached, so a job that was stopped asks nothing twice. `at_once` requests run at a time."""

    def __init__(self, chat: Chat, vocabulary: Vocabulary, subject: str | None, at_once: int) -> None:
        super().__init__(vocabulary, "server", [chat.url, chat.model, QUESTION, subject or ""])
        self.chat, self.subject, self.at_once = chat, subject and with_article(subject), at_once
        self._sees: bool | None = None  # None until the server has been tried

    def prepare(self, prompts: Sequence[str]) -> None:
        sizes = {prompt: len(self._phrases(prompt)) for prompt in set(prompts)}
        log.warning(
            "Up to %s requests go to %s, about %s images. An answer that is cached takes none.",
            f"{sum(map(sizes.__getitem__, prompts)) + len(TRIAL_COLOURS):,}",
            self.chat.url,
            f"{len(prompts):,}",
        )
        self._try_server()

    def read(self, pictures: DatasetImages, prompts: Sequence[str] | None = None) -> Reading:
        self._try_server()
        prompts = prompts or [""] * len(pictures)
        reasons = [screen(open_picture(picture)) for picture in pictures]
        asked = {row: (pictures[row], self._phrases(prompts[row])) for row, why in enumerate(reasons) if not why}
        answers = dict(zip(asked, self._answers(list(asked.values())), strict=True))
        probabilities, parts = (
            np.zeros((len(pictures), len(self.vocabulary.concepts))),
            [dict[str, float]() for _ in pictures],
        )
        for row, given in answers.items():
            if np.isnan(list(given.values())).any():
                reasons[row] = UNANSWERED
            elif self.subject and given[self.subject] < 0.5:
                reasons[row] = OFF_SUBJECT
            elif self.vocabulary == WHOLE_PROMPTS:  # an image is right only if its weakest part is
                parts[row] = {part: given[part] for part in parts_of(prompts[row])}
                probabilities[row] = min(parts[row].values())
            else:
                probabilities[row] = [given[name] for name in self.vocabulary.concepts]
        abstained = [REASONS[reason] for reason in reasons]
        is_whole = self.vocabulary == WHOLE_PROMPTS
        return Reading(at_most_one(probabilities, self.vocabulary), abstained, parts if is_whole else None)

    def _phrases(self, prompt: str) -> list[str]:
        phrases = parts_of(prompt) if self.vocabulary == WHOLE_PROMPTS else self.vocabulary.concepts
        return list(dict.fromkeys([*phrases, *filter(None, [self.subject])]))

    def _try_server(self) -> None:
        if self._sees is None:
            first, second = (data_url(_disc(colour)) for colour in TRIAL_COLOURS)
            question = QUESTION.format(TRIAL_PHRASE)
            answers = self.chat.try_out(first, question), self.chat.ask(second, question)
            self._sees = answers[1] is not None and abs(answers[0] - answers[1]) > SEES

    def _answers(self, asked: list[tuple[Any, list[str]]]) -> list[Answers]:
        """The same image twice, as where a batch was padded, is asked about once."""
        if asked and not self._sees:
            self._require_sight(asked)
        keys = [(content_key(picture), *phrases) for picture, phrases in asked]
        distinct = dict(zip(keys, asked, strict=True))
        answers = dict(zip(distinct, self._at_once(self._cached_or_asked, list(distinct.values())), strict=True))
        if len(answers) >= FEW and all(np.isnan(list(each.values())).any() for each in answers.values()):
            phrase = next(name for name, x in answers[keys[0]].items() if np.isnan(x))
            raise InputError(f"{self.chat.model} answers neither yes nor no about {phrase!r}. Reword it.")
        return [answers[key] for key in keys]

    def _require_sight(self, asked: list[tuple[Any, list[str]]]) -> None:
        """Some servers drop an image without a word. Nothing is cached until the answers are seen to depend on it."""
        some = [asked[place * len(asked) // min(len(asked), FEW)][0] for place in range(min(len(asked), FEW))]
        for phrase in asked[0][1]:
            answers = [self.chat.ask(data_url(open_picture(picture)), QUESTION.format(phrase)) for picture in some]
            if np.ptp([answer for answer in answers if answer is not None] or [0]) > SEES:
                self._sees = True
                return
        raise InputError(
            f"{self.chat.model} cannot see images: it answers alike for a red disc and a blue one, and for yours. "
            "Choose a vision-language model."
        )

    def _at_once(self, ask: Callable[..., Answers], asked: list[tuple[Any, list[str]]]) -> list[Answers]:
        answers = []
        with ThreadPoolExecutor(self.at_once) as pool, progress("Asking the server", len(asked)) as advance:
            for each in pool.map(lambda pair: ask(*pair), asked):  # an error cancels those that have not begun
                answers.append(each)
                advance(1)
        return answers

    def _cached_or_asked(self, picture: Any, phrases: list[str]) -> Answers:
        """An answer that is neither yes nor no is not kept, so it is asked for again the next time."""
        key, image, answers = content_key(picture), None, {}
        for phrase in phrases:
            entry = self._entry(key, question := QUESTION.format(phrase))
            if stored := read_entry(entry, json.loads):
                answers[phrase] = stored["yes"]
                continue
            image = image or data_url(open_picture(picture))
            if (yes := self.chat.ask(image, question)) is not None:
                write_bytes(entry, json.dumps({"yes": yes}).encode())
            answers[phrase] = np.nan if yes is None else yes
        return answers

    def _entry(self, picture_key: str, question: str) -> Path:
        name = digest([picture_key, question])
        return cache_folder() / "replies" / digest([self.chat.url, self.chat.model]) / name[:2] / f"{name}.json"


def _disc(colour: str) -> Image.Image:
    disc = Image.radial_gradient("L").point(lambda distance: 255 * (distance < 150))
    return Image.composite(Image.new("RGB", disc.size, colour), Image.new("RGB", disc.size, "lightgrey"), disc)
