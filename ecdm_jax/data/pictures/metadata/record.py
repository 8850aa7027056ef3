"""What is recorded about an image, under the same names whichever tool recorded it. All of it is untrusted text."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from pathlib import PureWindowsPath
from typing import Any

from ecdm_jax.concepts import fold

MAX_PROMPT, MAX_VALUE, MAX_SETTINGS = 20_000, 500, 64  # characters, characters, and settings of one image
PROMPT_NAMES = ("prompt", "positive prompt", "prompts", "text", "caption")
DISTILLED = "distilled guidance"  # FLUX's, which the model takes as an input. Its CFG scale is usually 1
IN_FULL = {"model": "model path", "lora": "lora path"}  # the settings that tell files of one name apart
SYNONYMS = {
    **dict.fromkeys(("cfg", "cfg scale", "cfgscale", "guidance scale"), "guidance"),
    **dict.fromkeys(("distilled cfg scale", "fluxguidancescale"), DISTILLED),
    **dict.fromkeys(("model name", "base model", "base model name", "checkpoint", "ckpt name", "unet name"), "model"),
    **dict.fromkeys(("stable diffusion model", "use stable diffusion model"), "model"),
    "noise seed": "seed",
    "num inference steps": "steps",
    "sampler name": "sampler",
    "lora name": "lora",
}


class Unclear(Exception):
    """A prompt is recorded, but cannot be read. The message completes "The image has no prompt: ..."."""


@dataclasses.dataclass(frozen=True, slots=True)
class Metadata:
    prompt: str | None = None
    settings: dict[str, str] = dataclasses.field(default_factory=dict)
    problem: str | None = None  # why there is no prompt, if one seems to be recorded

    @classmethod
    def of(cls, prompt: str | None, settings: Mapping[str, Any]) -> "Metadata":
        """Only the settings that are numbers or short texts are kept."""
        plain = {setting_name(name): x for name, x in settings.items() if isinstance(x, str | int | float)}
        values = {name: _value(name, str(x)) for name, x in plain.items() if name not in PROMPT_NAMES}
        kept = dict([(name, x) for name, x in values.items() if x][:MAX_SETTINGS])
        if DISTILLED in kept:
            scale = kept.get("guidance", "1")
            kept["guidance"] = kept[DISTILLED] if scale == "1" else f"{kept[DISTILLED]} with CFG {scale}"
        if len(prompt or "") > MAX_PROMPT:
            return cls(None, kept, f"it is over the limit of {MAX_PROMPT:,} characters")
        return cls(_printable(prompt or "") or None, kept)

    def over(self, other: "Metadata") -> "Metadata":
        """This record, with its gaps filled from `other`."""
        prompt, settings = self.prompt or other.prompt, other.settings | self.settings
        if DISTILLED in other.settings and settings["guidance"] == "1":
            settings["guidance"] = other.settings["guidance"]
        return Metadata(prompt, settings, None if prompt else self.problem or other.problem)

    @property
    def seed(self) -> int | None:
        seed = self.settings.get("seed", "")
        return int(seed) if re.fullmatch(r"[0-9]{1,20}", seed) else None


def setting_name(name: str) -> str:
    folded = fold(_printable(name[:MAX_VALUE]))
    return SYNONYMS.get(folded, folded)


def with_folders(name: Any) -> Any:
    """A file as ComfyUI names it, from its own models' folder. An absolute path could name a user."""
    path = PureWindowsPath(str(name))
    if path.anchor or not isinstance(name, str):
        return name
    return "/".join([*path.parts[:-1], _value("model", path.name)])


def lora_list(loras: Iterable[tuple[Any, Any]]) -> str:
    """All of an image's LoRAs as one setting, from their names and strengths: "detail + style:0.5"."""
    named = [(_value("lora", name), _value("", str(x))) for name, x in loras if isinstance(name, str)]
    used = {name if x in ("", "1") else f"{name}:{x}" for name, x in named if name not in ("", "None") and x != "0"}
    return " + ".join(sorted(used))


def _value(name: str, text: str) -> str:
    """7.0 is 7, and "sd15\\dreamy.safetensors" is "dreamy"."""
    text = _printable(text) if len(text) <= MAX_VALUE else ""
    if name in (*IN_FULL, *IN_FULL.values()):
        return PureWindowsPath(text).stem if re.search(r"\.(safetensors|ckpt|gguf|sft|pt)$", text) else text
    return f"{float(text):.12g}" if re.fullmatch(r"-?\d{1,9}\.\d+", text) else text


def _printable(text: str) -> str:
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())
