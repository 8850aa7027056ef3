"""Records that are one JSON object with a prompt in it: InvokeAI's, Fooocus's, SwarmUI's, NovelAI's and others."""

import json
import re
from typing import Any

from ecdm_jax.data.pictures.metadata.record import MAX_PROMPT, PROMPT_NAMES, Metadata, Unclear, lora_list, setting_name

DREAM = re.compile(r'"(?P<prompt>.*)" -s (?P<steps>\d+) -S (?P<seed>\d+).* -C (?P<guidance>[\d.]+)', re.DOTALL)


def parse(record: dict[str, Any]) -> Metadata:
    if "sui_image_params" in record:
        return _swarmui(record["sui_image_params"])
    if str(record.get("Software")).startswith("NovelAI"):
        return _novelai(record)
    if "model_weights" in record and "image" in record:
        return _invokeai_2(record)
    if "nodes" in record:
        raise Unclear("it holds only the layout of a ComfyUI workflow, and not the graph that ran")
    return _flat(record)


def parse_dream(text: str) -> Metadata:
    """InvokeAI 1 recorded its command line."""
    if not (found := DREAM.match(text[: 2 * MAX_PROMPT])):
        raise Unclear("its record is damaged")
    return Metadata.of(_without_negative(found["prompt"]), found.groupdict())


def _flat(record: dict[str, Any]) -> Metadata:
    fields = {setting_name(name): value for name, value in record.items()}
    fields["model"] = _name_of(fields.get("model"))
    if isinstance(loras := fields.get("loras"), list):
        fields["lora"] = lora_list(map(_lora, loras))
    prompt = next((fields[name] for name in PROMPT_NAMES if isinstance(fields.get(name), str)), None)
    if prompt is None:
        raise Unclear("its JSON record names none")
    return Metadata.of(prompt, fields)


def _name_of(model: Any) -> Any:
    return model.get("name", model.get("model_name")) if isinstance(model, dict) else model


def _lora(entry: Any) -> tuple[Any, Any]:
    """InvokeAI writes an object, and Fooocus a list that starts with the name and the strength."""
    if isinstance(entry, dict):
        return _name_of(entry.get("model") or entry.get("lora") or entry), entry.get("weight", 1)
    return (entry[0], entry[1]) if isinstance(entry, list) and len(entry) > 1 else (entry, 1)


def _swarmui(fields: dict[str, Any]) -> Metadata:
    names, strengths = (fields.get(key, []) for key in ("loras", "loraweights"))
    if isinstance(names, str):  # in early versions
        names, strengths = names.split(","), str(strengths).split(",")
    return _flat(fields | {"loras": list(map(list, zip(names, strengths, strict=False)))})


def _novelai(record: dict[str, Any]) -> Metadata:
    fields = json.loads(record.get("Comment", "{}"))
    characters = fields.get("v4_prompt", {}).get("caption", {}).get("char_captions", [])
    named = {"guidance": fields.get("scale"), "model": record.get("Source")}
    named["characters"] = "; ".join(each["char_caption"] for each in characters)
    return _flat({"prompt": record.get("Description")} | named | fields)


def _invokeai_2(record: dict[str, Any]) -> Metadata:
    """Its prompt is a list of weighted parts."""
    fields = record["image"] | {"model": record["model_weights"]}
    parts = [fields["prompt"]] if isinstance(fields["prompt"], str) else [x["prompt"] for x in fields["prompt"]]
    return Metadata.of(_without_negative(", ".join(parts)), fields)


def _without_negative(prompt: str) -> str:
    """Up to version 2, InvokeAI's negative prompt stands in square brackets."""
    return re.sub(r"\[[^\]]*\]?", "", prompt[: MAX_PROMPT + 1])
