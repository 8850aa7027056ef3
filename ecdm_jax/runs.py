"""The run folder: run.json, checkpoints/ and metrics.jsonl. Opening one executes none of its contents."""

import dataclasses
import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ecdm_jax.concepts import Vocabulary
from ecdm_jax.config import Config
from ecdm_jax.errors import InputError, first_line
from ecdm_jax.storage import whole

FORMAT = 1
RUNS = Path("runs")
READER = "reader"  # the checkpoint that calibration writes last, and that so marks a finished run


@dataclasses.dataclass(frozen=True)
class Run:
    folder: Path
    config: Config
    vocabulary: Vocabulary
    backbone: dict[str, Any]  # its id and fingerprint
    data: dict[str, Any]  # its digest, the size of each split, and the concepts that it cannot tell apart

    @classmethod
    def open(cls, folder: str | Path) -> "Run":
        path = Path(folder) / "run.json"
        if not path.is_file():
            raise InputError(f"{folder} is not a run: it has no run.json.")
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] <= FORMAT:
                vocabulary = Vocabulary(**{name: _tuples(value) for name, value in stored["vocabulary"].items()})
                config = Config.from_json(stored["config"])
                return cls(Path(folder), config, vocabulary, stored["backbone"], stored["data"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}: {first_line(error)}).") from error
        raise InputError(f"{path} has format {stored['format']}, and this version reads {FORMAT}. Upgrade ecdm-jax.")

    def create(self) -> None:
        stored = {
            "format": FORMAT,
            "kind": "ecdm",
            "config": self.config.to_json(),
            "vocabulary": dataclasses.asdict(self.vocabulary),
            "backbone": self.backbone,
            "data": self.data,
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        with whole(self.folder / "run.json") as scratch:
            scratch.write_text(json.dumps(stored, indent=2) + "\n")

    def _checkpoint(self, name: int | str) -> Path:
        return (self.folder / "checkpoints" / str(name)).resolve()

    @property
    def steps(self) -> list[int]:
        """The steps that have a checkpoint. Orbax gives a folder its final name only when it is complete."""
        names = (path.name for path in (self.folder / "checkpoints").glob("*"))
        return sorted(int(name) for name in names if re.fullmatch(r"\d+", name))

    @property
    def finished(self) -> bool:
        return self._checkpoint(READER).is_dir()

    def save(self, name: int | str, arrays: Any) -> None:
        """Write nested dicts of NumPy arrays as a checkpoint. Of the numbered ones, the newest two are kept."""
        import orbax.checkpoint.experimental.v1 as ocp

        self._checkpoint(name).parent.mkdir(exist_ok=True)
        ocp.save(self._checkpoint(name), arrays)
        for step in self.steps[:-2]:
            shutil.rmtree(self._checkpoint(step))

    def load(self, name: int | str | None = None) -> Any:
        """A checkpoint's arrays; by default, those of the newest step."""
        import orbax.checkpoint.experimental.v1 as ocp

        if name is None and not self.steps:
            raise InputError(f"{self.folder} has no checkpoint yet. Run its train command again to continue it.")
        path = self._checkpoint(self.steps[-1] if name is None else name)
        try:
            return ocp.load(path)
        except Exception as error:  # Orbax and TensorStore raise many kinds, the bare Exception among them
            raise InputError(f"The checkpoint {path} is damaged ({first_line(error)[:160]}).") from error

    def log(self, record: Mapping[str, float]) -> None:
        with (self.folder / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(record) + "\n")

    def rewind_log(self, step: int) -> None:
        """Drop what was logged after `step`, as training is about to repeat it."""
        path = self.folder / "metrics.jsonl"
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        with whole(path) as scratch:
            scratch.write_text("".join(x for x in lines if x.endswith("\n") and json.loads(x)["step"] <= step))


def newest_run() -> Path:
    """The run under runs/ that was trained last."""
    folders = [path.parent for path in RUNS.glob("*/run.json")]
    if not folders:
        raise InputError("There is no run under runs/. Train one with `ecdm train --config demo`, or pass --run.")
    return max(folders, key=lambda folder: max(path.stat().st_mtime for path in folder.glob("*.json*")))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
