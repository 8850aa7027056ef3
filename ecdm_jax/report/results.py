"""The files of a job's results: the images that it made, and their figure, JSON and page in report/."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from ecdm_jax.data.pictures.images import safe_name
from ecdm_jax.ecbm.results import Prediction
from ecdm_jax.readers.results import CANNOT_JUDGE, Diagnosis, Interpretation
from ecdm_jax.report import records
from ecdm_jax.runtime.outputs import printable_name, save_image, save_json
from ecdm_jax.runtime.places import path_from, user_folder_between
from ecdm_jax.tasks.results import Generated, Imputation, Intervention

log = logging.getLogger(__name__)

REPORT = "report"
COMMANDS = {
    Generated: "generate",
    Interpretation: "interpret",
    Diagnosis: "debug",
    Intervention: "intervene",
    Imputation: "impute",
    Prediction: "predict",
}
MOST_SHOWN = 100  # images in debug's page

SavedPaths = Sequence[Path | None]


def files_of(results: Sequence[Any]) -> list[Path | None]:
    """None for an image that is only in memory, and for a result without one."""
    return [image if isinstance(image := vars(result).get("image"), Path) else None for result in results]


def document(results: Sequence[Any], paths: SavedPaths) -> dict[str, Any]:
    return {"results": [records.record(result, path) for result, path in zip(results, paths, strict=True)]}


def save(results: Sequence[Any], folder: Path, with_figure: bool = True, unopened: Sequence[Path] = ()) -> SavedPaths:
    """Returns each result's image file. Without `with_figure`, the figure and the JSON are left out."""
    first, report, names = results[0], folder / REPORT, (_file_name(x, place) for place, x in enumerate(results))
    paths = [
        save_image(result.image, folder / name) if name else given
        for result, name, given in zip(results, names, files_of(results), strict=True)
    ]
    command, without_run = COMMANDS.get(type(first), "concepts"), vars(first).get("method") in ("words", "labels")
    if with_figure:
        save_json(_naming_no_user(document(results, paths)), report / f"{command}.json")
    if isinstance(first, Diagnosis):
        log.info("The report is %s.", _save_debug_page(results, paths, unopened, report))
    elif without_run:
        from ecdm_jax.report import checks, pages

        content = checks.page_content(results)
        page = pages.save_page("interpret", report / "interpret.html", total=len(results), **content)
        log.info("Each concept's highest, middle and lowest images are in %s.", page)
    if vars(first).get("heat_maps"):
        from ecdm_jax.report import figures

        log.info("The heat maps are in %s.", save_image(figures.heat_maps(results), report / "heat-maps.png"))
    if with_figure and not without_run and (figure := _figure(results)):
        log.info("The figure is in %s.", save_image(figure, report / f"{command}.png"))
    return paths


def _naming_no_user(saved: dict[str, Any]) -> dict[str, Any]:
    """A path through a user's folder is written from the working folder, since the report may be sent on."""
    for result in saved["results"]:
        for field, path in ((name, Path(result[name])) for name in ("image", "source") if result.get(name)):
            if user_folder_between(Path(path.anchor), path if path.anchor else path.resolve()):
                result[field] = path_from(Path.cwd(), path)
    return saved


def _file_name(result: Any, place: int) -> str | None:
    """For an image that the job made. A changed one is named after its source."""
    if isinstance(result, Intervention | Imputation):
        stem = f"{place:05d}" if isinstance(result.source, Image.Image) else Path(result.source).stem[:100]
        if isinstance(result, Intervention) and result.sweep:
            return f"{stem}-{safe_name(result.sweep)}-{result.changes[result.sweep]:.2f}.png"
        return f"{stem}-{'edited' if isinstance(result, Intervention) else 'imputed'}.png"
    was_drawn = vars(result).get("index") is not None and isinstance(result.image, Image.Image)
    return records.drawn_name(result) if was_drawn else None


def _figure(results: Sequence[Any]) -> Image.Image | None:
    from ecdm_jax.report import figures  # matplotlib takes a second to import

    match results[0]:
        case Generated():
            return figures.generated(results)
        case Interpretation():
            return figures.readings(results)
        case Intervention(sweep=sweep):
            return figures.edits(results, sweep)
        case Imputation(mask=mask) if mask is not None:
            return figures.imputed(results, mask)
    return None


def _save_debug_page(results: Sequence[Diagnosis], paths: SavedPaths, unopened: Sequence[Path], folder: Path) -> Path:
    from ecdm_jax.report.pages import save_page

    names = _distinct_names([*filter(None, paths), *unopened])
    named = [
        (result, names[path] if path else f"image {place + 1}")
        for place, (result, path) in enumerate(zip(results, paths, strict=True))
    ]
    worst = sorted(named, key=lambda pair: -sum(each.gap for each in pair[0].disagreements))[:MOST_SHOWN]
    content = {
        "everything": named,
        "shown": worst,
        "unopened": [names[x] for x in unopened],
        "cannot_judge": CANNOT_JUDGE,
    }
    return save_page("debug", folder / "debug.html", **content)


def _distinct_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file's path from the folder that holds them all."""
    whole = {path: path.resolve() for path in paths}
    common = os.path.commonpath([path.parent for path in whole.values()] or [Path()])
    return {path: printable_name(path_from(Path(common), each)) for path, each in whole.items()}
