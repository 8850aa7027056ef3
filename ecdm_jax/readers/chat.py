"""Yes-or-no questions about an image, put to a server that speaks OpenAI's chat protocol."""

import base64
import contextlib
import functools
import io
import logging
import math
import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from PIL import Image

from ecdm_jax.errors import InputError, missing_extra

log = logging.getLogger(__name__)

KEY = "OPENAI_API_KEY"
SIDE = 1024  # of an image that is sent, at most
RETRIES = 8  # the client waits longer before each, or as long as the server asks
ENOUGH = 0.5  # of the first token's probability, that yes and no must have together if the answer is neither
SETTINGS: tuple[dict[str, Any], ...] = (  # the first that the server takes is used
    {"temperature": 0, "max_tokens": 1, "logprobs": True, "top_logprobs": 20},
    {"temperature": 0, "max_tokens": 1, "logprobs": True, "top_logprobs": 5},
    {"temperature": 0, "max_tokens": 8},
    {},  # a reasoning model takes none of those
)
HOST = re.compile(r"(\[[0-9a-fA-F:]+\]|[\w.-]+)(:\d{1,5})?")
ANSWER = re.compile(r"\W*(yes|no) *([^\w ]|$)", re.IGNORECASE)  # "No comment" is none
ABOUT_IMAGES = re.compile(r"image|vision|multi-?modal|mmproj", re.IGNORECASE)


class Chat:
    """`url` is where the server's /chat/completions starts. The key stays inside the client."""

    def __init__(self, url: str, model: str, timeout: float) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not HOST.fullmatch(parts.netloc) or parts.query:
            raise InputError(f"Write `reader_url` as http://localhost:8080/v1. A key belongs in {KEY}, and not in it.")
        path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        self.url, self.model, self.timeout = f"{parts.scheme}://{parts.netloc}{path}", model, timeout
        self._settings = SETTINGS[0]

    @functools.cached_property
    def _client(self) -> Any:
        """It follows no redirect, which would send the images to another server."""
        with missing_extra("server"):
            import openai
        http = openai.DefaultHttpxClient(follow_redirects=False)
        key = os.environ.get(KEY, "").strip() or "none"
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{KEY} has a character that no key has, such as a curly quote.")
        return openai.OpenAI(
            base_url=self.url, api_key=key, timeout=self.timeout, max_retries=RETRIES, http_client=http
        )

    def try_out(self, image: str, question: str) -> float:
        """The first question. It finds the settings that the server takes, and refuses one that cannot be used."""
        with self._explained():
            choice = self._first_choice(image, question)
            self._require_model()
        if (yes := probability_of_yes(choice)) is None:
            answer = self._without_key(str(choice.message.content))[:100]
            raise InputError(f"{self.model} answers neither yes nor no, but {answer!r}. Choose another `reader_model`.")
        if not _first_tokens(choice):
            log.warning("%s gives no probabilities, so its answers are taken as they are: 1 or 0.", self.url)
        return yes

    def ask(self, image: str, question: str) -> float | None:
        """The probability of yes. None if the answer is neither, or the server refuses this one, as a filter may."""
        with self._explained():
            import openai

            try:
                return probability_of_yes(self._choice(self._client, image, question))
            except openai.BadRequestError as error:
                log.warning("The server refused an image: %s", self._without_key(error.message)[:200])
                return None

    def _first_choice(self, image: str, question: str) -> Any:
        """Only a busy server is waited for: one that is down or slow is reported at once."""
        import openai

        impatient = self._client.with_options(max_retries=0)
        for self._settings in SETTINGS:
            is_last = self._settings is SETTINGS[-1]
            try:
                try:
                    choice = self._choice(impatient, image, question)
                except (openai.RateLimitError, openai.InternalServerError) as error:
                    if ABOUT_IMAGES.search(error.message):
                        raise
                    choice = self._choice(self._client, image, question)
            except (openai.BadRequestError, openai.UnprocessableEntityError):
                if is_last:
                    raise
                continue
            has_all = bool(_first_tokens(choice)) or "logprobs" not in self._settings  # one token alone may mislead
            if is_last or (has_all and probability_of_yes(choice) is not None):
                break
        return choice

    def _choice(self, client: Any, image: str, question: str) -> Any:
        """The image comes first, so that a server can reuse its work on it for the next question."""
        content = [{"type": "image_url", "image_url": {"url": image}}, {"type": "text", "text": question}]
        messages = [{"role": "user", "content": content}]
        reply = client.chat.completions.create(model=self.model, messages=messages, **self._settings)
        if not (
            getattr(reply, "choices", None) and isinstance(getattr(reply.choices[0].message, "content", 0), str | None)
        ):
            raise InputError(f"The reply from {self.url} is no chat completion. Check `reader_url`.")
        return reply.choices[0]

    def _require_model(self) -> None:
        """A server with one model may answer under any name. Not every server lists its models."""
        import openai

        served = []
        with contextlib.suppress(openai.OpenAIError, AttributeError, TypeError, ValueError):
            served = [each.id for each in self._client.with_options(max_retries=0).models.list().data]
        if served and not any(self.model.casefold() in name.casefold() for name in served):
            names = self._without_key(", ".join(served[:8]))
            raise InputError(f"The server at {self.url} lacks the model {self.model!r}. It has: {names}.")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        """The library's error is left out of the traceback, since a server may quote the key."""
        with missing_extra("server"):
            import openai
        try:
            yield
        except openai.APITimeoutError:
            problem = f"is too slow: it gave no answer in {self.timeout:g} s. Raise `reader_timeout`, or wait."
        except openai.APIConnectionError:
            problem = "cannot be reached. Start it, or check `reader_url`."
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            problem = f"refuses the key in {KEY}." if os.environ.get(KEY) else f"needs a key. Put it in {KEY}."
        except openai.APIStatusError as error:
            problem = (
                f"{self._cause(error.status_code, error.message)} It said: {self._without_key(error.message)[:300]}"
            )
        else:
            return
        raise InputError(f"The server at {self.url} {problem}")

    def _cause(self, status: int, message: str) -> str:
        if ABOUT_IMAGES.search(message.replace(self.model, "")):
            return f"cannot see images with {self.model}. Choose a vision-language model."
        if status in (429, 503):
            return "stays busy. Lower `reader_requests`, or wait. The same command resumes."
        if "model" in message.casefold() and status in (400, 404):
            return f"lacks the model {self.model!r}."
        if status < 400 or status in (404, 405):
            return "takes no chat requests there. Check `reader_url`, which usually ends in /v1."
        return f"failed, with the status {status}."

    def _without_key(self, text: str) -> str:
        key = os.environ.get(KEY, "").strip()
        return text.replace(key, "***") if key else text


def data_url(image: Image.Image) -> str:
    """Only the pixels are sent: no file name and no metadata."""
    pixels = Image.frombytes(image.mode, image.size, image.tobytes())
    pixels.thumbnail((SIDE, SIDE))
    pixels.save(buffer := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def probability_of_yes(choice: Any) -> float | None:
    """Of all its spellings, against those of no. It is exactly 1 or 0 only where the server gives no probabilities."""
    chances = {"yes": 0.0, "no": 0.0}
    for token in _first_tokens(choice):
        if (word := _first_word(token.token)) in chances:
            chances[word] += math.exp(token.logprob)
    total, answer = sum(chances.values()), ANSWER.match(choice.message.content or "")
    said = answer[1].lower() if answer else ""
    if total >= ENOUGH or (total and said in chances):
        return min(max(chances["yes"] / total, 1e-6), 1 - 1e-6)
    return {"yes": 1.0, "no": 0.0}.get(said)


def _first_tokens(choice: Any) -> list[Any]:
    tokens = choice.logprobs and choice.logprobs.content
    return [token for token in (tokens and tokens[0].top_logprobs) or [] if token.logprob is not None]


def _first_word(text: str) -> str:
    """A tokenizer may spell a space before it as Ġ or ▁."""
    return next(iter(re.findall(r"[a-z]+", text.lower())), "")
