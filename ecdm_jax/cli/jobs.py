"""The commands that use a trained run."""

import logging
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from ecdm_jax.cli import tables
from ecdm_jax.errors import InputError
from ecdm_jax.images import list_images, read_image, read_mask, safe_name
from ecdm_jax.model import ECDM
from ecdm_jax.report import audits, records
from ecdm_jax.report.files import check_folder, save_image, save_json
from ecdm_jax.runs import newest_run
from ecdm_jax.tasks.intervene import SWEEP

log = logging.getLogger(__name__)

NOT_FOR_THE_JOB = {
    "command",
    "images",
    "run",
    "backbone",
    "network",
    "preset",
    "batch_size",
    "json",
    "out",
    "audit",
    "worst",
}


def _open(arguments: Namespace) -> tuple[ECDM, dict[str, Any]]:
    """The run, and the flags that its method takes under the same names."""
    if "out" in arguments:
        check_folder(_out(arguments))
    run = arguments.run or newest_run()
    if arguments.run is None:
        log.info("Using the newest run, %s.", run)
    loading = {name: getattr(arguments, name) for name in ("backbone", "preset", "batch_size")}
    options = {name: x for name, x in vars(arguments).items() if name not in NOT_FOR_THE_JOB and x is not None}
    return ECDM.load(run, networks=arguments.network, **loading), options


def _out(arguments: Namespace) -> Path:
    return arguments.out or Path("outputs") / arguments.command


def _readable(sources: Sequence[Path]) -> tuple[list[Any], int]:
    """The images that can be read, and the exit status. Each of the others is named, and the job goes on."""
    good, errors = [], []
    for path in list_images(sources):
        try:
            read_image(path)
            good.append(path)
        except InputError as error:
            errors.append(error)
    for fault in errors if good else errors[:-1]:
        log.warning("%s Skipped.", fault)
    if errors and not good:
        raise errors[-1]
    return good, 2 if errors else 0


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

        save_json(document, _out(arguments) / "report" / f"{arguments.command}.json")
        path = save_image(figure(figures), _out(arguments) / "report" / f"{arguments.command}.png")
        log.info("The figure is in %s.", path)
    if arguments.json:
        tables.print_json(document)
    else:
        show(results, paths)


def _save_drawn(arguments: Namespace, results: Sequence[Any]) -> list[Path]:
    return [save_image(result.image, _out(arguments) / records.drawn_name(result)) for result in results]


def _save_changed(arguments: Namespace, results: Sequence[Any], suffixes: list[str]) -> list[Path]:
    names = (f"{Path(result.source).stem[:100]}-{suffixes[i % len(suffixes)]}.png" for i, result in enumerate(results))
    return [save_image(result.image, _out(arguments) / name) for result, name in zip(results, names, strict=True)]


def concepts(arguments: Namespace) -> int:
    model, options = _open(arguments)
    _finish(arguments, [model.concepts(**options)], [None], lambda results, _: tables.print_marginals(results[0]), None)
    return 0


def generate(arguments: Namespace) -> int:
    model, options = _open(arguments)
    results = model.generate(**options)
    _finish(
        arguments, results, _save_drawn(arguments, results), tables.print_made, lambda draw: draw.generated(results)
    )
    return 0


def interpret(arguments: Namespace) -> int:
    images, status = _readable(arguments.images)
    model, options = _open(arguments)
    results = getattr(model, arguments.command)(images or None, **options)
    figure = None if images and not arguments.out else lambda draw: draw.readings(results)
    _finish(arguments, results, images or _save_drawn(arguments, results), tables.print_readings, figure)
    return status


debug = interpret


def intervene(arguments: Namespace) -> int:
    if bool(arguments.images) == bool(arguments.audit):
        raise InputError("Give either the images to change, or --from AUDIT_DIR.")
    if arguments.audit and (arguments.class_name or arguments.prompt or arguments.settings or arguments.sweep):
        raise InputError(
            "--from corrects each image for its own faults: leave out --class, --prompt, --set and --sweep."
        )
    images, status = _readable(arguments.images)
    model, options = _open(arguments)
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
    images, status = _readable(arguments.images)
    model, options = _open(arguments)
    results = model.impute(images, **options)
    paths = _save_changed(arguments, results, ["imputed"])
    _finish(arguments, results, paths, tables.print_made, lambda draw: draw.imputed(results, mask))
    return status


def audit(arguments: Namespace) -> int:
    audits.require_unused(_out(arguments))
    model, options = _open(arguments)
    result = model.audit(**options)
    document = audits.write_audit(result, _out(arguments))
    log.info("The images, audit.csv and audit.png are in %s.", _out(arguments))
    if arguments.json:
        tables.print_json(document)
    else:
        tables.print_audit(result)
    return 0
