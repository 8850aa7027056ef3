"""How stored files name local ones without saying where they are: a path would tell others who you are.

A path becomes "local:KEY:NAME". On the machine that wrote it, the file KEY holds what is left out.
"""

import contextlib
import getpass
import os
import re
import secrets
from pathlib import Path

from ecdm_jax.runtime.storage import digest, write_bytes

STORED = re.compile(r"local:(?P<key>[0-9a-f]{16}):(?P<name>.*)", re.DOTALL)
HOMES = ("home", "Users")  # the folders in which users have theirs


def places_folder() -> Path:
    """Not in the cache, since it cannot be rebuilt."""
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "ecdm-jax" / "places"


def hidden(text: str, run: Path | None) -> str:
    """For run.json. Whatever is no absolute path, such as a hub id, stays as it is.

    Where a `run` and the file lie under the working folder, NAME leads there, so that the two can move together. A
    home folder is no such project.
    """
    if not (path := Path(text)).is_absolute():
        return text
    project = Path.cwd()
    is_in_project = path.is_relative_to(project) and not Path.home().resolve().is_relative_to(project)
    if run and is_in_project and run.resolve().is_relative_to(project) and not user_folder_between(run, path):
        return f"local:{_key(path)}:./{Path(os.path.relpath(path, run.resolve())).as_posix()}"
    return f"local:{_key(path)}:{path.name}"


def revealed(text: str, run: Path) -> str:
    """Where the file is now, as far as that is known. Otherwise its name, from the working folder."""
    if not (stored := STORED.fullmatch(text)):
        return text
    name = stored["name"]
    if name.startswith("./") and _exists(near := os.path.normpath(run.resolve() / name)):
        return near
    return str(_recorded(stored["key"]) or f"./{Path(name).name}")


def path_from(folder: Path, path: Path) -> str:
    """The relative path or, if that would name a user's folder, the path from there."""
    path = path.resolve()
    if not (own := user_folder_between(folder, path)):
        return Path(os.path.relpath(path, folder.resolve())).as_posix()
    inside = path.relative_to(own).as_posix()
    return f"~/{inside}" if own == Path.home().resolve() else f"local:{_key(own)}:{inside}"


def path_at(folder: Path, text: str) -> Path:
    """The inverse of `path_from`."""
    if stored := STORED.fullmatch(text):
        return (_recorded(stored["key"]) or folder) / stored["name"]
    return Path.home() / text[2:] if text.startswith("~/") and not (folder / "~").exists() else folder / text


def user_folder_between(start: Path, path: Path) -> Path | None:
    """The last folder that is named after a user, on the way from `start` down to `path`."""
    start, home, login = start.resolve(), Path.home().resolve(), None
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        login = getpass.getuser()
    way = (each for each in (path, *path.parents) if not start.is_relative_to(each))
    return next((each for each in way if each == home or each.name == login or each.parent.name in HOMES), None)


def _key(path: Path) -> str:
    """It is salted, or a guessed name could be confirmed."""
    salt = places_folder() / "salt"
    try:
        if not salt.is_file():
            write_bytes(salt, secrets.token_hex().encode())
        key = digest([salt.read_text(), str(path)])[:16]
        if not (places_folder() / key).is_file():
            write_bytes(places_folder() / key, os.fsencode(path))
    except OSError:  # with no home folder, the file has to be named again
        return "0" * 16
    return key


def _recorded(key: str) -> Path | None:
    record = places_folder() / key
    return Path(os.fsdecode(record.read_bytes())) if record.is_file() else None


def _exists(text: str) -> bool:
    """A LoRA's path ends in its scale."""
    return Path(text).exists() or Path(re.sub(r":[-+\d.e]+$", "", text)).exists()
