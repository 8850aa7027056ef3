"""Find a model's folder, read its configs, and refuse the options that we do not implement."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecdm_jax.errors import InputError, first_line, unknown_name

BUILTIN = {"builtin:sketchbirds": Path(__file__).parents[1] / "demo" / "sketchbirds"}
WEIGHT_STEMS = {"unet": "diffusion_pytorch_model", "vae": "diffusion_pytorch_model", "text_encoder": "model"}
WEIGHT_SUFFIXES = (".safetensors", ".fp16.safetensors")


def canonical_id(model: str) -> str:
    """The name under which a run records its backbone: a folder's absolute path, or the id as given."""
    folder = Path(model).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model


def locate(model: str) -> Path:
    """The folder of a built-in model, a local one, or a hub id (downloaded on first use)."""
    if model.startswith("builtin:"):
        if model not in BUILTIN:
            raise unknown_name("built-in model", model, BUILTIN)
        return BUILTIN[model]
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    if folder.is_file():
        raise InputError(f"The model {model} is a single file. Give a folder in diffusers' layout, or a hub id.")
    if model.count("/") != 1 or model.startswith((".", "/", "~")):
        raise InputError(f"No model at {model}: it is neither a folder nor a hub id of the form owner/name.")
    return _download(model)


def _download(repository: str) -> Path:
    import httpx
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(repository, allow_patterns=["*.json", "tokenizer/*"]))
        for suffix in WEIGHT_SUFFIXES:  # the fp16 variant is fetched only where there is no other
            if missing := [part for part in WEIGHT_STEMS if not _weight_files(folder, part)]:
                snapshot_download(repository, allow_patterns=[f"{p}/{WEIGHT_STEMS[p]}{suffix}" for p in missing])
    except (OSError, ValueError, httpx.HTTPError) as error:
        hint = "Check the id and your access to it."
        if repository.startswith("stabilityai/stable-diffusion-2"):
            hint = f"Stability withdrew it: use {repository.replace('stabilityai', 'sd2-community')}."
        raise InputError(
            f"The model {repository} is not a local folder, and the hub did not serve it "
            f"({first_line(error)[:160]}).\n{hint}"
        ) from error
    return folder


def _weight_files(folder: Path, part: str) -> list[Path]:
    candidates = (folder / part / (WEIGHT_STEMS[part] + suffix) for suffix in WEIGHT_SUFFIXES)
    return [path for path in candidates if path.is_file()]


def weight_file(folder: Path, part: str) -> Path:
    """The safetensors file of `unet`, `vae` or `text_encoder`. Pickled weights are never opened."""
    if found := _weight_files(folder, part):
        return found[0]
    raise InputError(
        f"{folder / part} has no {WEIGHT_STEMS[part]}.safetensors. "
        "Pickled weights (.bin, .ckpt) are never read: save the pipeline again with diffusers' save_pretrained."
    )


def read_config(path: Path, supported: Mapping[str, tuple[Any, ...]] | None = None) -> dict[str, Any]:
    """A part's config. `supported` lists the values that we implement for options that we do not pass on."""
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path} ({first_line(error)}). Expected Stable Diffusion in diffusers' folder layout."
        ) from error
    for option, values in (supported or {}).items():
        if option in config and config[option] not in values:
            raise InputError(
                f"{path} sets {option}={config[option]!r}, which is not implemented. "
                "Only Stable Diffusion 1.x and 2.x text-to-image models load."
            )
    return config


def module_options(config: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """The named options that a config sets, with lists as tuples so that the Flax module is hashable."""
    return {name: tuple(v) if isinstance(v := config[name], list) else v for name in names if name in config}
