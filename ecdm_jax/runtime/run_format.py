"""All that is known of how earlier versions stored a run. The rest of the code sees only the newest form."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

FORMAT = 3
STORED_KEYS = {"label_noise": "doubt", "gradient_checkpointing": "recompute"}  # of a config's fields, in every format
FIELDS = {key: field for field, key in STORED_KEYS.items()}
ECBM_ENERGIES = 4
PATH_KEYS = {"backbone", "backbone_config", "backbone_lora", "path", "encoder", "encoders", "id"}


def migrated(stored: Mapping[str, Any]) -> dict[str, Any]:
    """run.json of any format, with today's field names and with what format 1 lacks."""
    return {
        **stored,
        "config": _renamed(stored["config"], FIELDS),
        "data": {"model_labelled": [], **stored["data"]},
    }


def with_stored_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    return _renamed(config, STORED_KEYS)


def with_paths(stored: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    """With a change to each name in the config and the backbone's record that may be a path."""

    def changed(value: Any, key: str) -> Any:
        if isinstance(value, dict):
            return {name: changed(each, name) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [changed(each, key) for each in value]
        return change(value) if isinstance(value, str) and key in PATH_KEYS else value

    return {**stored, "config": changed(stored["config"], ""), "backbone": changed(stored["backbone"], "")}


def migrated_calibration(arrays: dict[str, Any]) -> dict[str, Any]:
    """An ECBM run of format 1 does no matching, so that energy gets a weight of 0."""
    if "trust" not in arrays:
        return arrays
    weights = arrays["trust"]
    return arrays | {"trust": np.pad(weights, (0, ECBM_ENERGIES - len(weights)))}


def _renamed(fields: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {
        names.get(name, name): _renamed(value, names) if isinstance(value, dict) else value
        for name, value in fields.items()
    }
