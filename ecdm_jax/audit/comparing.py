"""The run of a comparison: an audit of each candidate, until it is out or has all its images."""

import contextlib
import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ecdm_jax.audit.audit import Audit
from ecdm_jax.audit.auditor import Auditable, Auditor, with_prompts_read
from ecdm_jax.audit.checks import CheckTable, merged
from ecdm_jax.audit.collecting import Collector
from ecdm_jax.audit.comparison import Candidate, Comparison
from ecdm_jax.audit.conclusion import conclude, verified_sides
from ecdm_jax.audit.criteria import Check, Criteria, Request
from ecdm_jax.audit.functions import Function
from ecdm_jax.audit.hypotheses import ROUND
from ecdm_jax.audit.ranking import Look, Ranking, cells_of, goals_of, looks_up_to
from ecdm_jax.audit.readings import Sides
from ecdm_jax.audit.results import UNMEASURED
from ecdm_jax.audit.rounds import MAX_COUNT
from ecdm_jax.audit.run import criteria_of, read_waiting
from ecdm_jax.audit.sameness import losses_of_variety, varieties
from ecdm_jax.audit.sources import Sources
from ecdm_jax.audit.store import Store
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.config.auditing import AuditOptions, CompareOptions
from ecdm_jax.config.options import names_of
from ecdm_jax.data.pictures.images import safe_name
from ecdm_jax.errors import InputError
from ecdm_jax.readers.external import prepare
from ecdm_jax.runtime.outputs import check_folder
from ecdm_jax.runtime.progress import progress
from ecdm_jax.runtime.storage import digest

log = logging.getLogger(__name__)

AUDITS = "candidates"  # the sub-folder


@dataclasses.dataclass(frozen=True)
class Entrant:
    name: str
    sources: Sources
    store: Store


def compare(auditor: Auditor, candidates: Mapping[str, Auditable], options: CompareOptions, out: Path) -> Comparison:
    """The same call resumes. With one more candidate, only that one draws."""
    check_folder(out)
    audit_options, round_size = _audit_options(auditor, candidates, options)
    entrants = [_entrant(auditor, name, each, audit_options, round_size, out) for name, each in candidates.items()]
    _require_comparable(entrants)
    request, plan = Request.of(options), entrants[0].sources.audited.plan
    tables = _tables_of_checks(request, entrants)
    criteria = [criteria_of(x.sources, request, x.store, table) for x, table in zip(entrants, tables, strict=True)]
    criteria = _sharing_checks_of_reference(criteria, plan.vocabulary)
    if not (request.reference or criteria[0].expected.statements or any(group.expected for group in plan.groups)):
        raise InputError("Say what to rank by: the rates in `expect`, or `adherence` to the prompts.")
    looks = looks_up_to(round_size, max(map(len, plan.series.values()))) if plan.in_rounds else [Look(None, 1.0)]
    with contextlib.ExitStack() as locks:
        for each in entrants:
            locks.enter_context(each.store.exclusive(each.sources.audited.plan))
            each.sources.audited.require_unchanged()
        audits = []
        for entrant, own, sides in zip(entrants, criteria, _collect(entrants, criteria, looks), strict=True):
            entrant.store.save(stored := conclude(sides, own))
            audits.append(Audit.of(stored))
    return _ranked(entrants, audits, looks)


def _audit_options(
    auditor: Auditor, candidates: Mapping[str, Auditable], options: CompareOptions
) -> tuple[AuditOptions, int]:
    """Also the images of each prompt in a round. By adherence the prompts are pooled, so each needs fewer."""
    given = {name: getattr(options, name) for name in names_of(AuditOptions) & names_of(CompareOptions)}
    audit_options = with_prompts_read(AuditOptions(**given))
    if not (options.adherence and audit_options.prompts):
        return audit_options, ROUND
    round_size = math.ceil(ROUND / len(audit_options.prompts))
    only_scores = auditor.reader.records()[0].basis == "score"  # which can put no candidate out
    if options.count is None and options.max_count is None and not only_scores:
        audit_options = dataclasses.replace(audit_options, max_count=MAX_COUNT // ROUND * round_size)
    return audit_options, round_size


def _entrant(
    auditor: Auditor, name: str, pictures: Auditable, options: AuditOptions, round_size: int, out: Path
) -> Entrant:
    """Its folder is named after all that decides its readings, so that it is found again beside other candidates."""
    folder = out / AUDITS / f"{safe_name(name)}-{digest(name)[:6]}"
    sources = auditor.sources(pictures, None, options, folder)
    if not isinstance(pictures, Function):
        plan = sources.audited.plan
        folder = out / AUDITS / f"{safe_name(plan.source.rpartition('/')[2])}-{plan.id[:6]}"
    audited = dataclasses.replace(sources.audited, round_size=round_size, checks=_earlier_checks(sources, folder))
    return Entrant(name, sources._replace(audited=audited), Store(folder))


def _earlier_checks(sources: Sources, folder: Path) -> list[Check]:
    """A candidate whose images have changed has a new folder. The answers for those that are the same still hold."""
    plan, earlier = sources.audited.plan, map(Store, sorted(folder.parent.glob(f"{_stem(folder.name)}-??????")))
    images = set() if plan.from_function else {(entry.name, entry.id) for entry in plan.entries}
    stored = (each.load() for each in earlier if each.holds_audit and each.folder != folder)
    return [check for each in stored for check in each.criteria.verified.checks if (check.name, check.id) in images]


def _stem(folder_name: str) -> str:
    return folder_name.rpartition("-")[0]


def _sharing_checks_of_reference(criteria: Sequence[Criteria], vocabulary: Vocabulary) -> list[Criteria]:
    shared = [check for each in criteria for check in each.verified.checks if check.name.startswith("reference/")]
    verified = (dataclasses.replace(x.verified, checks=merged(x.verified.checks, shared, vocabulary)) for x in criteria)
    return [dataclasses.replace(each, verified=own) for each, own in zip(criteria, verified, strict=True)]


def _require_comparable(entrants: Sequence[Entrant]) -> None:
    plans, first = [each.sources.audited.plan for each in entrants], dict[str, str]()
    for each, plan in zip(entrants, plans, strict=True):
        images = each.name if plan.from_function else digest(sorted(entry.id for entry in plan.entries))
        if (earlier := first.setdefault(images, each.name)) != each.name:
            raise InputError(f"{earlier} and {each.name} are the same candidate: they have the same images. Give one.")
    for count in range(2, len(plans) + 1):
        if not cells_of(plans[:count])[0]:
            others = " and ".join(each.name for each in entrants[: count - 1])
            raise InputError(
                f"{entrants[count - 1].name} shares no prompt or class with {others}, so a ranking would only compare "
                "their prompts. Draw the same prompts with each."
            )


def _tables_of_checks(request: Request, entrants: Sequence[Entrant]) -> list[CheckTable | None]:
    """In the comparison's verify.csv, an image's name starts with its candidate's folder."""
    if not request.verify:
        return [None] * len(entrants)
    table = CheckTable.read(request.verify, entrants[0].sources.audited.plan.vocabulary)
    parts, folders = table.by_folder(), [each.store.folder.name for each in entrants]
    for name in [name for name in parts if name not in folders]:  # its images have changed since, or it is left out
        heirs = [folder for folder in folders if _stem(folder) == _stem(name) and folder not in parts]
        if len(heirs) == 1:
            parts[heirs[0]] = parts.pop(name)
    if not parts.keys() & set(folders):
        raise InputError(f"{request.verify} has no check of these candidates. Answer this comparison's verify.html.")
    if unused := sorted(parts.keys() - set(folders)):
        log.warning("The checks of %s are not used, as they are of no candidate here.", ", ".join(unused))
    return [parts.get(folder) for folder in folders]


def _collect(entrants: Sequence[Entrant], criteria: Sequence[Criteria], looks: Sequence[Look]) -> list[Sides]:
    """Those that are not out get all their images, so that a later candidate can be tested against them."""
    collectors = [
        {role: Collector(source, each.store) for role, source in each.sources._asdict().items() if source}
        for each in entrants
    ]
    every = [each for own in collectors for each in own.values()]
    prompts = [prompt for each in every for prompt in each.prompts_to_read]
    if looks[0].count and prompts:
        log.info("That takes at most %s images. A candidate that is out draws no more.", f"{len(prompts):,}")
    prepare(entrants[0].sources.audited.reader, prompts)
    out: dict[int, int] = {}
    with progress("Drawing and reading" if entrants[0].sources.audited.generator else "Reading", len(prompts)) as step:
        for place, look in enumerate(looks, 1):
            for candidate, own in enumerate(collectors):
                if look.count and candidate not in out:
                    own["audited"].grow_to(look.count)
            sides = [read_waiting(own, step) for own in collectors]
            if place < len(looks) and sides[0].audited.reader.records()[0].basis != "score":
                now_out = _ranking(list(map(verified_sides, sides, criteria)), criteria[0]).out(looks[:place])
                for candidate in now_out.keys() - out.keys():
                    log.info("%s is out, behind %s.", entrants[candidate].name, entrants[now_out[candidate]].name)
                out = now_out
    return sides


def _ranking(sides: Sequence[Sides], criteria: Criteria) -> Ranking:
    candidates = [each.audited for each in sides]
    if not (goals := goals_of(sides[0], criteria, cells_of([each.plan for each in candidates])[0])):
        raise InputError("Nothing is expected of the classes that all the candidates have, so there is no ranking.")
    return Ranking(candidates, goals)


def _ranked(entrants: Sequence[Entrant], audits: Sequence[Audit], looks: Sequence[Look]) -> Comparison:
    policy, ranking = audits[0].criteria.policy, _ranking([audit.sides for audit in audits], audits[0].criteria)
    is_measured = ranking.is_measured(policy.trust_reader, policy.margin)
    obstacles = [f"{x.name}: {why}" for n, x in enumerate(entrants) if (why := ranking.obstacle(n, policy.margin))]
    reason = next(iter(obstacles), None if is_measured else UNMEASURED)
    only_scores = not is_measured and audits[0].readings.reader.records()[0].basis == "score"
    behind = {} if only_scores or obstacles else ranking.beaten(looks)
    candidates = []
    for place, (entrant, audit, variety) in enumerate(zip(entrants, audits, varieties(ranking), strict=True)):
        score, is_worse = ranking.score(place), not reason and place in behind
        if only_scores:
            score = score._replace(value=audit.as_asked[0].each if audit.as_asked else 0.0, low=0.0, high=1.0)
        candidates.append(
            Candidate(
                name=entrant.name,
                score=score.value,
                low=score.low,
                high=score.high,
                best=not is_worse,
                worse_than=entrants[behind[place]].name if is_worse else None,
                suspected=place in behind and not is_worse,
                count=len(audit.samples),
                variety=float(np.mean([*variety.values()])) if variety else None,
                lost=losses_of_variety(audit, variety, audits),
                folder=entrant.store.folder,
                audit=audit,
            )
        )
    in_order = sorted(candidates, key=lambda each: (not each.best, each.suspected, -each.score))
    notes = obstacles[1:] + _notes(entrants, audits, ranking)
    return Comparison(ranking=in_order, candidates=candidates, reason=reason, notes=notes, tests=ranking)


def _notes(entrants: Sequence[Entrant], audits: Sequence[Audit], ranking: Ranking) -> list[str]:
    notes = []
    for entrant, audit, cells in zip(entrants, audits, ranking.cells, strict=True):
        if unshared := len(audit.samples) - len({row for twins in cells.values() for row in twins.values()}):
            notes.append(f"{entrant.name}: {unshared:,} image(s) are left out, as another lacks their prompt or class.")
        if skipped := len(audit.skipped):
            reasons = ", ".join(dict.fromkeys(str(each.abstained) for each in audit.skipped))
            notes.append(f"{entrant.name}: {skipped:,} of {len(audit.samples):,} image(s) were not read ({reasons}).")
    if audits[0].adherence and not ranking.allows_for_prompts:
        notes.append(f"With only {ranking.prompts} prompt(s), the ranking is shown for these, and not for others.")
    if len({audit.provenance.sampling for audit in audits}) > 1:
        notes.append("Each model drew at its family's own guidance. `guidance` gives them all the same.")
    return notes + list(dict.fromkeys(note for audit in audits for note in audit.notes))
