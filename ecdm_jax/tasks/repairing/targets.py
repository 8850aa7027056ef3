"""What a repair is to mend: the findings of an audit, or wishes that are stated directly."""

import dataclasses
import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ecdm_jax.audit.expectations import Expectation
from ecdm_jax.audit.results import Audit, Rate
from ecdm_jax.audit.store import Store
from ecdm_jax.concepts import Settings, fold
from ecdm_jax.config import Model
from ecdm_jax.config.data import concept_prompt
from ecdm_jax.data.layout import KnownClasses
from ecdm_jax.errors import InputError, first_line
from ecdm_jax.tasks.common.inspection import Inspection
from ecdm_jax.tasks.common.instruction import Instruction
from ecdm_jax.tasks.concepts import concepts


@dataclasses.dataclass(frozen=True)
class Goal:
    """A rate to bring into a range. `side` is 1 if it must rise, -1 if it must fall, and 0 if that is not known."""

    concept: str
    expectation: Expectation
    side: int = 0


@dataclasses.dataclass(frozen=True)
class Target:
    """A prompt to mend. It learns the run's p(c | y) with `shares` imposed or, for a wish, only the `shares`."""

    name: str
    prompt: str
    instruction: Instruction
    goals: list[Goal]
    shares: dict[str, float]
    is_wish: bool


@dataclasses.dataclass(frozen=True)
class Audited:
    """What a repair needs to know of an audit. `origin` is empty if it drew no pictures from a model of ours."""

    source: str
    rates: list[Rate]
    settings: dict[str, Any]
    origin: dict[str, list[str]]
    adherence: bool

    @classmethod
    def of(cls, audit: Audit | str | Path) -> "Audited":
        if isinstance(audit, Audit):
            plan = audit._readings.plan
            return cls(plan.source, audit.rates, audit.settings, plan.origin, audit.adherence)
        try:
            stored = json.loads(Path(audit, "audit.json").read_bytes())
            names = {field.name for field in dataclasses.fields(Rate)}
            rates = [Rate(class_name=x["class"], **{k: x[k] for k in x.keys() & names}) for x in stored["rates"]]
            if "settings" not in stored:  # the first release's, where a comparison recorded no expectations
                rates = [dataclasses.replace(x, before=x.expected, estimate=x.observed) for x in rates]
            settings = stored.get("settings", {name: stored[name] for name in ("steps", "guidance")})
            source, adherence = stored["model"], bool(stored["adherence"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{audit} holds no readable audit.json ({first_line(error)}).") from error
        origin = Store(Path(audit)).load()[0].plan.origin if Store(Path(audit)).holds_audit else {}
        return cls(source, rates, settings, origin, adherence)

    @property
    def model(self) -> Model | None:
        if "loras" not in self.origin:
            return None
        single: dict[str, Any] = {key: values[0] for key, values in self.origin.items() if values}
        added, skip = (tuple(self.origin["loras"]), tuple(self.origin["embeddings"])), single.get("clip_skip")
        return Model(
            single.get("model"), *added, single.get("config"), single.get("prediction_type"), skip and int(skip)
        )

    @functools.cached_property
    def findings(self) -> list[Rate]:
        return [rate for rate in self.rates if rate.verdict == "finding" and rate.change != "improved"]


def targets_of_audit(inspection: Inspection, audited: Audited, classes: Sequence[str]) -> list[Target]:
    """A target for each class with a finding. Its stated rates hold too, whether or not they were findings."""
    trained, targets = inspection.trained, []
    chosen = {fold(trained.vocabulary.classes[trained.vocabulary.class_index(name)]) for name in classes}
    for class_name, asked in dict.fromkeys(
        (x.class_name, x.concept if audited.adherence else None) for x in audited.findings
    ):
        instruction = _instruction(inspection, audited, None if asked else class_name)
        if chosen and fold(instruction.class_name(trained) or "") not in chosen:
            continue
        learned, goals, shares = concepts(trained, instruction, ()).concepts, [], {}
        for rate in (x for x in audited.rates if x.class_name == class_name and asked in (None, x.concept)):
            is_finding, stated = rate in audited.findings, rate.expected_from not in (None, "run") or bool(asked)
            if not (is_finding or stated):
                continue
            name = trained.vocabulary.concepts[trained.vocabulary.concept_index(rate.concept)]
            low, high = (1.0, 1.0) if asked else (rate.expected_low, rate.expected_high)
            if low is None or high is None:
                low = high = learned[name]
            expectation = Expectation(low, high, "table" if stated else "run")
            if stated and expectation.distance(learned[name]):
                shares[name] = (low + high) / 2
            if is_finding:
                goals.append(Goal(name, expectation, 1 if (rate.estimate or 0) < low else -1))
        prompt = inspection.prompt(instruction)
        prompt = concept_prompt(prompt, goals[0].concept) if asked else prompt
        name = prompt if asked or instruction.prompt else instruction.class_name(trained) or prompt
        targets.append(Target(name, prompt, instruction, goals, shares, is_wish=False))
    return list({target.name: target for target in targets}.values())


def targets_of_wishes(
    inspection: Inspection, classes: Sequence[str], prompt: str | None, settings: Settings
) -> list[Target]:
    """The same wishes for each of the classes, or for one prompt. With neither, for the prompt without a class."""
    trained, targets = inspection.trained, []
    values, known = trained.vocabulary.settings(settings)
    shares = {name: round(float(values[k]), 6) for k, name in enumerate(trained.vocabulary.concepts) if known[k]}
    if not shares:
        raise InputError('Say what to repair: give an audit with --from, or a wish such as --set "smiling=0.5".')
    names: list[str | None] = [*classes] or [None]
    goals = [Goal(name, Expectation(share, share, "table")) for name, share in shares.items()]
    for instruction in dict.fromkeys(Instruction.of(trained, name, prompt) for name in names):
        text = inspection.prompt(instruction)
        name = text if instruction.prompt else instruction.class_name(trained) or text
        targets.append(Target(name, text, instruction, goals, shares, is_wish=True))
    return targets


def _instruction(inspection: Inspection, audited: Audited, class_name: str | None) -> Instruction:
    """An audit with no run may have grouped its pictures by their prompts."""
    trained = inspection.trained
    if class_name and (known := KnownClasses(trained.vocabulary).named(class_name)):
        return Instruction.of(trained, known)
    if class_name in audited.settings.get("prompts", {}) or audited.settings.get("group_by") == "prompt":
        return Instruction.of(trained, prompt=class_name)
    return Instruction.of(trained, class_name)
