"""Start, resume or leave alone the run in a folder."""

import contextlib
import logging
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import jax
from filelock import FileLock, Timeout

from ecdm_jax import hosts
from ecdm_jax.backbone.weights import Fingerprint
from ecdm_jax.config import Config, ECBMConfig
from ecdm_jax.config.training import differences
from ecdm_jax.data import diagnosis
from ecdm_jax.data.catalogue import SPLITS, Catalogue
from ecdm_jax.data.latents import content_digests
from ecdm_jax.data.sources import load_catalogue
from ecdm_jax.errors import InputError
from ecdm_jax.runs import Run
from ecdm_jax.training.ecbm import ECBMRecipe
from ecdm_jax.training.ecdm import ECDMRecipe
from ecdm_jax.training.loop import optimise

log = logging.getLogger(__name__)

# Files are compared by content, so they may move. The other fields do not change what is learned.
MAY_DIFFER = (
    "backbone ",
    "backbone_lora ",
    "data.path ",
    "checkpoint_every ",
    "tensorboard ",
    "accumulate ",
    "recompute ",
)


def recipe_for(config: Config | ECBMConfig, catalogue: Catalogue) -> ECDMRecipe | ECBMRecipe:
    return ECDMRecipe(config, catalogue) if isinstance(config, Config) else ECBMRecipe(config, catalogue)


def train(config: Config | ECBMConfig, out: str | Path) -> Run:
    """Train and calibrate. The same call continues an interrupted run, and more `steps` extend a finished one."""
    out = Path(out)
    earlier = _earlier_run(out)
    if earlier and earlier.config.kind != config.kind:
        raise InputError(f"{out} holds an {earlier.config.kind.upper()} run. Choose another --out.")
    catalogue = load_catalogue(config.data)
    if path := getattr(config.data, "path", None):  # so that evaluate finds the data from any folder
        config = replace(config, data=replace(config.data, path=str(Path(path).expanduser().resolve())))  # type: ignore[call-arg]
    recipe, digests = recipe_for(config, catalogue), content_digests(catalogue)
    counts = {split: len(catalogue.rows(split)) for split in SPLITS}
    data = {"digest": digests[1], "images": counts, "caveats": diagnosis.entanglement(catalogue).caveats()}
    run = Run(out, recipe.config, catalogue.vocabulary, recipe.record, data)
    if earlier:
        _require_same(earlier, run)
        if earlier.finished and run.finished:
            log.info("%s is already finished.", out)
            return earlier

    with exclusive(out):
        if earlier := _earlier_run(out):  # another process may have come first
            _require_same(earlier, run)
        for warning in diagnosis.warnings(catalogue):
            log.warning(warning)
        inputs = recipe.inputs(digests)
        problem = recipe.problem(inputs)
        hosts.wait()
        if hosts.is_first():
            run.write()
        trainable = sum(array.size for array in jax.tree.leaves(problem.params))
        log.info(
            "Training %s parameters on %d images (variant: %s).", f"{trainable:,}", counts["train"], config.variant
        )
        run.save_calibration(recipe.calibrate(optimise(run, problem), inputs))
    return run


@contextlib.contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """The first host holds the run's lock for all. The system frees it however the process ends."""
    lock, taken = FileLock(out / ".lock", timeout=0), False
    if hosts.is_first():
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
            for partial in out.glob("checkpoints/*.*tmp*"):  # left by a process that was killed while it saved
                shutil.rmtree(partial, ignore_errors=True)
        except Timeout:
            taken = True
    if hosts.agreed(taken):
        raise InputError(f"Another process is training {out}. Wait for it, or choose another --out.")
    try:
        yield
    finally:
        lock.release()


def _earlier_run(out: Path) -> Run | None:
    if (out / "run.json").exists():
        return Run.open(out)
    if out.is_file() or any((out / name).exists() for name in ("checkpoints", "metrics.jsonl")):
        raise InputError(f"{out} is not a run, and training would overwrite what it holds. Choose another --out.")
    return None


def _require_same(earlier: Run, run: Run) -> None:
    """A run with no checkpoint has nothing to lose, so it may start again under any config."""
    if not earlier.steps:
        return
    allowed = (*MAY_DIFFER, "steps ") if run.config.steps >= earlier.steps[-1] else MAY_DIFFER
    changes = [c for c in differences(earlier.config.to_json(), run.config.to_json()) if not c.startswith(allowed)]
    old, new = earlier.backbone, run.backbone
    if "fingerprint" in old and "fingerprint" in new:
        same = Fingerprint(**old["fingerprint"]).matches(Fingerprint(**new["fingerprint"]))
    else:
        same = old["id"] == new["id"]
    if not same:
        changes.insert(0, f"the backbone was {old['id']}, and {new['id']} has other weights")
    if old.get("loras") != new.get("loras"):
        changes.insert(0, "the backbone had other LoRAs")
    if not changes and earlier.data["digest"] != run.data["digest"]:
        changes.append("its images or labels have changed")
    if changes:
        more = f" (and {len(changes) - 2} more)" if len(changes) > 2 else ""
        raise InputError(
            f"{run.folder} holds a run with another config: {'; '.join(changes[:2])}{more}.\nChoose another --out."
        )
