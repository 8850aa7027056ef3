"""The files that our own commands write. Each is known by its name and its place, so no folder is passed over whole."""

import re
from collections.abc import Sequence
from pathlib import Path

NUMBER = r"(-\d+)?"  # a file is never replaced: the next is name-2
IN_REPORT = re.compile(
    rf"(generate|interpret|debug|intervene|impute|predict|concepts|pairs|heat-maps|label-next){NUMBER}"
    r"\.(png|json|html|csv)"
)
AUDIT_MARKS = ("readings/.lock", "readings/current.json", "readings/*/plan.json")
AUDIT_RESULTS = re.compile(
    rf"(earlier/\d+/)?(audit\.(json|html|md|csv|png)|verify\.(csv|html)|label-next{NUMBER}\.csv)"
    r"|readings/(\.lock|([^/]+/)*[^/]+\.json|previews/\w+\.webp)"
    r"|corrected/[^/]+-[01](-failed)?\.png"
)
KEPT_PICTURE = re.compile(r"(images|against)/\d{5,}-[0-9a-f]{6}-[\w-]+-[\w-]+\.png")
KEPT_BY_FIRST_RELEASE = re.compile(r"(images|against)/\d{5}-[\w-]+-[\w-]+\.png")


def own_files(root: Path, files: Sequence[Path]) -> dict[Path, Path]:
    """Those of `files` that we wrote, each with the `out` of the command that wrote it."""
    found = {x: x.parent.parent for x in files if x.parent.name == "report" and IN_REPORT.fullmatch(x.name)}
    holding = {x.parent.relative_to(root) for x in files}
    for folder in sorted({root / above for each in holding for above in (each, *each.parents)}):
        if kept := _kept_pictures_of_audit(folder):
            names = {x: x.relative_to(folder).as_posix() for x in files if x.is_relative_to(folder)}
            found |= {x: folder for x, name in names.items() if AUDIT_RESULTS.fullmatch(name) or kept.fullmatch(name)}
    return found


def is_kept_picture(path: Path) -> bool:
    """For one of our own files: whether it is a sample that an audit drew or copied, and not a figure."""
    return path.parent.name in ("images", "against")


def _kept_pictures_of_audit(folder: Path) -> re.Pattern[str] | None:
    """How the audit in this folder names its images. None if there is no audit."""
    if any(any(folder.glob(mark)) for mark in AUDIT_MARKS):
        return KEPT_PICTURE
    if any(b'"findings"' in path.read_bytes() for path in folder.glob("audit.json") if path.is_file()):
        return KEPT_BY_FIRST_RELEASE
    return None
