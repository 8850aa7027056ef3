"""The run folder: run.json, checkpoints/ and metrics.jsonl. Opening one executes none of its contents."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.config import Config, ECBMConfig
from ecdm_jax.errors import InputError, first_line, unknown_name
from ecdm_jax.runtime.places import hidden, revealed
from ecdm_jax.runtime.run_format import FORMAT, migrated, migrated_calibration, with_paths, with_stored_keys
from ecdm_jax.runtime.storage import atomic_write

RUNS = Path("runs")
BUILTIN_RUNS = {"builtin:demo": Path(__file__).parents[1] / "demo" / "run"}
KINDS: dict[str, Any] = {"ecdm": Config, "ecbm": ECBMConfig}


@dataclasses.dataclass(frozen=True)
class TrainingFolder:
    """Where the training loop keeps its checkpoints and its log."""

    folder: Path
    config: Any  # a Config, an ECBMConfig or a Budget

    def _checkpoint(self, name: int | str) -> Path:
        return (self.folder / "checkpoints" / str(name)).resolve()

    @property
    def steps(self) -> list[int]:
        """The steps that have a checkpoint."""
        names = (path.name for path in (self.folder / "checkpoints").glob("*"))
        return sorted(int(name) for name in names if name.isdecimal())

    def save_step(self, step: int, arrays: dict[str, Any]) -> None:
        from ecdm_jax.runtime import checkpoints

        checkpoints.save_step(self._checkpoint(step).parent, step, arrays)

    def load_step(self) -> dict[str, Any]:
        """The arrays of the newest step."""
        from ecdm_jax.runtime import checkpoints

        if not (steps := self.steps):
            raise InputError(f"{self.folder} has no checkpoint yet. Run its train command again to continue it.")
        earlier = steps[-2] if len(steps) > 1 else 0
        remedy = f"Move that folder away, and the command that trained it continues from step {earlier}."
        return checkpoints.load(self._checkpoint(steps[-1]), remedy)

    def log(self, record: Mapping[str, float]) -> None:
        with (self.folder / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(record) + "\n")

    def rewind_log(self, step: int) -> None:
        """Drop what was logged after `step`, as training is about to repeat it."""
        path = self.folder / "metrics.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []  # a kill can leave the last line unfinished
        with atomic_write(path) as scratch:
            scratch.write_text("".join(f"{line}\n" for line in lines if json.loads(line)["step"] <= step))


@dataclasses.dataclass(frozen=True)
class Run(TrainingFolder):
    vocabulary: Vocabulary
    backbone: dict[str, Any]  # its id, its fingerprint, the digests of its LoRAs, and the reader's encoders
    data: dict[str, Any]  # its digest, the size of each split, and the concepts that it cannot tell apart

    @classmethod
    def open(cls, folder: str | Path) -> "Run":
        from cattrs.errors import CattrsError  # cattrs would slow down --help

        if str(folder).startswith("builtin:") and str(folder) not in BUILTIN_RUNS:
            raise unknown_name("built-in run", str(folder), BUILTIN_RUNS)
        folder = BUILTIN_RUNS.get(str(folder), Path(folder))
        path = folder / "run.json"
        if not path.is_file():
            raise InputError(f"{folder} is not a run: it has no run.json.")
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] <= FORMAT:
                return cls._from_json(folder, with_paths(migrated(stored), lambda text: revealed(text, path.parent)))
        except (ValueError, KeyError, TypeError, AttributeError, CattrsError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}: {first_line(error)}).") from error
        raise InputError(f"{path} has format {stored['format']}, and this version reads {FORMAT}. Upgrade ecdm-jax.")

    @classmethod
    def _from_json(cls, folder: Path, stored: Mapping[str, Any]) -> "Run":
        from ecdm_jax.config.converter import CONVERTER

        vocabulary = CONVERTER.structure(stored["vocabulary"], Vocabulary)
        if unknown := {name for group in vocabulary.groups for name in group} - {*vocabulary.concepts}:
            raise ValueError(f"a group names {min(unknown)!r}, which is not among its concepts")
        config = KINDS[stored["kind"]].from_json(stored["config"])
        return cls(folder, config, vocabulary, stored["backbone"], stored["data"])

    @property
    def builtin(self) -> str | None:
        """Its name, if it comes with the package."""
        return next((name for name, folder in BUILTIN_RUNS.items() if folder == self.folder), None)

    @property
    def model_labelled(self) -> list[str]:
        """The concepts whose labels came, at least in part, from words."""
        return self.data["model_labelled"]

    def require_kind(self, kind: str) -> None:
        if self.config.kind != kind:
            found, wanted = self.config.kind.upper(), kind.upper()
            raise InputError(f"{self.folder} is an {found} run, and this needs an {wanted} run. Choose one with `run`.")

    def write(self, to_share: bool = False) -> None:
        """A run `to_share` names none of the folders around it."""
        home = None if to_share else self.folder
        stored = {
            "format": FORMAT,
            "kind": self.config.kind,
            "config": with_stored_keys(self.config.to_json()),
            "vocabulary": dataclasses.asdict(self.vocabulary),
            "backbone": self.backbone,
            "data": self.data,
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(self.folder / "run.json") as scratch:
            scratch.write_text(json.dumps(with_paths(stored, lambda text: hidden(text, home)), indent=2) + "\n")

    @property
    def _calibration(self) -> Path:
        return self._checkpoint(f"calibration-{self.config.steps}")

    @property
    def finished(self) -> bool:
        """Calibration is written last."""
        return self._calibration.is_dir() and self.steps[-1:] == [self.config.steps]

    def save_step(self, step: int, arrays: dict[str, Any]) -> None:
        """An earlier calibration of this step was fitted to other weights, so it goes first."""
        from ecdm_jax.runtime import checkpoints

        checkpoints.remove(self._checkpoint(f"calibration-{step}"))
        super().save_step(step, arrays)

    def load_step(self) -> dict[str, Any]:
        arrays, names = super().load_step(), self.vocabulary
        listed = {"concepts": ("means", len(names.concepts)), "classes": ("class_shares", len(names.classes))}
        for kind, (key, count) in listed.items():
            trained = len(arrays["constants"][key]) if "constants" in arrays else count
            if trained not in (count, max(count, 1)):
                raise InputError(
                    f"{self.folder / 'run.json'} lists {count} {kind}, but the run was trained with {trained}. "
                    f"Undo the edit. To change the {kind}, train a new run with `init_from`."
                )
        return arrays

    def save_calibration(self, arrays: dict[str, Any]) -> None:
        from ecdm_jax.runtime import checkpoints

        checkpoints.remove(self._calibration)
        checkpoints.save(self._calibration, arrays)
        checkpoints.remove(*set(self._calibration.parent.glob("calibration-*")) - {self._calibration})

    def load_calibration(self) -> dict[str, Any]:
        from ecdm_jax.runtime import checkpoints

        if not self.finished:
            raise InputError(f"{self.folder} has not finished training. Run its train command again to finish it.")
        remedy = "Move that folder away, and the run's train command rebuilds it."
        return migrated_calibration(checkpoints.load(self._calibration, remedy))


def newest_run(kind: str | None = None) -> Path:
    """The run under runs/ that was trained last; of this kind, if there is one."""
    folders = [path.parent for path in RUNS.glob("*/run.json")]
    if not folders:
        raise InputError("There is no run under runs/. Give builtin:demo or a folder as `run`, or train one.")

    def rank(folder: Path) -> tuple[bool, float]:
        try:
            fits = Run.open(folder).config.kind == kind
        except InputError:  # a damaged run is an error only if it is the one that is taken
            fits = False
        return fits, max(path.stat().st_mtime for path in folder.glob("*.json*"))

    return max(folders, key=rank)
