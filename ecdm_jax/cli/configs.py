"""A config file, with the preset and the flags that change it."""

import contextlib
import io
import re
import runpy
from collections.abc import Sequence
from pathlib import Path

from ecdm_jax.config import Config, ECBMConfig
from ecdm_jax.errors import InputError, first_line, unknown_name

PACKAGE = Path(__file__).parents[1]


def packaged_configs() -> dict[str, Path]:
    """configs/ is inside the package in a wheel, and beside it in a checkout."""
    folder = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def load_config(name: str) -> Config | ECBMConfig:
    """The `config` of a Python file, or of the packaged file with this name."""
    path, packaged = Path(name), packaged_configs()
    if not path.is_file():
        if name not in packaged:
            raise unknown_name("config", name, packaged)
        path = packaged[name]
    try:
        config = runpy.run_path(str(path)).get("config")
    except Exception as error:  # the user's own code
        raise InputError(f"The config {path} failed: {type(error).__name__}: {first_line(error)}") from error
    if not isinstance(config, Config | ECBMConfig):
        raise InputError(f"The config {path} must set `config = Config(...)`, as configs/demo.py does.")
    return config


def _joined(flags: Sequence[str]) -> list[str]:
    """`--data.concept A --data.concept B` means `--data.concept A B`, as `--concept` may be repeated elsewhere."""
    others, concepts, listing = [], [], False
    for flag in flags:
        name, equals, value = flag.partition("=")
        listing = name == "--data.concept" if flag.startswith("--") else listing
        if not listing:
            others.append(flag)
        elif name != "--data.concept" or equals:
            concepts.append(value if name == "--data.concept" else flag)
    return others + (["--data.concept", *concepts] if concepts else [])


def with_flags(config: Config | ECBMConfig, flags: Sequence[str], command: str) -> Config | ECBMConfig:
    """tyro gives every field a flag. It draws a box round a mistake, which is cut here to one line."""
    import tyro

    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            return tyro.cli(
                type(config), default=config, args=_joined(flags), prog=command, config=(tyro.conf.AvoidSubcommands,)
            )
    except SystemExit as stop:
        if not stop.code:
            raise
    lines = [line for line in re.sub(r"\x1b\[[\d;]*m", "", complaint.getvalue()).splitlines() if "╭" not in line]
    message = " ".join(re.sub("[│╰╯]", " ", " ".join(lines)).split()).split("──")[0].split("For full helptext")[0]
    raise InputError(f"{message.strip()} (see {command} --config NAME --help)")
