"""`ecdm train`: start or continue a run."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

import ecdm_jax
from ecdm_jax.cli import tables
from ecdm_jax.cli.configs import add_config_arguments, config_from
from ecdm_jax.cli.flags import HOSTS, add_flags
from ecdm_jax.cli.loading import join_hosts
from ecdm_jax.config import Config
from ecdm_jax.readers.scoring import ConfusionCounts
from ecdm_jax.runtime.runs import RUNS


def add_arguments(parser: ArgumentParser) -> None:
    add_config_arguments(parser)
    parser.add_argument("--out", type=Path, metavar="RUN", help="the run folder (default: runs/CONFIG)")
    parser.add_argument(
        "--init-from", type=Path, metavar="RUN", help="start from what this run has learned for the same concepts"
    )
    add_flags(parser, HOSTS)


def run(arguments: Namespace) -> int:
    config = config_from(arguments)
    join_hosts(arguments)
    from ecdm_jax.readers.calibration import FittedReader
    from ecdm_jax.runtime import hosts

    name = Path(arguments.config).stem + ("-paper" if arguments.preset else "")
    stored = ecdm_jax.train(config, arguments.out or RUNS / name, init_from=arguments.init_from)
    if isinstance(config, Config):
        fitted = FittedReader.from_arrays(stored.load_calibration())
        scores = ConfusionCounts.per_concept(fitted.test_readings, fitted.test_labels)
        if hosts.is_first():
            print_scores(dict(zip(stored.vocabulary.concepts, scores, strict=True)), bool(stored.model_labelled))
    print(f"The run is in {stored.folder}. `ecdm evaluate` scores it.")
    return 0


def print_scores(scores: Mapping[str, ConfusionCounts], model_labelled: bool) -> None:
    rows = [(name, s.accuracy, s.majority, s.auroc) for name, s in scores.items()]
    title = f"The calibrated reader on {max(score.images for score in scores.values())} test images"
    title += ", model-labelled: this is its agreement with the words, not its accuracy" * model_labelled
    tables.print_table(title, ("concept", "accuracy", "always the commoner value", "AUROC"), rows)
