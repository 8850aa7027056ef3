"""Where the commands put their results: pictures in --out, and figures and JSON in its report/ folder."""

import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from ecdm_jax.cli import tables
from ecdm_jax.cli.loading import out_folder
from ecdm_jax.report import records
from ecdm_jax.runtime.outputs import save_image, save_json

log = logging.getLogger(__name__)


def report_folder(arguments: Namespace) -> Path:
    return out_folder(arguments) / "report"


def finish(
    arguments: Namespace,
    results: Sequence[Any],
    paths: Sequence[Path | None],
    print_tables: Callable[..., None],
    figure: Image.Image | None = None,
) -> None:
    """Print the results as tables or as JSON. With a `figure`, also save it and the JSON."""
    document = {"results": [records.record(result, path) for result, path in zip(results, paths, strict=True)]}
    if figure:
        save_json(document, report_folder(arguments) / f"{arguments.command}.json")
        log.info("The figure is in %s.", save_image(figure, report_folder(arguments) / f"{arguments.command}.png"))
    if arguments.json:
        tables.print_json(document)
    else:
        print_tables(results, paths)


def save_drawn(arguments: Namespace, results: Sequence[Any]) -> list[Path]:
    return [save_image(result.image, out_folder(arguments) / records.drawn_name(result)) for result in results]


def save_changed(arguments: Namespace, results: Sequence[Any], suffixes: list[str]) -> list[Path]:
    """Each file is named after its source, with the suffixes in turn."""
    names = (f"{Path(result.source).stem[:100]}-{suffixes[i % len(suffixes)]}.png" for i, result in enumerate(results))
    return [save_image(result.image, out_folder(arguments) / name) for result, name in zip(results, names, strict=True)]
