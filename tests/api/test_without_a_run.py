"""From a model and some words: generate, audit, repair, and a run on the model's own images."""

import dataclasses
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import toy
from PIL import Image
from safetensors.numpy import load_file
from scipy.special import expit, logit

from ecdm_jax import ECDM, Audit, InputError, Reader, train
from ecdm_jax.audit.results import Discovery
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.config import Calibration, Drawn, Model, RepairConfig
from ecdm_jax.data.datasets.drawn import requests_of
from ecdm_jax.data.phrases import parse_concepts
from ecdm_jax.diffusion.paths import PathSampler
from ecdm_jax.evaluation.context import run_data
from ecdm_jax.repair.neighbours import told_apart
from ecdm_jax.repair.other_prompts import HELD, UNSEEN
from ecdm_jax.repair.prompt_targets import prompts_with_faults
from ecdm_jax.repair.results import Repair
from ecdm_jax.runtime.runs import Run
from ecdm_jax.tasks.inspected import InspectedModel

JAY, FINCH = "a photo of the bird jay", "a photo of the bird finch"
QUICK = "--train-steps", 3, "--pictures", 8, "--rank", 2


@pytest.fixture
def words(command, siglip, dinov2, never_abstains):
    return lambda *arguments: command(*arguments, "--encoder", siglip, "--encoder", dinov2)


@pytest.fixture
def reader(siglip, dinov2, never_abstains):
    return Reader(["red|blue", "tail"], encoders=[siglip, dinov2])


def test_generate_draws_what_an_audit_draws(command, words, toy_backbone):
    model = "--model", toy_backbone, "--prompt", JAY, "--count", 16, "--seed", 3, "--json"
    drawn = json.loads(command("generate", *model)[1])["results"]
    assert words("audit", *model, "--concept", "red", "--out", "audit")[0] == 0
    for ours, sample in zip(drawn, Audit.load("audit").samples, strict=True):
        assert sample.class_name == sample.prompt == JAY
        assert Image.open(ours["image"]).tobytes() == Image.open(sample.image).tobytes()


def test_a_model_is_compared_discovered_and_tested_for_adherence(reader, toy_backbone):
    model = Model(str(toy_backbone))
    compared = reader.audit(model, prompts=[JAY, FINCH], against=str(toy_backbone), count=16, discover=True)
    assert all(rate.paired and rate.before == rate.estimate for rate in compared.rates)
    assert compared.discovered == []
    asked = reader.audit(model, prompts=["a red bird", "a bird with a tail"], adherence=True, count=16)
    assert [(rate.concept, rate.count, rate.expected) for rate in asked.rates] == [("red", 16, 1), ("tail", 16, 1)]


@pytest.mark.parametrize(("name", "guidance"), [("stable-diffusion-v1-5", 7.5), ("stable-diffusion-2-1-base", 7.5)])
def test_a_published_model_is_drawn_at_its_usual_guidance(real_configs, name, guidance):
    assert Backbone(str(next(real_configs.rglob(f"{name}/unet")).parent)).usual_sampling.guidance == guidance


def test_suspected_rates_are_repaired_with_the_audits_own_words(command, words, toy_backbone, teaches_anything):
    model = "--model", toy_backbone, "--prompt", JAY, FINCH, "--count", 16, "--negative-prompt", "water"
    words("audit", *model, "--concept", "red|blue", "--concept", "tail", "--out", "audit")
    far = round(1 - Audit.load("audit").rates[2].estimate)
    Path("expected.csv").write_text(f"class,concept,rate\n{JAY},tail,{far}\n")
    assert "ecdm repair --from audit" in command("audit", "--from", "audit", "--expect", "expected.csv")[1]

    arguments = "repair", "--from", "audit", *QUICK, "--count", 16, "--json", "--out", "fix"
    status, out, err = command(*arguments)
    result, proof = json.loads(out), Audit.load("fix/audit")
    assert status == 3, err
    assert [(x["class"], x["concept"], x["basis"]) for x in result["remaining"]] == [(JAY, "tail", "words")]
    assert set(result["psnr"]) == {FINCH}
    assert set(result["other_psnr"]) == {"held", "unseen"}
    assert result["side_effects"] is not None
    assert proof.provenance.negative_prompt == "water"
    assert proof.readings.plan.reader_key == Audit.load("audit").readings.plan.reader_key
    assert str(toy_backbone.parent) not in Path("fix/repair.html").read_text()

    names = [entry.name for entry in proof.readings.plan.entries if entry.prompt == JAY]
    Path("checks.csv").write_text("image,tail\n" + "".join(f"{name},{1 - far}\n" for name in names))
    assert command("audit", "--from", "fix/audit", "--verify", "checks.csv")[0] == 0
    shutil.rmtree("fix/training")
    assert command(*arguments)[0] == 1


def test_the_proof_counts_a_mended_prompt_from_the_trainings_thresholds(
    reader, toy_backbone, teaches_anything, monkeypatch, tmp_path
):
    monkeypatch.setattr("ecdm_jax.repair.editing.thresholds_of", lambda *_: {"tail": 0.9})
    request = {"model": str(toy_backbone), "prompt": JAY, "keep": FINCH, "settings": {"tail": 0.5}, "count": 8}
    request |= {"config": RepairConfig(rank=2, steps=3, pictures=8), "out": tmp_path / "fix"}
    reader.repair(**request)
    for folder in ("training", "audit"):
        shutil.rmtree(tmp_path / "fix" / folder)
    proof = reader.repair(**request).audit
    assert proof.provenance.thresholds == {JAY: {"tail": 0.9}}
    assert "tail from 0.90" in (tmp_path / "fix" / "repair.html").read_text()
    for side in (proof.readings, proof.sides.against):
        words = np.array([each.concepts["tail"] for each in reader.read(side.pictures)])
        lowered = np.log([9 if entry.prompt == JAY else 1 for entry in side.plan.entries])
        np.testing.assert_allclose(side.probabilities("tail"), expit(logit(words) - lowered), rtol=1e-3)


def job_of(teacher, audit, monkeypatch, **options):
    """What a repair would do, with every tested rate taken for a finding."""
    rates = [
        dataclasses.replace(x, verdict="finding", change=None) if x.expected is not None else x for x in audit.rates
    ]
    monkeypatch.setattr("ecdm_jax.api.repair.repair", lambda job, _: mock.Mock(spec=Repair, job=job))
    return teacher.repair(dataclasses.replace(audit, rates=rates), **options).job


def test_a_run_mends_and_holds_the_very_prompts_that_were_audited(ecdm, never_abstains, tmp_path, monkeypatch):
    (tmp_path / "expected.csv").write_text("class,concept,rate\ncold,coin,0.5\n")
    audit = ecdm.audit(prompts=["cold", "a tile in the snow"], count=16, expect=tmp_path / "expected.csv")
    job = job_of(ecdm, audit, monkeypatch)
    assert [target.prompt for target in job.targets] == ["cold"]
    assert [group.prompt for group in job.proved] == ["a tile in the snow", "a photo of warm"]


def test_one_prompt_of_a_test_of_adherence_is_mended(reader, toy_backbone, monkeypatch):
    audit = reader.audit(Model(str(toy_backbone)), prompts=["a red bird", "a red jay"], adherence=True, count=16)
    job = job_of(reader, audit, monkeypatch, classes="a red jay", model=Model(prediction_type="v_prediction"))
    assert [(target.prompt, target.shares) for target in job.targets] == [("a red jay", {"red": 1})]
    assert job.model.given == Model(str(toy_backbone), prediction_type="v_prediction")


def test_a_change_with_no_share_to_teach_is_never_left_out_silently(reader, toy_backbone, monkeypatch):
    audit = reader.audit(Model(str(toy_backbone)), prompts=JAY, against=str(toy_backbone), count=16)
    with pytest.raises(InputError, match="has changed in 'red', but nothing was expected"):
        job_of(reader, audit, monkeypatch)


def test_labels_that_have_changed_since_the_audit_are_not_used_unasked(
    siglip, dinov2, toy_backbone, toy_data, tmp_path
):
    def write_labels(offset):
        rows = "".join(f"{toy_data}/{index}.png,{(index + offset) % 2}\n" for index in range(8))
        (tmp_path / "labels.csv").write_text(f"image,warm\n{rows}")

    write_labels(1)
    reader = Reader(labels=tmp_path / "labels.csv", encoders=[siglip, dinov2])
    reader.audit(Model(str(toy_backbone)), prompts=JAY, count=16, out=tmp_path / "audit")
    assert Reader.of_audit(tmp_path / "audit").read(toy_data / "9.png") == reader.read(toy_data / "9.png")
    write_labels(0)
    with pytest.raises(InputError, match="have changed since the audit"):
        Reader.of_audit(tmp_path / "audit").read(toy_data / "9.png")


def test_a_repair_does_not_depend_on_the_batch_size(reader, toy_backbone, teaches_anything):
    request = {"model": str(toy_backbone), "prompt": JAY, "settings": {"tail": 0.5}, "count": 8}
    config = RepairConfig(rank=2, steps=3, pictures=8)
    first, second = (load_file(reader.repair(**request, config=config, batch_size=x).lora) for x in (16, 6))
    assert any(np.abs(tensor).max() > 1e-3 for name, tensor in first.items() if "lora_up" in name)
    for name, tensor in first.items():
        np.testing.assert_allclose(tensor, second[name], atol=1e-3)


@pytest.mark.parametrize(
    ("row", "estimate", "share"),
    [(",0.4,0.6", 0, 0.5), (",0.3,1", 0, 0.45), (",0.9,1", 0, 1), (",0,0.1", 1, 0), ("0.7,,", 0, 0.7)],
)
def test_a_range_is_taught_just_inside_its_nearer_end(reader, toy_backbone, tmp_path, row, estimate, share):
    (tmp_path / "expected.csv").write_text(f"concept,rate,low,high\ntail,{row}\n")
    audit = reader.audit(Model(str(toy_backbone)), prompts=JAY, count=16, expect=tmp_path / "expected.csv")
    rates = [dataclasses.replace(x, estimate=estimate, suspected=x.concept == "tail") for x in audit.rates]
    (target,) = prompts_with_faults(audit.readings.plan.vocabulary, dataclasses.replace(audit, rates=rates), ())
    assert target.shares == {"tail": pytest.approx(share)}


@pytest.mark.parametrize(("class_name", "auroc", "harms"), [(None, 0.8, True), (None, 0.6, False), (JAY, 0.9, False)])
def test_a_large_side_effect_on_another_prompt_fails_the_proof(class_name, auroc, harms):
    found = Discovery(
        phrase="snow",
        class_name=class_name,
        more_in="images",
        auroc=auroc,
        p_value=0.0,
        similar=[],
        examples={},
        contrast={},
    )
    assert (Repair(side_effects=[found]).status == "failed") == harms


def test_a_neighbour_is_held_only_if_the_model_tells_it_from_the_mended_prompt(toy_backbone):
    paths = PathSampler(InspectedModel.open(Model(str(toy_backbone)), None, None).sampler(0))
    changed = {JAY: paths.of_prompts(np.resize("red wing", 16), np.arange(16))}
    assert told_apart(paths, {f"{JAY} ": JAY, "red wing": JAY}, changed) == ["red wing"]


def test_the_unseen_prompts_are_never_held():
    assert not {*HELD.near([JAY]), *HELD.unrelated} & {*UNSEEN.near([JAY]), *UNSEEN.unrelated}


REPAIR = "repair", "--prompt", JAY, "--concept", "red|blue"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*REPAIR, "--set", "red=0.7", "--set", "blue=0.7"], "add up to more than 1"),
        ([*REPAIR, "--set", "red=1", "--keep", JAY.upper()], "contradict each other"),
        ([*REPAIR, "--set", "green=1"], "Unknown concept 'green'"),
        ([*REPAIR, "--set", "red=1", "--prompt", FINCH, "--wording", "red=a red jay"], "Put {prompt} in it"),
        ([*REPAIR, "--set", "red=1", "--class", "jay"], "there are no classes"),
        (["repair", "--concept", "red", "--set", "red=1"], "Say which prompt"),
        (["repair", "--concept", "red", "--set", "red=1", "--prompt-file", "many.txt"], "One repair takes up to 64"),
        (["audit", "--concept", "red"], "Say what to draw"),
        (["audit", "--prompt", JAY], "Say what to look for"),
        (["audit", "--concept", "red", "--prompt-file", "many.txt"], "160,000 images from"),
        (["audit", "--concept", "red", "--prompt", JAY, "--prompt-template", "x {}"], "needs a run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_drawn(words, toy_backbone, arguments, cause):
    Path("many.txt").write_text("".join(f"bird {number}\n" for number in range(10_000)))
    status, _, err = words(*arguments, "--model", toy_backbone, "--out", "out")
    assert status == 2
    assert cause in " ".join(err.split())
    assert not list(Path().rglob("*.png"))


def test_drawn_concepts_are_asked_for_independently():
    config = Drawn(prompts=(JAY, FINCH), concept=("red|blue|grey", "tail", "crest"), count=1200)
    _, prompts, wanted = requests_of(config, parse_concepts(config.concept))
    assert wanted.mean(0) == pytest.approx([1 / 3] * 3 + [1 / 2] * 2)
    assert np.abs(np.corrcoef([*wanted.T[2:], prompts == JAY]) - np.eye(4)).max() < 0.08
    assert config.template == "a photo of the bird {}"
    assert config.classes == {JAY: "jay", FINCH: "finch"}


def test_a_run_trains_on_its_backbones_own_images(toy_config, siglip, dinov2, teaches_anything, tmp_path):
    data = Drawn(prompts=(JAY, FINCH), concept=("red|blue|grey", "tail", "crest"), count=48)
    calibration = Calibration(timesteps=2, encoders=(str(siglip), str(dinov2)))
    config = dataclasses.replace(toy_config, data=data, steps=2, calibration=calibration)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ecdm_jax.readers.words.SUBJECT_LEAD", -1.0)
        run = train(config, tmp_path / "run")
        assert len(list(run.folder.glob("images/*.png"))) == 48
        assert set(run.model_labelled) >= {"red", "tail"}
        model = ECDM.load(run.folder)
        assert model.concepts(JAY) == model.concepts("jay")

        before = toy.snapshot(moved := shutil.move(run.folder, tmp_path / "moved"))
        assert train(config, moved).finished
        with pytest.raises(InputError, match="drawn with other settings"):
            train(dataclasses.replace(config, data=dataclasses.replace(data, count=64)), moved)
        assert toy.snapshot(moved) == before
        assert len(run_data(Run.open(moved))[1].pictures) == 48
        ECDM.load(moved).export(tmp_path / "shared")
        assert not any(b"partial-shared" in content for content in toy.snapshot(tmp_path / "shared").values())
        shutil.copy(moved / "labels.csv", moved / "images")
        with pytest.raises(InputError, match="use the config folder"):
            train(config, moved)


def test_a_function_proves_a_repair_whose_strengths_are_then_compared(
    words, toy_backbone, siglip, dinov2, teaches_anything
):
    def is_bright(images):
        return [np.asarray(image)[0, 0, 0] > 127 for image in images]

    reader, config = (
        Reader("tail", function=is_bright, encoders=[siglip, dinov2]),
        RepairConfig(steps=3, pictures=8, rank=2),
    )
    repair = reader.repair(
        model=str(toy_backbone), prompt=JAY, settings={"tail": 1}, count=16, config=config, out="fix"
    )
    assert repair.audit.method == "function"
    assert repair.audit.rates[0].observed == np.mean(is_bright(map(Image.open, repair.audit.readings.pictures)))

    Path("expected.csv").write_text("concept,rate\ntail,1\n")
    compare = "compare", "--model", toy_backbone, "--prompt", JAY, "--concept", "tail", "--expect", "expected.csv"
    ranking = json.loads(words(*compare, "--lora", "fix/repair.safetensors:0,1", "--count", 16, "--json")[1])["ranking"]
    assert {each["name"].rpartition(" + ")[2] for each in ranking} == {f"fix/repair.safetensors:{x}" for x in (0, 1)}
    assert "the same candidate" in words(*compare, "--lora", "fix/repair.safetensors:1,1.0")[2]
