"""The text that `audit` and `repair` print, which is also what `print` gives for their results."""

from ecdm_jax.audit.audit import Audit
from ecdm_jax.repair.results import Repair
from ecdm_jax.report import audit_tables, headlines, repairs, sentences


def of_audit(audit: Audit) -> str:
    blocks = [f"{headlines.headline(audit)}\n{headlines.scope(audit)}"]
    blocks += [_listed(heading, lines) for heading, lines in sentences.sections(audit).items()]
    has_run, tables = audit.provenance.run, [audit_tables.adherence(audit)]
    if not has_run or (audit.adherence and audit.provenance.group_by):
        tables.append(audit_tables.shares(audit))
    if not has_run or any(x.verified or x.basis != "labels" for x in audit.reader.values()):
        tables.append(audit_tables.reader_accuracy(audit))
    blocks += [table.text() for table in tables if table]
    if skipped := sentences.skipped_line(audit.samples):
        blocks.append(skipped)
    if lines := sentences.set_aside_lines(audit):
        blocks.append(_listed("Set aside", lines))
    return "\n\n".join(blocks)


def of_repair(repair: Repair) -> str:
    blocks = ["\n".join([repairs.headline(repair), *repairs.notes(repair)])]
    blocks += [_listed(name, [line.text for line in lines]) for name, lines in repairs.outcome_lines(repair).items()]
    if effects := repairs.side_effect_lines(repair):
        blocks.append(_listed("What else has changed", [line.text for line, _ in effects]))
    return "\n\n".join(blocks)


def _listed(heading: str, lines: list[str]) -> str:
    return "\n  ".join([heading, *lines])
