"""What every benchmark needs. Nothing here imports JAX."""

import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def shared(name: str) -> Path:
    if "ECDM_SHARED" not in os.environ:
        sys.exit(f"This benchmark needs {name}. Set ECDM_SHARED to the folder that holds it (see docs/results.md).")
    return Path(os.environ["ECDM_SHARED"]) / name


def report(name: str, **figures: Any) -> None:
    """One line of JSON for each measurement."""
    line = json.dumps({"measurement": name, **figures}, default=float)
    print(json.dumps(json.loads(line, parse_float=lambda text: float(f"{float(text):.4g}"))), flush=True)


def in_own_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_memory_mb() -> float:
    """Linux's own high-water mark for this process: ru_maxrss would inherit the parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
