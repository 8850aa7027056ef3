"""Verdicts and their wording, on readings that are written down and not read."""

import dataclasses
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from ecdm_jax import InputError
from ecdm_jax.audit.conclusion import Criteria, conclude
from ecdm_jax.audit.decisions import Policy
from ecdm_jax.audit.expectations import Expectation, read_expectations
from ecdm_jax.audit.readings import Entry, Group, Plan, Readings
from ecdm_jax.concepts import Vocabulary
from ecdm_jax.readers.interface import ReaderSummary, Reading, Record
from ecdm_jax.readers.scoring import ConfusionCounts
from ecdm_jax.report import ci
from ecdm_jax.report.sentences import finding_lines, headline, narrowed_lines

WINGS = ("brown wing", "grey wing", "blue wing")
VOCABULARY = Vocabulary((*WINGS, "a crest"), ("Jay", "Finch"), (WINGS,))
GOOD, BLIND = ConfusionCounts(199, 1, 1, 299, 1.0), ConfusionCounts(50, 50, 50, 50, 0.5)
USUAL = (0.92, 0.03, 0.05, 0.05)


def readings(*classes, score=GOOD, seed=None):
    """Each class is its size, the rates that are seen, and the rates that the run expects."""
    groups, entries, rows = [], [], []
    for name, (count, seen, expected) in zip(VOCABULARY.classes, classes, strict=False):
        place = (np.arange(count) + 0.5) / count
        rows.append(np.column_stack([np.eye(3)[np.searchsorted(np.cumsum(seen[:2]), place)], place < seen[3]]))
        entries += [Entry(f"{name}/{i}", f"{i}", len(groups), seed=seed, index=i) for i in range(count)]
        groups.append(Group(name, expected=VOCABULARY.named(expected) if expected else {}))
    plan = Plan(source="model", vocabulary=VOCABULARY, reader_key="", groups=groups, entries=entries, settings={})
    reader = ReaderSummary(VOCABULARY, "calibrated", "", [Record("labels", score) if score else Record("words")] * 4)
    return Readings(plan, reader, Reading(np.concatenate(rows), [None] * len(entries)), [Path()] * len(entries))


def audit(*sides, strict=False, margin=0.1, **more):
    return conclude(sides, Criteria(Policy(margin, strict)), **more)


def crest(count, seen, expected):
    return count, (*USUAL[:3], seen), (*USUAL[:3], expected)


def checks_of_the_crest(read, group, answers):
    checks = np.full(read.reading.probabilities.shape, np.nan)
    checks[read.rows(group)[: len(answers)], 3] = answers
    return checks


@pytest.mark.parametrize(("count", "seen", "expected"), [(64, 0.38, 0.05), (32, 0.25, 0.98), (1000, 0, 0.6)])
def test_a_partial_fault_is_a_finding(count, seen, expected):
    result = audit(readings(crest(count, seen, expected), (count, USUAL, USUAL)))
    assert (result.status, [(x.class_name, x.concept) for x in result.findings]) == ("failed", [("Jay", "a crest")])


def test_the_margin_spares_a_small_difference_however_certain():
    read = readings(crest(2000, 0.13, 0.05))
    assert (audit(read).status, audit(read, margin=0.02).status) == ("passed", "failed")


def test_one_wrong_colour_is_one_line():
    result = audit(readings((64, (0, 0, 1, 0), (0.7, 0.25, 0.05, 0.05))))
    (line,) = finding_lines(result)
    assert line.text.startswith("Jay: blue wing where brown wing is expected, in 100% (94% to 100%)")
    assert ({rate.concept for rate in result.findings}, result.narrowed) == (set(WINGS), [])


@pytest.mark.parametrize(
    ("seen", "expected", "missing"),
    [
        ((1, 0, 0, 0), (0.7, 0.27, 0.03, 0.05), "grey wing"),
        ((0, 1, 0, 0), (0.5, 0.47, 0.03, 0.05), "brown wing"),
        ((1, 0, 0, 0), (*USUAL[:3], 0.28), "a crest"),
        ((1, 0, 0, 1), (*USUAL[:3], 0.72), "no a crest"),
    ],
)
def test_a_lost_rare_form_is_narrowed_and_fails_only_if_strict(seen, expected, missing):
    read = readings((256, seen, expected))
    result = audit(read)
    assert (result.status, result.findings, {rate.missing for rate in result.narrowed}) == ("passed", [], {missing})
    assert f"Jay has lost {missing}" in narrowed_lines(result)[0].text
    assert audit(read, strict=True).status == "failed"


def test_a_stated_expectation_is_tested_on_both_sides():
    for seen in (0, 1):
        result = audit(readings(crest(64, seen, 0.7)), stated=[{"a crest": Expectation(0.6, 0.7, "table")}])
        assert ([rate.concept for rate in result.findings], result.narrowed) == (["a crest"], [])


def test_a_stated_colour_overrules_the_run_on_the_other_colours():
    result = audit(readings((64, (0, 0, 1, 0), USUAL)), stated=[{"blue wing": Expectation(1, 1, "table")}])
    assert [rate.verdict for rate in result.rates] == ["measured", "measured", "no finding", "no finding"]


def test_six_wrong_pictures_beside_a_sound_class_are_no_pass():
    for score, status in ((GOOD, "failed"), (ConfusionCounts(8, 2, 2, 8, 0.9), "undecided")):
        result = audit(readings(crest(6, 1, 0.05), (256, USUAL, USUAL), score=score))
        assert (result.status, result.undecided[0].class_name) == (status, "Jay")
        assert "Jay" in headline(result)


def test_the_pictures_that_are_asked_for_do_settle_a_class():
    (undecided,) = audit(readings((6, USUAL, USUAL))).undecided
    assert f"About {undecided.more_pictures} more pictures" in undecided.reason
    assert audit(readings((6 + undecided.more_pictures, USUAL, USUAL))).status == "passed"


def test_the_checks_that_are_asked_for_do_settle_a_blind_reader():
    read, stated = readings((64, USUAL, None), score=BLIND), [{"a crest": Expectation(0.05, 0.05, "table")}]
    (undecided,) = audit(read, stated=stated).undecided
    assert (undecided.more_pictures, "checks of a crest" in undecided.reason) == (0, True)
    checks = checks_of_the_crest(read, 0, [0] * undecided.more_checks)
    assert audit(read, stated=stated, checks=[checks]).status == "passed"


def test_checks_correct_the_class_in_which_the_reader_is_wrong_and_no_other():
    read = readings((100, USUAL, USUAL), (100, USUAL, USUAL))
    result = audit(read, checks=[checks_of_the_crest(read, 0, [1, 1, 1, 0] * 6)])
    (finding,) = result.findings
    assert (finding.class_name, finding.basis, finding.gap > 0.5, finding.observed) == ("Jay", "checks", True, 0.05)
    assert [rate.basis for rate in result.rates].count("record") == 7


def test_hand_picked_checks_are_refused_and_scattered_ones_are_noted():
    read = readings(crest(100, 0.3, 0.3))
    picked = np.full(read.reading.probabilities.shape, np.nan)
    picked[:16, 3] = 1
    with pytest.raises(InputError, match="hand-picked"):
        audit(read, checks=[picked])
    scattered = np.where(np.arange(100)[:, None] % 6, np.nan, read.reading.probabilities)
    assert "not the first rows" in audit(read, checks=[scattered]).notes[0]


@pytest.mark.parametrize(
    ("before", "after", "expected", "change", "status"),
    [
        (1, 0, 0.05, "improved", "passed"),
        (0, 1, 0.05, "regressed", "failed"),
        (0, 1, 0.5, "changed", "failed"),
    ],
)
def test_only_an_improvement_passes(before, after, expected, change, status):
    result = audit(readings(crest(48, after, expected), seed=0), readings(crest(48, before, expected), seed=0))
    assert ([rate.change for rate in result.findings], result.status) == ([change], status)
    failures = ElementTree.fromstring(ci.junit(result)).findall(".//failure")
    assert [f"Jay {change}" in x.text for x in failures] == [True] * (status == "failed")
    assert change != "improved" or not any("a crest" in sample.wrong for sample in result.samples)


def test_pictures_are_paired_only_on_the_same_seeds():
    for seeds, paired in (((0, 0), True), ((0, 1), False), ((None, None), False)):
        result = audit(*(readings(crest(48, 0.5, 0.5), seed=seed) for seed in seeds))
        assert {rate.paired for rate in result.rates} == {paired}


def test_a_blind_reader_shows_no_change_and_gives_no_pass():
    result = audit(readings(crest(64, 1, 0.05), score=BLIND), readings(crest(64, 0, 0.05), score=BLIND))
    assert (result.status, result.findings) == ("undecided", [])


def test_checks_on_both_sides_undo_a_change_that_only_the_reader_saw():
    sides = readings(crest(64, 1, 0.05), score=None), readings(crest(64, 0, 0.05), score=None)
    assert audit(*sides).status == "failed"
    assert audit(*sides, checks=[checks_of_the_crest(side, 0, [0] * 32) for side in sides]).status == "passed"


def test_a_class_that_the_other_side_lacks_is_undecided():
    result = audit(readings((64, USUAL, USUAL), (64, USUAL, USUAL)), readings((64, USUAL, USUAL)))
    assert (result.status, [each.class_name for each in result.undecided]) == ("undecided", ["Finch"])


def test_a_class_that_could_not_be_read_at_all_is_undecided():
    read = readings((32, USUAL, USUAL))
    blank = dataclasses.replace(read, reading=read.reading._replace(abstained=["blank"] * 32))
    for sides in ([blank], [blank, read], [read, blank]):
        assert "blank" in audit(*sides).undecided[0].reason


def test_the_uncertainty_of_reference_pictures_counts():
    ours = readings((200, (1, 0, 0, 0.9), None))
    few, many = (audit(ours, reference=readings((count, (1, 0, 0, 0.5), None))) for count in (4, 200))
    assert (few.status, [rate.concept for rate in many.findings]) == ("undecided", ["a crest"])


def expectations(tmp_path, text):
    (tmp_path / "expect.csv").write_text(text)
    return read_expectations(tmp_path / "expect.csv", readings(*[(1, USUAL, None)] * 2).plan)


@pytest.mark.parametrize(
    "text",
    [
        "class,concept,rate\n*,a crest,0.1\nJay,a crest,0.4\n",
        "\ufeffClass,Concept,Rate\r\njay,Crest,40%\r\n*,crest,10 %\r\n",
        "class;concept;rate;low;high\nJay;crest;0,4;;\n*;crest;;0,1;0,1\n",
    ],
)
def test_expectations_as_people_write_them(tmp_path, text):
    assert expectations(tmp_path, text) == [{"a crest": Expectation(x, x, "table")} for x in (0.4, 0.1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("class,concept,rate\nJai,crest,0.4", "row 2: Unknown class 'Jai'. Did you mean 'Jay'"),
        ("class,concept,rate\nJay,bleu wing,0.4", "Did you mean 'blue wing'"),
        ("class,concept,rate\nJay,crest,0,4", "decimal comma"),
        ("class,concept,rate,low,high\nJay,crest,0,4,,", "comma"),
        ("class,concept,rate\nJay,crest,40", "0.4 or 40%"),
        ("class,concept,rate\nJay,crest,", "either a rate"),
        ("class,concept,low,high\nJay,crest,0.6,0.4", "wrong way round"),
        ("class,concept,rate\nJay,crest,0.1\nJay,crest,0.2", "an earlier row"),
        ("class,concept,rate\n*,blue wing,0.7\nJay,grey wing,0.7", "more than 1"),
        ("class,concept,share\nJay,crest,0.4", "states no rate"),
    ],
)
def test_bad_expectations_name_their_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        expectations(tmp_path, text)
