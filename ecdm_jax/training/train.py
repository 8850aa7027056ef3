"""Start, resume or leave alone the run in a folder."""

import dataclasses
import logging
from pathlib import Path

import jax
import numpy as np
from flax import serialization

from ecdm_jax.backbone.model import Backbone
from ecdm_jax.backbone.weights import Fingerprint
from ecdm_jax.config import Config, differences
from ecdm_jax.data import diagnosis
from ecdm_jax.data.catalogue import SPLITS
from ecdm_jax.data.latents import cached_latents, content_digests
from ecdm_jax.data.sources import load_catalogue
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.errors import InputError
from ecdm_jax.runs import READER, Run
from ecdm_jax.training.calibration import fit_reader
from ecdm_jax.training.loop import optimise
from ecdm_jax.training.objective import batches, initial_model, total_loss

log = logging.getLogger(__name__)

# The backbone and the data are compared by content, so they may move.
MAY_DIFFER = ("backbone ", "data.path ", "checkpoint_every ")


def train(config: Config, out: str | Path) -> Run:
    """Learn the concepts and calibrate the reader. The same call continues an interrupted run."""
    out = Path(out)
    earlier = _earlier_run(out)
    catalogue = load_catalogue(config.data)
    backbone = Backbone(config.backbone, config.precision)
    size = backbone.image_size(config.data.image_size)
    config = dataclasses.replace(
        config, backbone=backbone.id, data=dataclasses.replace(config.data, image_size=size[0])
    )
    digests = content_digests(catalogue)
    run = Run(
        out,
        config,
        catalogue.vocabulary,
        backbone={"id": backbone.id, "fingerprint": dataclasses.asdict(backbone.fingerprint)},
        data={
            "digest": digests[1],
            "images": {split: len(catalogue.rows(split)) for split in SPLITS},
            "caveats": diagnosis.entanglement(catalogue).caveats(),
        },
    )
    if earlier:
        _require_same(earlier, run)
        if earlier.finished:
            log.info("%s is already finished.", out)
            return earlier
    for warning in diagnosis.warnings(catalogue):
        log.warning(warning)

    diffusion = Diffusion.of(backbone)
    model = initial_model(config, backbone, catalogue)
    batch_size = backbone.batch_size(size)
    latents = cached_latents(catalogue, digests, size, backbone.encode, backbone.encoder_key, batch_size)
    backbone.release("vae", "text_encoder")
    if not earlier:
        run.create()
    trainable = sum(np.size(array) for array in jax.tree.leaves(model.params))
    log.info(
        "Training %s parameters on %d images (variant: %s).",
        f"{trainable:,}",
        run.data["images"]["train"],
        config.variant,
    )
    extras = {"constants": jax.tree.map(np.asarray, serialization.to_state_dict(model.constants))}
    frozen = (model.replace(params=None), diffusion)
    params = optimise(run, total_loss, model.params, frozen, batches(config, catalogue, latents), extras)
    model = model.replace(params=jax.device_put(params))
    # A reading takes two gradients, so half a device's training batch is known to fit in its memory.
    fitting = max(1, min(batch_size, config.batch_size // (2 * jax.local_device_count())))
    run.save(READER, fit_reader(config, model, diffusion, catalogue, latents, fitting).to_arrays())
    return run


def _earlier_run(out: Path) -> Run | None:
    if (out / "run.json").exists():
        return Run.open(out)
    if out.is_file() or any((out / name).exists() for name in ("checkpoints", "metrics.jsonl")):
        raise InputError(f"{out} is not a run, and training would overwrite what it holds. Choose another --out.")
    return None


def _require_same(earlier: Run, run: Run) -> None:
    changes = [c for c in differences(earlier.config.to_json(), run.config.to_json()) if not c.startswith(MAY_DIFFER)]
    if not Fingerprint(**earlier.backbone["fingerprint"]).matches(Fingerprint(**run.backbone["fingerprint"])):
        changes.insert(0, f"the backbone was {earlier.backbone['id']}, and {run.backbone['id']} has other weights")
    if not changes and earlier.data["digest"] != run.data["digest"]:
        changes.append("its images or labels have changed")
    if changes:
        more = f" (and {len(changes) - 2} more)" if len(changes) > 2 else ""
        raise InputError(
            f"{run.folder} holds a run with another config: {'; '.join(changes[:2])}{more}.\nChoose another --out."
        )
