"""`train` and `check`: the commands that take a config."""

import dataclasses
import logging
from argparse import Namespace
from pathlib import Path

from ecdm_jax.cli import tables
from ecdm_jax.cli.configs import load_config, with_flags
from ecdm_jax.cli.loading import join_hosts
from ecdm_jax.config import Config, ECBMConfig, Folder
from ecdm_jax.errors import InputError

log = logging.getLogger(__name__)


def _config(arguments: Namespace, flags: list[str]) -> Config | ECBMConfig:
    if {"-h", "--help"} & set(flags):
        print(arguments.usage())
    elif arguments.config is None:
        raise InputError("Name a config: --config configs/demo.py, or --config demo.")
    config = load_config(arguments.config or "folder")
    return with_flags(config.with_paper_preset() if arguments.preset else config, flags, f"ecdm {arguments.command}")


def train(arguments: Namespace, flags: list[str]) -> int:
    config = _config(arguments, flags)
    join_hosts(arguments)
    from ecdm_jax.readers.calibration import FittedReader
    from ecdm_jax.readers.scoring import ConfusionCounts
    from ecdm_jax.runtime import hosts
    from ecdm_jax.runtime.runs import RUNS
    from ecdm_jax.training.train import train as train_run

    name = Path(arguments.config).stem + ("-paper" if arguments.preset else "")
    run = train_run(config, arguments.out or RUNS / name)
    if isinstance(config, Config):
        fitted = FittedReader.from_arrays(run.load_calibration())
        scores = ConfusionCounts.per_concept(fitted.test_readings, fitted.test_labels)
        if hosts.is_first():
            tables.print_scores(dict(zip(run.vocabulary.concepts, scores, strict=True)), bool(run.model_labelled))
    tables.say(f"The run is in {run.folder}. `ecdm evaluate` scores it.")
    return 0


def check(arguments: Namespace, flags: list[str]) -> int:
    """Exits 2 if training would stop on this data."""
    config = _config(arguments, flags)
    from ecdm_jax.data.diagnosis import DataReport, unreadable
    from ecdm_jax.data.sources import load_dataset

    dataset, trial = load_dataset(config.data), None
    if isinstance(config.data, Folder) and config.data.concept and not unreadable(dataset):
        from ecdm_jax.training.labelling import labelled_dataset

        dataset = labelled_dataset(config.data)
    report = DataReport.of(dataset)
    if arguments.device and not report.unreadable:
        from ecdm_jax.training.trial import try_training

        trial = try_training(config, dataset)
    if arguments.json:
        tables.print_json(dataclasses.asdict(report) | ({"device": dataclasses.asdict(trial)} if trial else {}))
    else:
        tables.print_data_report(report)
        if trial:
            tables.print_trial(trial)
    for warning in report.warnings:
        log.warning(warning)
    if report.unreadable:
        raise InputError(f"{len(report.unreadable)} image(s) must be mended or removed. {report.unreadable[0]}")
    return 0
