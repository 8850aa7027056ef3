"""`ecdm interpret`: which concepts each image shows, read from words or by a run."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import ecdm_jax
from ecdm_jax.cli import tables
from ecdm_jax.cli.loading import ImagePaths, RunArguments, has_words, needs_run, readable, reader_options
from ecdm_jax.cli.output import Output
from ecdm_jax.config import Model
from ecdm_jax.config.jobs import InterpretOptions
from ecdm_jax.config.loading import WordOptions
from ecdm_jax.config.options import changed
from ecdm_jax.errors import InputError
from ecdm_jax.readers.results import CANNOT_JUDGE, Diagnosis, Interpretation
from ecdm_jax.report import results as reports
from ecdm_jax.report.tables import SIDE_BY_SIDE


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    images: ImagePaths = ()
    words: WordOptions
    output: Output
    job: InterpretOptions
    model: Model
    run: RunArguments


def run(arguments: Arguments) -> int:
    if has_words(arguments.words):
        return run_from_words(arguments)
    with_figure = bool(arguments.output.out or not arguments.images)
    out = arguments.output.folder("interpret", is_written=with_figure or arguments.job.heat_maps)
    images, status = readable(arguments.images)
    results = arguments.run.ecdm(arguments.job).interpret(images or None, model=arguments.model, **vars(arguments.job))
    arguments.output.show(results, reports.save(results, out, with_figure), print_readings)
    return status


def run_from_words(arguments: Arguments) -> int:
    from ecdm_jax.report import checks

    if not arguments.images:
        raise InputError("Words read images that exist: give the images or their folder.")
    out = arguments.output.folder("interpret")
    if unused := [*changed(arguments.job), *changed(arguments.model)]:
        raise needs_run(min(unused), f"`{next(iter(changed(arguments.words)))}` reads")
    reader = ecdm_jax.Reader(**reader_options(arguments.words, arguments.run))
    images, status = readable(arguments.images)
    results = reader.read(images) if status else reader.read(arguments.images)
    arguments.output.show(results, reports.save(results, out), print_probabilities)
    if not arguments.words.is_external:
        checks.advise(results, reader.labelled_images, out / reports.REPORT)
    return status


def print_probabilities(results: Sequence[Interpretation], _: Sequence[Any]) -> None:
    """A row for each image."""
    from ecdm_jax.report import checks

    names = list(results[0].concepts)
    side_by_side = len(names) <= 2 * SIDE_BY_SIDE

    def cells(result: Interpretation) -> list[Any]:
        if result.abstained:
            return [f"not read: {result.abstained}"]
        return list(result.concepts.values()) if side_by_side else [tables.likely(result.concepts)]

    kind = "calibrated" if any(result.calibrated for result in results) else "not calibrated"
    header = ("image", *(names if side_by_side else ["concepts"]))
    tables.print_table(f"The probability of each concept ({kind})", header, [(x.image, *cells(x)) for x in results])
    tables.show(checks.accuracy_table(results[0]))


def print_readings(results: Sequence[Interpretation], paths: Sequence[Any]) -> None:
    first = results[0]
    kind = "calibrated probabilities" if any(result.calibrated for result in results) else "not calibrated"
    measured = (
        "agreement with model-labelled images" if "model-labelled" in first.basis.values() else "held-out accuracy"
    )
    print(f"{first.question} (method {first.method}, {kind}; variant {first.variant})")
    for result, path in zip(results, paths, strict=True):
        if result.abstained:
            print(f"\n{path}: not read, because the image is {result.abstained}.")
            continue
        expected = result.expected if isinstance(result, Diagnosis) else {}
        header = ["concept", "in the image, p(c | x)", ""]
        if expected:
            header.append("in the class, p(c | y)")
        rows = []
        for name, p in result.concepts.items():
            in_class = [expected[name]] if expected else []
            title = f"{name} *" if name in result.caveats else name
            rows.append((title, p, tables.bar(p), *in_class, result.accuracy[name]))
        title = f"{path} ({result.class_name})" if result.class_name else str(path)
        tables.print_table(title, [*header, measured], rows)
        if isinstance(result, Diagnosis):
            _print_disagreements(result)
    if first.caveats:
        print("\n* In training, this concept never varied or always went with another, so it cannot be read alone.")


def _print_disagreements(result: Diagnosis) -> None:
    label, among = ("Wrong", "the class") if result.judged else ("Rare", "all classes")
    for pair in result.disagreements:
        state = "present" if pair.observed > 0.5 else "absent"
        print(f"{label}: {pair.concept} is {state}, as in only {pair.chance:.1%} of {among}.")
    if not result.judged:
        print(f"{CANNOT_JUDGE} Name it with --class.")
    elif not result.disagreements:
        print("Nothing here is unlikely for the class.")
