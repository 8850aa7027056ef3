"""Where cached data lives, and how a file or folder appears either whole or not at all."""

import contextlib
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

T = TypeVar("T")


def cache_folder() -> Path:
    """$ECDM_CACHE, or ~/.cache/ecdm-jax. Everything in it can be rebuilt."""
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")) / "ecdm-jax"
    return Path(os.environ.get("ECDM_CACHE", default)).expanduser().resolve()


def digest(content: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def array_digest(array: Any) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` only if the block finishes."""
    scratch = path.with_name(f"partial-{path.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        with _naming(path):
            yield scratch
        scratch.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def scratch_file(path: Path, content: bytes) -> Iterator[Path]:
    """A hidden file beside `path` that holds `content`, to be renamed. An error, such as a full disk, names `path`."""
    scratch = path.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        with _naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            scratch.write_bytes(content)
        yield scratch
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """Whole or not at all. Several processes may write the same path at once."""
    with scratch_file(path, content) as scratch:
        scratch.replace(path)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The system's error for a failed write names no file."""
    try:
        yield
    except OSError as error:
        if error.errno and (not error.filename or Path(error.filename).name.startswith(".partial-")):
            error.filename = str(path)
        raise


def cached(kind: str, name: str, build: Callable[[Path], object]) -> Path:
    """The cache entry `kind/name`. `build(path)` writes it once; another process that wants it waits.

    One that has been cut short, as by a power failure or a copy that stopped, is built again.
    """
    path = cache_folder() / kind / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        size = read_entry(size_file := Path(f"{path}.size"), json.loads)
        is_whole = not size_file.exists() or (size is not None and _size(path) >= size["bytes"])
        if not (path.exists() and is_whole):
            shutil.rmtree(path, ignore_errors=True)
            with atomic_write(path) as scratch:
                build(scratch)
            write_bytes(size_file, json.dumps({"bytes": _size(path)}).encode())
    return path


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def read_entry(path: Path, parse: Callable[[bytes], T]) -> T | None:
    """A small file of the cache. None if it is missing, or cut short."""
    try:
        return parse(path.read_bytes())
    except (FileNotFoundError, ValueError, EOFError):
        return None
