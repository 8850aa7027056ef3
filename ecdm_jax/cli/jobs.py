"""The commands that give a result for each image or class."""

import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ecdm_jax.cli import tables
from ecdm_jax.cli.loading import open_model, out_folder, readable
from ecdm_jax.data.images import read_mask, safe_name
from ecdm_jax.errors import InputError
from ecdm_jax.report import audits, records
from ecdm_jax.runtime.outputs import save_csv, save_image, save_json
from ecdm_jax.tasks.results import SWEEP

log = logging.getLogger(__name__)

REPORTED = 100  # images in the report of debug


def _finish(
    arguments: Namespace,
    results: Sequence[Any],
    paths: Sequence[Path | None],
    show: Callable[..., None],
    figure: Callable[[Any], Image.Image] | None,
) -> None:
    """Print the results. With a `figure`, which is given the module that draws them, also keep both in report/."""
    document = {"results": [records.record(result, path) for result, path in zip(results, paths, strict=True)]}
    if figure:
        from ecdm_jax.report import figures  # matplotlib takes a second to import

        save_json(document, out_folder(arguments) / "report" / f"{arguments.command}.json")
        path = save_image(figure(figures), out_folder(arguments) / "report" / f"{arguments.command}.png")
        log.info("The figure is in %s.", path)
    if arguments.json:
        tables.print_json(document)
    else:
        show(results, paths)


def _save_drawn(arguments: Namespace, results: Sequence[Any]) -> list[Path]:
    return [save_image(result.image, out_folder(arguments) / records.drawn_name(result)) for result in results]


def _save_changed(arguments: Namespace, results: Sequence[Any], suffixes: list[str]) -> list[Path]:
    names = (f"{Path(result.source).stem[:100]}-{suffixes[i % len(suffixes)]}.png" for i, result in enumerate(results))
    return [save_image(result.image, out_folder(arguments) / name) for result, name in zip(results, names, strict=True)]


def concepts(arguments: Namespace) -> int:
    model, options = open_model(arguments, kind=None)
    result = model.concepts(**options)
    if not arguments.pairs:
        _finish(arguments, [result], [None], lambda *_: tables.print_marginals(result), None)
        return 0
    if arguments.settings:
        raise InputError("--pairs sets each concept in turn: leave out --set.")
    from ecdm_jax.report import figures

    names, folder = model.concept_names, out_folder(arguments) / "report"
    pairs = {name: model.concepts(**options | {"settings": {name: 1}}).concepts for name in names}
    matrix = np.array([list(row.values()) for row in pairs.values()])
    save_csv(
        [["given", *names], *([name, *row] for name, row in zip(names, matrix, strict=True))], folder / "pairs.csv"
    )
    log.info("The map is in %s.", save_image(figures.pairs(names, matrix, result.class_name), folder / "pairs.png"))
    if arguments.json:
        tables.print_json({"results": [records.record(result) | {"pairs": pairs}]})
    else:
        tables.print_marginals(result)
    return 0


def predict(arguments: Namespace) -> int:
    images, status = readable(arguments.images)
    model, options = open_model(arguments, kind="ecbm")
    _finish(arguments, model.predict(images, **options), images, tables.print_predictions, None)
    return status


def generate(arguments: Namespace) -> int:
    model, options = open_model(arguments)
    results = model.generate(**options)
    _finish(
        arguments, results, _save_drawn(arguments, results), tables.print_made, lambda draw: draw.generated(results)
    )
    return 0


def interpret(arguments: Namespace) -> int:
    images, status = readable(arguments.images)
    model, options = open_model(arguments)
    results = getattr(model, arguments.command)(images or None, **options)
    paths, folder = images or _save_drawn(arguments, results), out_folder(arguments) / "report"
    if arguments.heat_maps:
        from ecdm_jax.report import figures

        log.info("The heat maps are in %s.", save_image(figures.heat_maps(results), folder / "heat-maps.png"))
    if arguments.command == "debug":
        from ecdm_jax.report.pages import save_page

        worst = sorted(range(len(results)), key=lambda i: -sum(pair.gap for pair in results[i].disagreements))[
            :REPORTED
        ]
        content = {"results": [results[i] for i in worst], "paths": [paths[i] for i in worst], "total": len(results)}
        log.info("The report is %s.", save_page("debug", folder / "debug.html", **content))
    figure = None if images and not arguments.out else lambda draw: draw.readings(results)
    _finish(arguments, results, paths, tables.print_readings, figure)
    return status


debug = interpret


def intervene(arguments: Namespace) -> int:
    if bool(arguments.images) == bool(arguments.audit):
        raise InputError("Give either the images to change, or --from AUDIT_DIR.")
    if arguments.audit and (arguments.class_name or arguments.prompt or arguments.settings or arguments.sweep):
        raise InputError(
            "--from corrects each image for its own faults: leave out --class, --prompt, --set and --sweep."
        )
    images, status = readable(arguments.images)
    model, options = open_model(arguments)
    if arguments.audit:
        worst = audits.worst_images(arguments.audit, arguments.worst)
        results = [model.intervene(**options | faults)[0] for faults in worst]
    else:
        results = model.intervene(images, **options)

    suffixes = [f"{safe_name(arguments.sweep)}-{value:.2f}" for value in SWEEP] if arguments.sweep else ["edited"]
    paths = _save_changed(arguments, results, suffixes)
    _finish(arguments, results, paths, tables.print_edits, lambda draw: draw.edits(results, arguments.sweep))
    return status


def impute(arguments: Namespace) -> int:
    mask = read_mask(arguments.mask)
    images, status = readable(arguments.images)
    model, options = open_model(arguments)
    results = model.impute(images, **options)
    paths = _save_changed(arguments, results, ["imputed"])
    _finish(arguments, results, paths, tables.print_made, lambda draw: draw.imputed(results, mask))
    return status
