"""What differs between a stored run and the one that is asked for, in words."""

from collections.abc import Iterator, Sequence
from typing import Any

from ecdm_jax.config.training import changed_fields
from ecdm_jax.data.datasets.dataset import Dataset
from ecdm_jax.errors import InputError
from ecdm_jax.runtime.runs import Run
from ecdm_jax.runtime.storage import array_digest, digest
from ecdm_jax.weights.loading import Fingerprint
from ecdm_jax.weights.lora_files import has_same_loras

# Files are compared by content, so they may move. The other fields do not change what is learned.
MAY_DIFFER = (
    "backbone",
    "backbone_lora",
    "data.path",
    "data.encoder",
    "calibration.encoders",
    "checkpoint_every",
    "tensorboard",
    "accumulate",
    "gradient_checkpointing",
    "precision",
)
MOST_NAMED = 3


def part_digests(dataset: Dataset, images: str) -> dict[str, Any]:
    """A run keeps these, to say later which part of its data has changed."""
    values, known = (table * ~dataset.by_model for table in dataset.labels)
    return {
        "images": images,
        "classes": array_digest(dataset.classes)[:16],
        "splits": array_digest(dataset.splits)[:16],
        "labels": {
            name: digest([array_digest(values[:, k]), array_digest(known[:, k])])[:16]
            for k, name in enumerate(dataset.vocabulary.concepts)
        },
    }


def require_same(earlier: Run, run: Run) -> None:
    """A run with no checkpoint has nothing to lose, so it may start again under any config."""
    if not earlier.steps:
        return
    allowed = (*MAY_DIFFER, "steps") if run.config.steps >= earlier.steps[-1] else MAY_DIFFER
    changed = changed_fields(earlier.config.to_json(), run.config.to_json())
    fields = [str(change) for change in changed if change.field not in allowed]
    of_backbone = list(backbone_changes(earlier, run))
    if changes := [*of_backbone, *fields]:
        problem = f"holds a run with another config: {_some(changes, '; ')}"
    elif earlier.data["digest"] != run.data["digest"] or any(_name_changes(earlier, run)):
        problem = "holds a run whose images or labels have changed"
        if named := _some(list(_data_changes(earlier, run)), "; "):
            problem += f": {named}"
    else:
        return
    advice = "Choose another `out`."
    if run.config.kind == "ecdm" and not of_backbone:
        advice += f" To keep what it has learned, give {run.folder} as `init_from`."
    raise InputError(f"{run.folder} {problem}.\n{advice}")


def backbone_changes(earlier: Run, run: Run) -> Iterator[str]:
    old, new = earlier.backbone, run.backbone
    if "fingerprint" in old and "fingerprint" in new:
        same = Fingerprint(**old["fingerprint"]).matches(Fingerprint(**new["fingerprint"]))
    else:
        same = old["id"] == new["id"]
    if not same:
        yield f"the backbone was {old['id']}, and {new['id']} has other weights"
    if not has_same_loras(old, new):
        yield "the backbone had other LoRAs"
    for name in ("prediction_type", "clip_skip"):
        if old.get(name, new.get(name)) != new.get(name):
            yield f"the backbone's {name.replace('_', ' ')} was {old[name]} and is now {new[name]}"


def _name_changes(earlier: Run, run: Run) -> Iterator[str]:
    for kind in ("concepts", "classes"):
        before, after = getattr(earlier.vocabulary, kind), getattr(run.vocabulary, kind)
        for word, ours, theirs in (("new", after, before), ("missing", before, after)):
            if names := [repr(name) for name in ours if name not in theirs]:
                yield f"{word} {kind}: {_some(names)}"
        if before != after and set(before) == set(after):
            yield f"the {kind} have another order"


def _data_changes(earlier: Run, run: Run) -> Iterator[str]:
    yield from _name_changes(earlier, run)
    counts = [sum(each.data["images"].values()) for each in (earlier, run)]
    old, new = earlier.data.get("digests"), run.data["digests"]
    if counts[0] != counts[1]:
        yield f"there were {counts[0]} images, and are now {counts[1]}"
    elif old and old["images"] != new["images"]:
        yield "an image has been edited, replaced or renamed"
    elif old:
        if names := [repr(name) for name, was in old["labels"].items() if new["labels"].get(name, was) != was]:
            yield f"a label differs for {_some(names)}"
        if old["classes"] != new["classes"] and earlier.vocabulary.classes == run.vocabulary.classes:
            yield "an image has another class"
        if old["splits"] != new["splits"]:
            yield "an image is in another split"


def _some(items: Sequence[str], separator: str = ", ") -> str:
    named = separator.join(items[:MOST_NAMED])
    if len(items) > MOST_NAMED:
        named += f" (and {len(items) - MOST_NAMED} more)"
    return named
