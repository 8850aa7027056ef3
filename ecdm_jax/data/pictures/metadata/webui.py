"""Records in plain text: the prompt, the negative prompt, and settings.

AUTOMATIC1111, Forge and those that copy them write the settings on one line. Easy Diffusion gives each its own.
"""

import re

from ecdm_jax.data.pictures.metadata.record import MAX_PROMPT, Metadata, Unclear, lora_list

SETTINGS_LINE = re.compile(r"^Steps: \d+,.*", re.MULTILINE)
SETTING = re.compile(r'(?:^|, )(\w[\w /-]{0,63}): ("(?:[^"\\]|\\.)*"|[^,]*)')  # a value with a comma is quoted
OWN_LINE = re.compile(
    r"^(seed|steps|width|height|sampler|guidance(?: scale)?|clip skip|prompt strength|lora strength|"
    r"cfg(?: scale)?|size|scheduler|model|(?:stable diffusion|vae|lora|controlnet|embedding) models?): ?(.*)",
    re.IGNORECASE | re.MULTILINE,
)
POSITIVE = re.compile(r"^(?:positive )?prompt:", re.IGNORECASE | re.MULTILINE)
NEGATIVE = re.compile(r"\bnegative[ _]prompts?:|^negative:", re.IGNORECASE | re.MULTILINE)
LORA = re.compile(r"<lora:([^:<>]+)(?::([^:<>]*))?[^<>]*>")
PLACEHOLDER = "unknown"  # a ComfyUI saver's, where nothing is connected to it. Its settings are then made up too


def is_parameters(text: str) -> bool:
    return bool(SETTINGS_LINE.search(text))


def parse(text: str) -> Metadata:
    """A plain caption is a prompt with nothing after it. Lines below the settings are an extension's own."""
    if not (line := SETTINGS_LINE.search(text)):
        return _parse_lines(text)
    settings = {name: x.strip().strip('"') for name, x in SETTING.findall(line[0][:MAX_PROMPT])}
    prompt = NEGATIVE.split(text[: line.start()], maxsplit=1)[0]
    if prompt.strip() == PLACEHOLDER:
        raise Unclear(f"its saver wrote only {PLACEHOLDER!r}")
    return Metadata.of(prompt, {"lora": lora_list(LORA.findall(prompt[:MAX_PROMPT]))} | settings)


def _parse_lines(text: str) -> Metadata:
    settings = {name.lower(): value for name, value in OWN_LINE.findall(text)}
    label = POSITIVE.search(text)
    if label and (len(settings) > 1 or not text[: label.start()].strip()):
        text = text[label.end() :]
    elif len(settings) < 2:  # a caption may have one such line
        return Metadata.of(NEGATIVE.split(text, maxsplit=1)[0], {})
    settings["lora"] = lora_list([(settings.pop("lora model", ""), settings.pop("lora strength", "").strip())])
    return Metadata.of(NEGATIVE.split(OWN_LINE.split(text, maxsplit=1)[0], maxsplit=1)[0], settings)
