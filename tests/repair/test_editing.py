"""Which images are edited for a share, with which words. A model of two lines stands in for the diffusion model."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.special import expit

from ecdm_jax import InputError
from ecdm_jax.audit.expectations import Expectation
from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.data.phrases import parse_concepts
from ecdm_jax.data.wordings import WORDINGS, given_wordings, spelled_out
from ecdm_jax.diffusion.paths import Paths, PathSampler
from ecdm_jax.readers.interface import Reading, Record
from ecdm_jax.repair.correcting import Aims, Measurement
from ecdm_jax.repair.editing import Edited
from ecdm_jax.repair.prompt_targets import targets_of_prompts
from ecdm_jax.repair.second_look import shares_with_traces
from ecdm_jax.repair.targets import Goal, Target
from ecdm_jax.tasks.prior import Instruction
from ecdm_jax.tasks.steering import Steerer, with_shares
from ecdm_jax.tasks.teachers import Changes, WrittenTeacher

PROMPT, WORDS = "a photo of the bird", ("crest", "stripe", "tail", "plumes")
VOCABULARY = parse_concepts(WORDS)
TOKENIZER = Backbone("builtin:sketchbirds").tokenize


class Model(PathSampler):
    """An image is its noise, less 1.5, plus what its prompt names. It shows the concepts whose entry is above 0.

    It follows ", crest" and "with stripe", but no other wording. A stripe brings a tail, and it cannot draw plumes.
    """

    def __init__(self):
        self._used = 0

    def noise(self, indices):
        return np.stack([np.random.default_rng(index).normal(size=4).clip(-2, 2) for index in indices])

    def embedded(self, prompts):
        rows = [[", crest" in x, "with" in x and "stripe" in x, "stripe" in x or "tail" in x, 0] for x in prompts]
        return Conditioning(5.0 * np.array(rows)[:, None])

    def draw(self, terms, indices, steering=None):
        _, *edit = terms(np.arange(len(indices)))
        final = self.noise(indices) - [1.5, 1.5, 1.5, 9]
        if edit:
            strength, away = (np.reshape(x, (-1, 1)) for x in (steering.strength, steering.away))
            final += strength * (edit[0].context[:, 0] - away * edit[1].context[:, 0])
        return Paths(final, final, final, final, final)

    def pictures(self, paths):
        return [Image.fromarray(row.astype(np.float32)[None]) for row in paths.final]

    def padded(self, count):
        return np.arange(count)


class SignReader:
    vocabulary, method, question, key = VOCABULARY, "words", "", ""

    def records(self, measure=False):
        return [Record("words")] * len(WORDS)

    def read(self, pictures, prompts=None):
        return Reading((np.concatenate(pictures) > 0).astype(float), [None] * len(pictures))


@pytest.fixture
def edited(tmp_path, monkeypatch):
    monkeypatch.setattr("ecdm_jax.tasks.steering.save_image", lambda image, path: path)

    def make(shares, wordings=(), reader=None, model=None):
        (target,) = targets_of_prompts(VOCABULARY, [PROMPT], shares)
        teacher = WrittenTeacher(VOCABULARY, TOKENIZER, given_wordings(wordings, VOCABULARY))
        return Edited(Steerer(model or Model(), reader or SignReader(), tmp_path), teacher, target, [PROMPT], 200)

    return make


def test_a_share_goes_to_the_images_that_lean_to_it_and_the_rest_stay_as_they_are(edited):
    training = edited({"crest": 0.3})
    images = training.images()
    has, leaning = images.seen[:, 0] > 0.5, Model().noise(images.indices)[:, 0]
    assert training.asking == [f"{PROMPT}, crest"]
    assert has.mean() == 0.3
    assert leaning[has].min() > leaning[~has].max()
    np.testing.assert_array_equal(images.paths.final[~has], training.own.paths.final[images.indices[~has]])


def test_a_concept_that_an_edit_brings_along_is_steered_back(edited):
    training = edited({"stripe": 0.5})
    images = training.images()
    assert images.seen[:, 1].mean() == 0.5
    assert images.seen[:, 2].mean() == pytest.approx(training.own.seen[:, 2].mean(), abs=0.02)


def test_what_the_lora_lacks_of_a_share_is_added_to_what_it_is_taught(edited):
    training = edited({"crest": 0.3})
    aims = Aims.of(SignReader(), training.target)
    near, short = (Measurement(aims, np.array([rate, 0, 0, 0]), 200) for rate in (0.29, 0.2))
    assert not training.is_worth_correcting(near)
    assert training.is_worth_correcting(short)
    assert training.corrected(short, 1)[0].seen[:, 0].mean() == pytest.approx(0.4)


def test_the_measured_seeds_are_new_and_give_a_rate_more_exactly_than_random_ones(edited):
    training = edited({"crest": 0.3})
    samples = [training.indices_to_measure() for _ in range(12)]
    assert len(set(np.concatenate([training.own.indices, *samples]))) == 13 * 200
    rates = [(Model().noise(indices)[:, 0] > 0).mean() for indices in samples]
    assert np.mean(rates) == pytest.approx(0.5, abs=0.02)
    assert np.std(rates) < 0.6 * np.sqrt(0.25 / 200)


@pytest.mark.parametrize(("low", "high"), [(0.3, 1.0), (0.0, 0.7)])
def test_the_shares_of_a_group_give_way_to_each_other(tmp_path, low, high):
    reader = SignReader()
    reader.vocabulary = parse_concepts(["crest|stripe", "tail", "plumes"])
    reader.read = lambda pictures: Reading(np.tile([1.0, 0, 0, 0], (len(pictures), 1)), [None] * len(pictures))
    goals = [Goal(name, Expectation(low, high, "table", is_range=True)) for name in WORDS[:2]]
    shares = {"crest": 1.0, "stripe": 0.45} if low else {"crest": 0.55, "stripe": 0.0}
    target = Target(PROMPT, PROMPT, Instruction(prompt=PROMPT), goals, shares, {}, only_shares=True)
    with (
        mock.patch.object(Edited, "_try_concepts"),
        mock.patch("ecdm_jax.repair.editing.thresholds_of", return_value={}),
    ):
        training = Edited(
            Steerer(Model(), reader, tmp_path), WrittenTeacher(VOCABULARY, TOKENIZER), target, [PROMPT], 100
        )
    rates = training._wanted().mean(0)[:2]
    assert rates.sum() == 1
    assert low < rates.min() <= rates.max() < high


def test_what_the_model_cannot_draw_is_named_with_its_cause(edited):
    training = edited({"plumes": 0.5, "crest": 0.5})
    assert list(training.obstacles) == ["plumes"]
    assert "in only 0 of 8 images" in training.obstacles["plumes"]
    assert "does not know 'plumes'" in training.obstacles["plumes"]
    assert training.can_teach
    assert not edited({"plumes": 0.5}).can_teach


def test_the_users_wording_is_tried_in_place_of_ours(edited):
    assert edited({"crest": 1}, ["crest=the tall bird, crest"]).asking == ["the tall bird, crest"]
    assert "crest" in edited({"crest": 1}, ["crest={prompt} with crest"]).obstacles
    with pytest.raises(InputError, match="Cannot read the wording"):
        edited({"crest": 1}, ["a crested bird"])


def test_a_negation_is_steered_away_from_and_never_spelled_out():
    teacher, asked = WrittenTeacher(parse_concepts(["no crest"]), TOKENIZER), []
    yes = np.ones((1, 1), bool)
    teacher.steer(
        Changes(np.array([PROMPT]), yes, yes), lambda prompts: asked.extend(prompts) or Model().embedded(prompts)
    )
    assert asked == [PROMPT, f"{PROMPT} with crest"]


def test_wordings_combine_and_keep_the_users_braces():
    phrases = {"a hat": WORDINGS[0], "a man": WORDINGS[2], "a scarf": WORDINGS[0]}
    assert spelled_out("{a|the} nurse", phrases) == "{a|the} man nurse with a hat, a scarf"


@given(st.integers(0, 1000), st.floats(0, 1), st.floats(0, 1), st.floats(0, 1))
def test_the_wanted_images_have_the_shares_and_at_most_one_of_a_group(seed, first, second, lone):
    vocabulary, rng = parse_concepts(["a|b|c", "d", "e"]), np.random.default_rng(seed)
    scores = np.column_stack([rng.dirichlet([0.2] * 4, 50)[:, :3], rng.random((50, 2))])
    shares, had = {0: first, 1: second * (1 - first), 3: lone}, scores > 0.5
    wanted = with_shares(had, scores, shares, vocabulary)
    assert wanted.mean(0)[[0, 1, 3]] == pytest.approx(list(shares.values()), abs=0.021)
    assert wanted[:, :3].sum(1).max() <= 1
    assert (wanted[:, 4] == had[:, 4]).all()
    assert (wanted[:, 3] != had[:, 3]).sum() == abs(wanted[:, 3].sum() - had[:, 3].sum())


@pytest.mark.parametrize(("trace", "found"), [(0.0, 0.0), (0.7, 0.7)])
def test_the_second_look_finds_a_concept_that_is_half_drawn_everywhere(trace, found):
    rng = np.random.default_rng(0)
    flips = (np.arange(60) % 10 < 3)[:, None] * 1.0
    moves = np.maximum(flips, trace) * rng.normal(size=40) + rng.normal(0, 0.3, (60, 40))
    assert shares_with_traces(moves, flips) == [pytest.approx(found, abs=0.05)]
    assert shares_with_traces(moves[:20], flips[:20]) == [None]


class Words(SignReader):
    """Its logit rises with the entry, but is not 0 where the concept starts."""

    def __init__(self, offset, slope=1):
        self.offset, self.slope = offset, slope

    def read(self, pictures, prompts=None):
        return Reading(expit(self.slope * np.concatenate(pictures) + self.offset), [None] * len(pictures))


@pytest.mark.parametrize("offset", [0, 1, 2.5, 4])
@pytest.mark.parametrize("share", [0.3, 0.7, 1])
def test_a_share_is_reached_however_readily_the_words_say_yes(edited, offset, share):
    """The words see the crest in from 7% to all of the plain images, of which 7% have it."""
    training = edited({"crest": share}, reader=Words(offset))
    assert (training.images().paths.final[:, 0] > 0).mean() == pytest.approx(share, abs=0.02)


class Crested(Model):
    """Most of its images have a crest."""

    def draw(self, terms, indices, steering=None):
        final = super().draw(terms, indices, steering).final + np.array([2.5, 0, 0, 0])
        return Paths(final, final, final, final, final)


@pytest.mark.parametrize(("share", "deepest"), [(0.4, -1.5), (0, -6)])
def test_a_concept_is_removed_no_harder_than_its_share_needs(edited, share, deepest):
    training = edited({"crest": share}, model=Crested())
    images = training.images()
    crests = images.paths.final[:, 0]
    assert (crests > 0).mean() == share
    assert crests[training.had[images.indices, 0]].min() == pytest.approx(deepest, abs=1.1)


def test_a_lora_that_keeps_too_much_of_a_concept_is_taught_harder_removals(edited):
    training = edited({"crest": 0.1}, model=Crested())
    gentle, far = training.images(), Measurement(training.aims, np.array([0.4, 0, 0, 0]), 200)
    harder = training.corrected(far, 1)[0]
    assert harder.paths.final[:, 0].max() < 0
    assert harder.paths.final[:, 0].min() < gentle.paths.final[:, 0].min() - 0.5


def test_a_fault_that_the_lora_keeps_in_a_few_images_is_taught_further_but_no_harder(tmp_path):
    goals = [Goal("crest", Expectation(0.9, 1, "table", is_range=True), 1)]
    target = Target(PROMPT, PROMPT, Instruction(prompt=PROMPT), goals, {"crest": 1.0}, {}, only_shares=True)
    teacher = WrittenTeacher(VOCABULARY, TOKENIZER)
    training = Edited(Steerer(Model(), SignReader(), tmp_path), teacher, target, [PROMPT], 64)
    first, short = training.images(), Measurement(training.aims, np.array([0.93, 0, 0, 0]), 64)
    assert training.is_worth_correcting(short)
    np.testing.assert_array_equal(training.corrected(short, 1)[0].paths.final, first.paths.final)


def test_the_wording_is_one_that_works_even_if_the_words_accept_every_image(edited):
    assert edited({"crest": 0.5}, reader=Words(4)).asking == [f"{PROMPT}, crest"]


def test_words_that_cannot_tell_a_concept_teach_nothing(edited):
    training = edited({"crest": 0.5}, reader=Words(2, slope=0.01))
    assert "without 'crest'" in training.obstacles["crest"]
    assert not training.thresholds


def test_a_negated_share_is_reached_as_its_mirror_is(tmp_path):
    reader, words = Words(3), Words(3).read
    reader.vocabulary = vocabulary = parse_concepts(["no crest", *WORDS[1:]])
    reader.read = lambda x: (seen := words(x))._replace(probabilities=np.abs([1, 0, 0, 0] - seen.probabilities))
    (target,) = targets_of_prompts(vocabulary, [PROMPT], {"no crest": 0.7})
    training = Edited(Steerer(Model(), reader, tmp_path), WrittenTeacher(vocabulary, TOKENIZER), target, [PROMPT], 200)
    assert (training.images().paths.final[:, 0] > 0).mean() == pytest.approx(0.3, abs=0.02)


def test_a_fault_that_only_the_words_saw_is_not_credited_to_a_lora(edited, caplog):
    with caplog.at_level("WARNING", "ecdm_jax"):
        assert not edited({"crest": 0.02}, reader=Words(3)).can_teach
    assert "as expected already" in caplog.text


def test_what_the_words_reject_never_counts(edited):
    training = edited({"crest": 0.7}, reader=Words(-2.5))
    assert not training.thresholds
    assert (training.images().seen[:, 0] > 0.5).mean() == pytest.approx(0.7, abs=0.02)


def test_a_reader_that_has_learned_from_labels_keeps_its_thresholds(edited):
    reader = Words(2.5)
    reader.records = lambda: [Record("labels")] * len(WORDS)
    assert not edited({"crest": 1}, reader=reader).thresholds
