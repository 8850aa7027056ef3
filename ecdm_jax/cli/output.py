"""What the commands do with their results: save them in --out, and print them as tables or as JSON."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from ecdm_jax.cli import tables
from ecdm_jax.config.options import Flag
from ecdm_jax.report import results as reports
from ecdm_jax.runtime.outputs import OUTPUTS, check_folder

UNDECIDED = 3  # 2 is for bad input


def exit_status(status: str) -> int:
    """For an audit's status. One that had nothing to test has not passed."""
    return {"passed": 0, "failed": 1}.get(status, UNDECIDED)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Printing:
    """Results."""

    json: bool = False
    """Print JSON on stdout, in place of tables."""

    def show(self, results: Sequence[Any], paths: Sequence[Path | None], print_tables: Callable[..., None]) -> None:
        if self.json:
            tables.print_json(reports.document(results, paths))
        else:
            print_tables(results, paths)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Output(Printing):
    """Results."""

    out: Annotated[Path | None, Flag("DIR")] = None
    """The folder for the results. By default, outputs/COMMAND."""

    def folder(self, command: str, is_written: bool = True) -> Path:
        """Called before the work, so that a folder which cannot be written costs none."""
        folder = self.out or OUTPUTS / command
        if is_written:
            check_folder(folder)
        return folder
