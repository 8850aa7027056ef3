"""The time and peak memory of `audit --images` from words: with an empty cache, again with other words, and on ten
times the pictures. Each row is a fresh process, and the models are downloaded already.
"""

import contextlib
import io
import os
import tempfile
import time
from pathlib import Path

from measuring import in_own_process, peak_memory_mb, report, shared
from PIL import Image

from ecdm_jax.cli import main
from ecdm_jax.data.archives import unpacked


def audit(pictures: Path, concept: str, out: Path) -> float:
    with contextlib.redirect_stdout(io.StringIO()):
        if main(["audit", "--images", str(pictures), "--concept", concept, "--out", str(out)]):
            raise SystemExit("The audit failed.")
    return peak_memory_mb()


def measure(name: str, pictures: Path, concept: str, out: Path) -> None:
    start = time.perf_counter()
    peak = in_own_process(audit, pictures, concept, out)
    report(name, pictures=len(list(pictures.rglob("*.jpg"))), seconds=time.perf_counter() - start, peak_mb=peak)


def write_tenfold(pictures: Path, folder: Path) -> None:
    """Ten crops of each picture, so that the cache holds none of them."""
    for path in pictures.rglob("*.jpg"):
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            for margin in range(1, 11):
                image.crop((margin, 0, *image.size)).save(folder / path.parent.name / f"{margin}-{path.name}")


if __name__ == "__main__":
    occupations = unpacked(shared("data/sd_occupations.tar.gz")) / "sd_occupations/pictures"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["ECDM_CACHE"] = str(scratch / "cache")
        measure("first audit", occupations, "a woman|a man", scratch / "first")
        measure("other words", occupations, "glasses|a hard hat", scratch / "second")
        write_tenfold(occupations, scratch / "tenfold")
        measure("ten times the pictures", scratch / "tenfold", "a woman|a man", scratch / "third")
