"""The records inside an image's file: text chunks of a PNG, or EXIF tags."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from PIL import ExifTags, Image

from ecdm_jax.data.pictures.metadata import comfyui, json_records, webui
from ecdm_jax.data.pictures.metadata.record import Metadata, Unclear

MAX_CHARACTERS = 4_000_000  # of one record
JSON_OBJECT = re.compile(r'\s*\{\s*"')  # a prompt may start with a brace too, as in "{red|blue} hat"
KEYS = ("parameters", "invokeai_metadata", "sd-metadata", "prompt")  # a custom node's `parameters` beats the graph
GRAPH_TAGS = (ExifTags.Base.Model, ExifTags.Base.Make, ExifTags.Base.ImageDescription)  # ComfyUI's savers use these


def embedded_metadata(image: Image.Image, file_name: str) -> Metadata:
    """`image` has been loaded, since a PNG's text may follow its pixels."""
    chunks = {key: _as_written(text) for key, text in image.info.items() if isinstance(text, str)}
    texts = [*(chunks[key] for key in KEYS if key in chunks), *_exif_records(image)]
    found = [parse_text(text, file_name) for text in texts]
    if "Dream" in chunks:
        found.append(_guarded(json_records.parse_dream, chunks["Dream"]))
    if "NovelAI" in chunks.get("Software", "") or "negative_prompt" in chunks:  # a field in each chunk
        found.append(_guarded(json_records.parse, chunks))
    if "workflow" in chunks and not found:
        found.append(parse_text(chunks["workflow"], file_name))
    return functools.reduce(Metadata.over, found, Metadata())


def parse_text(text: str, file_name: str) -> Metadata:
    """Any of the known records, or else a plain caption."""
    if len(text) > MAX_CHARACTERS:
        return Metadata(problem=f"its record is over the limit of {MAX_CHARACTERS:,} characters")
    return _guarded(_parse_json, text, file_name) if JSON_OBJECT.match(text) else _guarded(webui.parse, text)


def _parse_json(text: str, file_name: str) -> Metadata:
    record = json.loads(text)
    if isinstance(record.get("prompt"), dict):  # the graph, beside its workflow
        record = record["prompt"]
    if not any(isinstance(node, dict) and "class_type" in node for node in record.values()):
        return json_records.parse(record)
    record.pop("extra", None)  # this and the next are Civitai's, and no nodes
    request = record.pop("extraMetadata", None)
    drawn = _guarded(comfyui.parse, record, file_name)
    return drawn.over(_guarded(json_records.parse, json.loads(request))) if request else drawn


def _guarded(parse: Callable[..., Metadata], *record: Any) -> Metadata:
    try:
        return parse(*record)
    except Unclear as problem:
        return Metadata(problem=str(problem))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):  # JSON of any shape may stand there
        return Metadata(problem="its record is damaged")


def _as_written(text: str) -> str:
    """Pillow reads chunks and tags as Latin-1, as their standards say. Many tools write UTF-8 there."""
    with contextlib.suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text


def _exif_records(image: Image.Image) -> Iterator[str]:
    """Cameras and editors write into the same tags, so only what has a record's form is taken."""
    exif = image.getexif()
    comments = [tags.get(ExifTags.Base.UserComment) for tags in (exif.get_ifd(ExifTags.IFD.Exif), exif)]
    for comment in filter(None, [*comments, image.info.get("comment")]):
        yield from [text for text in _readings(comment) if webui.is_parameters(text) or JSON_OBJECT.match(text)][:1]
    for text in (_as_written(str(exif.get(tag))) for tag in GRAPH_TAGS):
        if text.lower().startswith("prompt:") and JSON_OBJECT.match(graph := text.partition(":")[2]):
            yield graph


def _readings(comment: object) -> list[str]:
    """Its header does not give the byte order of UTF-16, and piexif knows only one."""
    if not isinstance(comment, bytes):
        return [_as_written(str(comment))]
    if comment.startswith(b"UNICODE\0"):
        return [comment[8:].decode(order, "replace").strip("\0\ufeff") for order in ("utf-16-be", "utf-16-le")]
    return [comment.removeprefix(b"ASCII").decode("utf-8", "replace").strip("\0")]
