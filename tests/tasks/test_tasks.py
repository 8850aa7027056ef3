"""Each job's promises, on a toy run. tests/end_to_end checks the quality of the images."""

import json
from unittest.mock import Mock

import jax
import numpy as np
import pytest
import toy
from PIL import Image

from ecdm_jax import ECDM, InputError
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.concepts import Labels
from ecdm_jax.config import Method
from ecdm_jax.data.pictures.images import to_values
from ecdm_jax.data.pictures.masks import fill, paste
from ecdm_jax.energy.concept import concept_energy
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.readers.energy import encode_and_screen
from ecdm_jax.readers.probe import Probe
from ecdm_jax.tasks.concept_generator import ConceptGenerator
from ecdm_jax.tasks.editing.canvas import canvas_size
from ecdm_jax.tasks.editing.editor import Editor, carry_detail
from ecdm_jax.tasks.editing.ties import Ties
from ecdm_jax.tasks.editing.windows import subject_places
from ecdm_jax.tasks.interpret import Interpreter
from ecdm_jax.tasks.loaded_run import LoadedRun

ODD = (23, 37)  # rows and columns that fit no latent grid


def mask_of(size, rows):
    mask = np.zeros(size, bool)
    mask[rows] = True
    return mask


def test_concepts_follow_the_class_and_each_other(ecdm):
    assert ecdm.concept_names == toy.CONCEPTS
    np.testing.assert_allclose(toy.values(ecdm.concepts("cold")), [0.49, 0.49, 0.02, 0.5, 0.85], atol=0.1)
    assert ecdm.concepts("cold", settings={"light base": 0}).concepts["blue top"] > 0.8
    assert ecdm.concepts(prompt="a WARM tile").concepts == ecdm.concepts("warm").concepts
    assert toy.values(ecdm.concepts(prompt="a bird"))[:3].sum() == pytest.approx(1, abs=1e-5)


def test_generated_images_vary_as_the_class_does_and_obey_settings(ecdm):
    vectors = np.array([toy.values(image) for image in ecdm.generate("cold", count=200, settings=["coin=0.25"])])
    expected = toy.values(ecdm.concepts("cold", settings=["coin=0.25"]))
    np.testing.assert_allclose(vectors.mean(0), expected, atol=0.1)
    assert (vectors[:, 4] == 0.25).all()
    assert (vectors[:, :3].sum(1) == 1).all()


def test_an_example_does_not_depend_on_its_batch(ecdm, toy_run):
    many, few = ecdm.generate(count=9, eta=1.0), ECDM.load(toy_run, batch_size=1).generate(count=2, eta=1.0)
    assert few[1].concepts == many[1].concepts
    assert few[1].class_name == many[1].class_name
    assert np.abs(np.asarray(few[1].image, int) - np.asarray(many[1].image)).max() <= 1
    assert ecdm.generate(count=9, eta=1.0, seed=1)[1].image != many[1].image


def test_an_eta_of_0_asks_for_ddim(ecdm):
    plain, with_eta, ddim = (ecdm.generate(**options)[0].image for options in ({}, {"eta": 0.0}, {"sampler": "ddim"}))
    assert with_eta == ddim != plain


def test_other_sizes_and_more_rounds(ecdm):
    (result,) = ecdm.generate("warm", height=10, width=18, rounds=2, settings={"coin": 0})
    assert result.image.size == (18, 10)
    assert result.concepts["coin"] == 0
    assert toy.values(result)[:3].sum() == 1
    with pytest.raises(InputError, match="multiple of 2"):
        ecdm.generate(height=11)


def test_interpret_reads_the_image_and_not_the_class(ecdm):
    image = toy.picture("blue", 0, size=(48, 48))
    (plain,), (misled,) = ecdm.interpret(image), ecdm.interpret(image, "warm")
    assert plain.concepts == misled.concepts
    assert toy.values(plain)[:4].round().tolist() == [1, 0, 0, 0]
    assert plain.calibrated
    assert plain.accuracy["blue top"] > 0.95 > plain.accuracy["coin"]


def test_debug_flags_the_unlikely_but_not_what_varies(ecdm):
    usual, other, odd = ecdm.debug([toy.picture(*x) for x in (("blue", 0), ("green", 1), ("red", 1))], "cold")
    assert not {*usual.wrong, *other.wrong} - {"coin"}
    assert odd.wrong[0] == "red top"
    assert odd.disagreements[0].chance < 0.1


def test_debug_without_a_class_judges_nothing_and_says_which_part_it_read(ecdm):
    (unjudged,), (judged,) = (ecdm.debug(toy.picture("red", 1, size=(12, 48)), name) for name in (None, "warm"))
    assert not unjudged.judged
    assert judged.judged
    assert judged.region == pytest.approx((0.375, 0, 0.625, 1))


def test_an_edit_changes_one_trait_at_the_inputs_size(ecdm):
    images = [toy.picture("red", 1, size=ODD), toy.picture("blue", 0)]
    first, second = ecdm.intervene(images, settings={"green top": 1})
    assert [first.image.size, second.image.size] == [image.size for image in images]
    assert toy.values(first)[:3].tolist() == [0, 1, 0]
    assert first.concepts["light base"] == pytest.approx(first.before["light base"])


@pytest.mark.parametrize(("painted", "failed"), [("green", []), ("red", ["green top", "red top"])])
def test_an_edit_succeeds_only_if_its_picture_shows_the_change(ecdm, monkeypatch, painted, failed):
    """A random UNet cannot edit, so an editor whose result is known takes its place."""
    monkeypatch.setattr(Editor, "__call__", lambda _, requests, __: [toy.picture(painted, 1)] * len(requests))
    (result,) = ecdm.intervene(toy.picture("red", 1), settings={"green top": 1})
    assert result.succeeded == (not failed)
    assert result.failed == failed


def test_an_edit_that_only_fools_the_reader_is_not_confirmed(ecdm, monkeypatch):
    fooled = toy.picture("red", 1)
    read, green = Interpreter.read, toy.picture("green", 1)
    monkeypatch.setattr(Editor, "__call__", lambda _, requests, __: [fooled] * len(requests))
    monkeypatch.setattr("ecdm_jax.tasks.intervene.square_at", lambda image, _: image)
    monkeypatch.setattr(Interpreter, "read", lambda self, x, y: read(self, [green if a is fooled else a for a in x], y))
    (result,) = ecdm.intervene(toy.picture("red", 1), settings={"green top": 1})
    assert result.after["green top"] > 0.5
    assert "green top" in result.unconfirmed
    assert not result.succeeded


def test_the_class_and_the_other_concepts_choose_what_takes_a_concepts_place(ecdm):
    (light,) = ecdm.intervene(toy.picture("red", 1), "cold")
    (dark,) = ecdm.intervene(toy.picture("red", 1), "cold", settings={"red top": 0, "light base": 0})
    assert dark.concepts["blue top"] == 1
    assert light.concepts["green top"] == 1


def test_nothing_is_corrected_in_a_picture_that_cannot_be_read(ecdm, caplog):
    (result,) = ecdm.intervene(Image.new("RGB", (12, 12), (220, 30, 30)), "cold")
    assert result.changes == {}
    assert "is blank, so nothing in it is corrected" in caplog.text


def test_a_sweep_hands_the_group_over_by_degrees(ecdm):
    strip = ecdm.intervene(toy.picture("blue", 0), sweep="red top")
    assert [toy.values(step)[:3].tolist() for step in strip] == [[1 - x, 0, x] for x in (0, 0.25, 0.5, 0.75, 1)]


def test_an_edit_respects_its_mask_and_its_strength(ecdm):
    image, mask = toy.picture("red", 1, size=ODD), mask_of(ODD, slice(3, 12))
    (masked,) = ecdm.intervene(image, settings={"blue top": 1}, mask=Image.fromarray(mask), guidance=50.0)
    changed = (np.asarray(masked.image) != np.asarray(image)).any(-1)
    assert changed[mask].any()
    assert not changed[~mask].any()
    np.testing.assert_array_equal(ecdm.intervene(image, settings={"blue top": 1}, strength=0.0)[0].image, image)


def test_nothing_under_the_mask_reaches_an_imputation(ecdm):
    image, mask = np.asarray(toy.picture("blue", 0, size=ODD)), mask_of(ODD, slice(0, 13))
    scrambled = np.where(mask[..., None], np.random.default_rng(0).integers(256, size=image.shape, dtype="u1"), image)
    (one,), (other,) = (ecdm.impute(Image.fromarray(x), Image.fromarray(mask), "cold") for x in (image, scrambled))
    assert one.image == other.image
    assert one.concepts == other.concepts
    assert one.marginals == other.marginals
    np.testing.assert_array_equal(np.asarray(one.image)[~mask], image[~mask])


def test_the_visible_part_informs_the_hidden_concepts(toy_run, monkeypatch):
    """The examples are stored as latents, and an autoencoder changes an image. This one swaps light and dark."""

    def decode(_, latents):
        return np.where(np.abs(latents) > 0.5, -latents / 2, latents).repeat(2, 1).repeat(2, 2)

    monkeypatch.setattr(Backbone, "encode", lambda _, pixels: np.asarray(pixels)[:, ::2, ::2])
    monkeypatch.setattr(Backbone, "decode", decode)
    trained = LoadedRun(toy_run)
    examples = trained.reader.examples(256)
    tops = np.array(["blue", "green", "red"])[examples.labels.values[:, :3].argmax(1)]
    tiles = [toy.picture(top, examples.labels.values[i, 3], seed=i) for i, top in enumerate(tops)]
    latents = trained.backbone.encode(to_values(np.stack(tiles)))
    trained.fitted = trained.fitted.replace(examples=examples.replace(latents=latents))
    del trained.reader

    images = [toy.picture("blue", 0), toy.picture("green", 1)]
    dark, light = ECDM(trained).impute(images, Image.fromarray(mask_of((12, 12), slice(0, 6))), "cold")
    assert dark.marginals["light base"] < 0.1 < 0.9 < light.marginals["light base"]
    assert light.marginals["blue top"] < 0.5 < dark.marginals["blue top"]


def test_a_mask_is_learned_once(ecdm, toy_run, monkeypatch):
    arguments = toy.picture("blue", 0), Image.fromarray(mask_of((12, 12), slice(0, 6))), "cold"
    (first,) = ecdm.impute(*arguments)
    monkeypatch.setattr(Probe, "fit", lambda *_: pytest.fail("the probe was fitted again"))
    assert ECDM.load(toy_run).impute(*arguments)[0].marginals == first.marginals


def test_an_audit_with_many_blank_pictures_is_no_pass(ecdm, tmp_path):
    (tmp_path / "warm").mkdir()
    for index in range(32):
        toy.picture("red", 1, seed=index).save(tmp_path / f"warm/{index}.png")
    (expect := tmp_path / "expect.csv").write_text("class,concept,low,high\n*,coin,0,1\n")  # no reader can see it
    assert ecdm.audit(images=tmp_path, expect=expect).status == "passed"
    for index in range(14):
        Image.new("RGB", (12, 12)).save(tmp_path / f"warm/{index}.png")
    audit = ecdm.audit(images=tmp_path, expect=expect)
    assert audit.status == "undecided"
    assert len(audit.skipped) == 14
    assert audit.rates[0].count == 18


def test_a_pasted_patch_takes_on_the_tint_of_its_surroundings():
    ramp = np.linspace(-0.5, 0.5, 37)[None, :, None].repeat(23, 0)
    mask = mask_of(ODD, slice(5, 11))
    np.testing.assert_allclose(paste(ramp, ramp + 0.1, mask), ramp, atol=1e-5)
    np.testing.assert_allclose(fill(ramp, mask), ramp)


def test_a_model_with_another_latent_space_is_audited_through_pixels(ecdm, tmp_path, never_abstains):
    other = str(toy.write_backbone(tmp_path, seed=1, latent_channels=5))
    audit = ecdm.audit(other, count=16, prompt_template="sks {}", negative_prompt="blur")
    assert {(s.prompt, s.negative_prompt) for s in audit.samples} == {("sks cold", "blur"), ("sks warm", "blur")}
    assert {rate.verdict for rate in audit.rates if rate.concept == "coin"} == {"cannot tell"}
    with pytest.raises(InputError, match="another latent space"):
        ecdm.debug(class_name="warm", model=other, method="matching")


def test_prompts_reach_the_inspected_model(ecdm):
    variants = [{}, {"negative_prompt": "red crown"}, {"prompt_template": "blue wing {}"}]
    images = [ecdm.debug(class_name="warm", count=1, **options)[0].image.tobytes() for options in variants]
    assert len(set(images)) == 3


def test_an_audit_by_matching_scores_its_own_reader(ecdm, never_abstains):
    audit = ecdm.audit(classes=["warm"], count=8, method="matching")
    assert {sample.method for sample in audit.samples} == {"matching"}
    assert {rate.verdict for rate in audit.rates} == {"cannot tell"}  # a random UNet's predictions say nothing


def test_a_model_does_not_differ_from_itself_on_the_same_seeds(ecdm, toy_backbone, never_abstains):
    audit = ecdm.audit(against=str(toy_backbone), count=16)
    assert all(rate.paired and rate.expected == rate.observed for rate in audit.rates)
    assert audit.findings == []
    assert audit.against == str(toy_backbone)


def test_a_heat_map_is_the_change_of_energy_in_each_cell(ecdm):
    (plain,), (mapped,) = (ecdm.interpret(toy.picture("red", 1), heat_maps=flag) for flag in (False, True))
    assert plain.heat_maps is None
    assert plain.concepts == mapped.concepts
    trained, shown = ecdm._trained, toy.values(mapped).round().astype("f4")
    (latent,), _ = encode_and_screen(trained.backbone, trained.generator.size, [mapped.image])
    latents, grid = latent[None].repeat(8, 0), trained.reader.energy_features.heat_grid
    energies = [
        jax.jit(concept_energy)(
            trained.model.replace(method=Method(weighted_error=False)), trained.generator.diffusion, latents,
            np.tile(vector, (8, 1)), np.tile(grid.timesteps, 2), np.concatenate([grid.noise, -grid.noise]),
        ).mean()
        for vector in (shown, abs(shown - [0, 0, 0, 1, 0]))
    ]  # fmt: skip
    assert mapped.heat_maps["light base"].shape == (6, 6)
    assert mapped.heat_maps["light base"].mean() == pytest.approx(float(energies[1] - energies[0]), rel=0.05)


def test_an_edit_that_makes_another_picture_says_so(ecdm, monkeypatch):
    tile = np.array(toy.picture("green", 1))
    other = Image.fromarray(np.ascontiguousarray(tile.transpose(1, 0, 2)))
    monkeypatch.setattr(Editor, "__call__", lambda _, requests, __: [other] * len(requests))
    (result,) = ecdm.intervene(toy.picture("red", 1), settings={"green top": 1})
    assert not result.recognisable
    assert not result.succeeded
    assert "beyond recognition" in result._repr_html_()
    assert json.loads(result.to_json())["results"][0]["recognisable"] is False


def test_related_concepts_may_follow_an_edit_only_if_it_fails_without_them(ecdm, monkeypatch):
    asked = []

    def editor(_, requests, guidance):
        asked.append(requests[0].after[3])
        return [toy.picture("red", 1) if len(asked) == 1 else toy.picture("blue", 0)] * len(requests)

    monkeypatch.setattr(Editor, "__call__", editor)
    (result,) = ecdm.intervene(toy.picture("red", 1), settings={"blue top": 1})
    held, unknown = result.before["light base"], float(ecdm._trained.model.constants.means[3])
    assert asked == pytest.approx([held, unknown])  # in the data, blue tops have dark bases
    assert result.succeeded
    assert result.tied == {"light base": 0}
    assert "light base = 0" in result._repr_html_()


def test_ties_follow_the_sign_of_the_correlation_and_keep_a_group_valid():
    space = ConceptSpace(((0,), (1,), (2,), (3, 4)))
    ties = Ties(space, np.array([[1, -1, 0.2, 0.97, 0.99], *np.zeros((4, 5))]))
    on = Labels(np.float32([1, 0, 0, 0, 0]), np.eye(5, dtype=bool)[0])
    tied = ties.following(np.float32([0, 1, 0, 0, 0]), on)
    assert tied.known.tolist() == [False, True, False, False, True]
    assert tied.values.tolist() == [0, 0, 0, 0, 1]
    assert not ties.following(np.float32([1, 1, 0, 0, 0]), on).known.any()  # nothing is being changed


@pytest.mark.parametrize("left", [0, 12, 24])
def test_an_edit_reads_a_wide_picture_where_its_subject_is(ecdm, left):
    canvas = Image.fromarray(np.random.default_rng(0).integers(256, size=(12, 36, 3), dtype=np.uint8))
    canvas.paste(toy.picture("blue", 0), (left, 0))
    (place,) = subject_places(ecdm._trained.reader, [canvas.resize((360, 120))])
    assert place * 24 == pytest.approx(left, abs=1.6)


@pytest.mark.parametrize(("side", "expected"), [(64, [64, 80, 112, 192]), (512, [512, 704, 896, 1536])])
def test_a_canvas_keeps_the_shape_and_has_its_middle_square_on_whole_cells(side, expected):
    trained = Mock(ConceptGenerator, size=(side, side), backbone=Mock(stride=8))
    shapes = (3000, 3000), (3024, 4032), (1080, 1920), (100, 1000)
    assert [canvas_size(trained, *shape) for shape in shapes] == [(side, long) for long in expected]
    assert {(canvas_size(trained, rows, 100)[0] - side) % 16 for rows in range(100, 300)} == {0}


def test_an_edit_leaves_the_pixels_that_it_does_not_touch():
    original = np.random.default_rng(0).uniform(-1, 1, (300, 400, 3)).astype("f4")
    old = np.zeros((48, 64, 3), "f4")
    new = old + 0.02  # the autoencoder's drift
    new[:8] = 1
    np.testing.assert_array_equal(carry_detail(original, old, new, 8)[100:], original[100:])
