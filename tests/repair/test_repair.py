"""Repairs: the exported file, what is taught, the proof's verdicts, resuming, and bad input."""

import dataclasses
import json
import re
import shutil
import signal
from pathlib import Path

import jax
import numpy as np
import pytest
import toy
from flax import traverse_util
from safetensors import safe_open
from written_readings import audit, crest, readings

from ecdm_jax import Audit, InputError
from ecdm_jax.audit.expectations import Expectation, Statement
from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.backbone.unet import UNet
from ecdm_jax.config import RepairConfig
from ecdm_jax.diffusion.denoiser import Diffusion
from ecdm_jax.diffusion.paths import PathSampler
from ecdm_jax.repair import run as repair
from ecdm_jax.repair.closed_form import closed_form_lora
from ecdm_jax.repair.lora import initial_lora
from ecdm_jax.repair.redrawing import Redrawn
from ecdm_jax.repair.results import Repair
from ecdm_jax.repair.student import Student
from ecdm_jax.repair.targets import targets_of_audit
from ecdm_jax.tasks.steering import Steerer
from ecdm_jax.training.step import Stepper
from ecdm_jax.weights.files import locate
from ecdm_jax.weights.kohya import kohya_tensors

RELEASED = toy.STORED / "format-1" / "audit"
QUICK = "--train-steps", 3, "--pictures", 8, "--count", 8, "--rank", 2


@pytest.fixture
def trained(ecdm):
    return ecdm._trained


@pytest.fixture
def released(tmp_path):
    """An audit of a folder in the first release's format, which found red tops in the cold class."""
    stored = json.loads((RELEASED / "audit.json").read_text())
    stored["rates"][2]["verdict"] = "finding"
    (tmp_path / "released").mkdir()
    (tmp_path / "released/audit.json").write_text(json.dumps(stored))
    return tmp_path / "released"


def test_diffusers_and_our_loader_apply_the_file_as_it_was_trained_at_any_strength(tmp_path):
    import torch
    from diffusers import StableDiffusionPipeline

    base, rng, path = Backbone("builtin:sketchbirds"), np.random.default_rng(0), tmp_path / "repair.safetensors"
    lora = {name: (down, rng.normal(0, 0.05, up.shape)) for name, (down, up) in initial_lora(base.unet, 4, 0).items()}
    lora = jax.tree.map(lambda x: x.astype(np.float16).astype(np.float32), lora)
    path.write_bytes(base.lora_file(lora, "base", {}))
    latents, context = rng.standard_normal((1, 8, 8, 4), np.float32), rng.standard_normal((1, 32, 64), np.float32)
    run = jax.jit(lambda unet: unet(jax.numpy.asarray(latents), jax.numpy.array([500]), Conditioning(context)))

    assert safe_open(path, "numpy").metadata()["ss_v2"] == "True"
    pipeline = StableDiffusionPipeline.from_pretrained(locate("builtin:sketchbirds"), torch_dtype=torch.float32)
    pipeline.load_lora_weights(tmp_path, weight_name=path.name, adapter_name="repair")
    for strength, ours in ((1, base.with_lora_file(path)), (0.5, Backbone(base.id, loras=[f"{path}:0.5"]))):
        pipeline.set_adapters("repair", strength)
        with torch.no_grad():
            theirs = pipeline.unet(torch.tensor(latents).permute(0, 3, 1, 2), 500, torch.tensor(context)).sample
        trained = base.with_lora({name: (down, strength * up) for name, (down, up) in lora.items()})
        for output in (run(ours.unet), run(trained.unet)):
            assert np.abs(output - theirs.permute(0, 2, 3, 1).numpy()).max() < 1e-4
        assert np.abs(run(base.unet) - run(ours.unet)).max() > 0.01


@pytest.mark.parametrize("model", ["stable-diffusion-v1-5", "stable-diffusion-2-1-base"])
def test_the_keys_at_real_size_are_those_that_the_web_uis_look_for(real_configs, model):
    """ComfyUI flattens diffusers' module paths. AUTOMATIC1111 computes the original checkpoint's from their numbers."""
    import torch
    from diffusers import UNet2DConditionModel

    folder = next(real_configs.rglob(f"{model}/unet")).parent
    network = Backbone(str(folder)).unet_network
    tensors = kohya_tensors(initial_lora(UNet(network.parameter_shapes(), network), 8, 0))
    with torch.device("meta"):
        modules = UNet2DConditionModel.from_config(UNet2DConditionModel.load_config(folder / "unet")).named_modules()
    by_key = {"lora_unet_" + name.replace(".", "_"): module for name, module in modules}
    published = "".join(
        x.read_text() for x in real_configs.rglob("*") if x.is_file() and x.suffix in (".txt", ".json", ".tsv")
    )
    original = set(re.findall(r"model_diffusion_model_(\w+)_weight", published.replace(".", "_")))
    layers = {key.partition(".")[0] for key in tensors}
    assert len(layers) == 16 * 4
    for layer in layers:
        down, up, alpha = (tensors[f"{layer}.{x}"] for x in ("lora_down.weight", "lora_up.weight", "alpha"))
        assert (len(up), down.shape[1]) == by_key[layer].weight.shape
        assert alpha == len(down)
        side, block, place, rest = re.fullmatch(
            r"lora_unet_(down|mid|up)_blocks?_?(\d*)_attentions_(\d)_(.+)", layer
        ).groups()
        number = 3 * int(block or 0) + int(place)
        prefix = {"down": f"input_blocks_{number + 1}", "mid": "middle_block", "up": f"output_blocks_{number}"}[side]
        assert f"{prefix}_1_{rest}" in original


def test_the_closed_form_is_exact_where_the_tokens_leave_room(trained):
    rng, unet = np.random.default_rng(0), trained.backbone.unet
    edited, wanted, held = rng.normal(size=(3, 2, 3, 24))
    kernels = traverse_util.flatten_dict(unet.params, sep=".")
    lora = closed_form_lora(unet, edited, wanted, held, 3.0)
    assert [name[-10:] for name in lora] == ["attn2.to_k", "attn2.to_v"]
    for name, (down, up) in lora.items():
        kernel = np.asarray(kernels[f"{name}.kernel"])
        assert len(up) == 6
        np.testing.assert_allclose(np.r_[edited, held] @ (kernel + down @ up), np.r_[wanted, held] @ kernel, atol=0.01)


def test_the_examples_are_the_teachers_predictions_and_have_the_rates(trained, released, never_abstains, tmp_path):
    steerer = Steerer(PathSampler(trained.generator.sampler(trained.sampling(), 0)), trained.reader, tmp_path)
    (finding,) = targets_of_audit(trained.prior, trained.config.data.prompt_template, Audit.load(released), ())
    redrawn = Redrawn(steerer, trained.prior, finding, [finding.prompt], 32)
    drawn, learned = redrawn.drawn, np.array(list(trained.prior.rates(finding.instruction).values()))
    assert drawn.asked[:, 2].sum() == 0 < learned[2]
    assert np.abs(drawn.asked.mean(0) - learned)[3:].max() < 0.08
    redrawn.drawn = dataclasses.replace(drawn, seen=np.where(np.arange(32)[:, None] < 5, 1, drawn.asked))
    assert len(redrawn.images().indices) == 27

    student = Student(steerer, [drawn], ["other"] * 8, 0, has_edits=True)
    taught, held = student.examples(drawn), student.kept
    assert set(taught.prompts) == {2}
    assert set(held.prompts) == {0, 1}
    assert set(taught.timesteps) - set(drawn.paths.timesteps[0])  # other paths have other timesteps
    noise, some = jax.jit(Diffusion.of(trained.backbone).noise), held.rows(np.array([0, 90, -1]))  # one of each kind
    np.testing.assert_allclose(
        noise(some.latents, some.timesteps, student.conditioning.rows(some.prompts)), some.noise, atol=1e-3
    )
    first, contexts = taught.rows(np.arange(3)), trained.model.conditioning(drawn.asked[:1])
    np.testing.assert_allclose(noise(first.latents, first.timesteps, contexts), first.noise, atol=1e-3)


def proved(before, after, held=0.05, count=128):
    """The proof of a repair that was to give Jays a crest in 0.7 of their images, and hold the Finches."""
    goal = Statement("Jay", "a crest", Expectation(0.7, 0.7, "run", required=True))
    sides = [
        readings(crest(count, jay, 0.7), crest(count, finch, 0.05), seed=0)
        for jay, finch in ((after, held), (before, 0.05))
    ]
    return Repair(lora=Path("lora"), audit=audit(*sides, stated=[goal], strict=True))


@pytest.mark.parametrize(
    ("before", "after", "count", "status", "heading"),
    [
        (0, 0.7, 128, "passed", "Mended"),
        (0, 0.44, 32, "undecided", "Improved"),
        (0, 0.7, 16, "undecided", "Improved"),
        (0, 0.35, 128, "failed", "Improved"),
        (0, 1, 128, "failed", "Improved"),
        (0, 0, 128, "failed", "Not mended"),
        (0.3, 0, 128, "failed", "Not mended"),
    ],
)
def test_a_fault_is_mended_only_if_its_rate_passes(before, after, count, status, heading):
    result = proved(before, after, count=count)
    assert result.status == result.audit.status == json.loads(result.to_json())["status"] == status
    assert result.succeeded == bool(result.mended) == (status == "passed")
    assert bool(result.improved) == (heading == "Improved")
    assert str(result).startswith(f"{status.capitalize()}: {int(status == 'passed')} of 1 shown to be mended")
    assert f"{heading}\n  Jay: a crest went from" in str(result)


@pytest.mark.parametrize(("held", "status", "outcome"), [(0.5, "failed", "regressed"), (0.2, "undecided", "undecided")])
def test_a_held_class_must_be_shown_to_be_unharmed(held, status, outcome):
    result = proved(0, 0.7, held)
    assert result.status == status
    assert [(rate.class_name, rate.concept) for rate in getattr(result, outcome)] == [("Finch", "a crest")]
    assert "all other rates shown to be unharmed" not in str(result)


def test_a_repair_resumes_and_says_what_remains(command, toy_run, toy_backbone, teaches_anything, monkeypatch):
    model = "--run", toy_run, "--model", toy_backbone, "--seed", 4, "--preset", "paper", "--method", "calibrated"
    assert command("audit", *model, "--count", 8, "--margin", 0.15, "--out", "audit")[0] == 0
    Path("never.csv").write_text("class,concept,low,high\ncold,coin,0,0\n")
    Path("checks.csv").write_text(f"image,coin\nimages/{next(Path('audit/images').glob('*-cold-*')).name},1\n")
    only_the_coin = Audit.load("audit").decide(expect="never.csv", verify="checks.csv")
    rates = [
        x if x.expected_from == "table" else dataclasses.replace(x, verdict="measured") for x in only_the_coin.rates
    ]
    stored = only_the_coin.stored
    Audit.of(stored._replace(verdicts=dataclasses.replace(stored.verdicts, rates=rates))).save("audit")
    arguments, take = ("repair", "--from", "audit", *QUICK, "--keep", "<b>a tile", "--json", "--out"), Stepper.__call__
    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "__call__", lambda self: signal.raise_signal(signal.SIGINT) or take(self))
        assert command(*arguments, "fix")[0] == 130
    status, out, err = command(*arguments, "fix")
    result = json.loads(out)
    assert "from step 1" in err
    assert status == {"failed": 1, "undecided": 3}[result["status"]]
    assert [(x["class"], x["concept"]) for x in result["remaining"]] == [("cold", "coin")]
    assert set(result["psnr"]) == {"warm", '"<b>a tile"'}
    page, header = Path("fix/repair.html").read_text(), safe_open(result["lora"], "numpy").metadata()
    assert "0 of 1 shown to be mended" in page
    assert "<b>" not in page
    assert header["ss_sd_model_name"] == toy_backbone.name
    assert json.loads(header["ecdm_findings"])[0]["concept"] == "coin"
    proof = Audit.load("fix/audit")
    assert proof.status == result["status"]
    assert proof.settings["seed"] == 5
    assert proof.settings["sampler"] == "ddim"
    assert proof.margin == 0.15

    assert command(*arguments, "quick", "--method", "closed-form")[0] in (1, 3)
    before = toy.snapshot(Path("fix"))
    monkeypatch.setattr(repair, "train_lora", lambda *_: pytest.fail("it trained again"))
    assert command(*arguments, "fix")[:2] == (status, out)
    assert "is not of this repair" in command(*arguments, "fix", "--guidance", 2)[2]
    assert toy.snapshot(Path("fix")) == before
    drawn = [
        command(
            "generate", "--run", toy_run, "--class", "cold", "--count", 1, "--lora", f"{result['lora']}:{x}", "--out", x
        )
        for x in "09"
    ]
    assert [status for status, _, _ in drawn] == [0, 0]
    assert len({next(Path(x).glob("*.png")).read_bytes() for x in "09"}) == 2


def test_a_stated_share_in_python_is_saved_without_overwriting(ecdm, teaches_anything, tmp_path, outputs):
    result = ecdm.repair(
        classes="warm", settings={"coin": 0.5}, count=8, config=RepairConfig(rank=2, steps=3, pictures=8)
    )
    assert result.lora == outputs / "repair-1/repair.safetensors"
    result.save(tmp_path / "fix")
    assert (tmp_path / "fix/repair.safetensors").read_bytes() == result.lora.read_bytes()
    assert result.audit.against == ecdm._trained.backbone.id
    assert [x.concept for x in result.remaining] == ["coin"]
    (tmp_path / "fix/repair.safetensors").write_text("mine")
    with pytest.raises(InputError, match="is not of this repair"):
        result.save(tmp_path / "fix")


def test_an_audit_with_no_finding_is_nothing_to_repair(command, toy_run, released):
    for arguments in ((RELEASED,), (released, "--class", "warm", "--run", toy_run, "--model", "builtin:sketchbirds")):
        status, out, _ = command("repair", "--from", *arguments)
        assert status == 0
        assert "nothing to repair" in out
        assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--from", "released"], "Name it with --model"),
        (["--from", "."], "holds no finished audit"),
        (["--from", RELEASED, "--set", "coin=1"], "not both"),
        (["--class", "warm"], "Say what to repair"),
        (["--set", "red top=0.7", "--set", "blue top=0.7"], "contradict each other"),
        (["--prompt", "a tile", "--set", "coin=1", "--keep", "a tile"], "contradict each other"),
        (["--set", "coin=1", "--method", "closed-form"], "cannot teach a stated share"),
        (["--set", "coin=1", "--rank", 0], "rank is 0"),
        (["--set", "coin=1", "--model", "builtin:sketchbirds"], "another text encoder"),
        (
            ["--class", "cold", "--set", "light base=0.5", "--pictures", 8],
            "are blank, noise or off-subject",
        ),
    ],
)
def test_bad_input_is_refused_before_training(command, toy_run, released, arguments, cause):
    status, _, err = command("repair", "--run", toy_run, *arguments, "--out", "fix")
    assert (status, cause in " ".join(err.split()), list(Path().rglob("checkpoints"))) == (2, True, []), err


def test_another_latent_space_is_refused(command, toy_run, toy_backbone, tmp_path):
    other = toy.write_backbone(tmp_path / "other", seed=1)
    shutil.copytree(toy_backbone / "text_encoder", other / "text_encoder", dirs_exist_ok=True)
    assert "another latent space" in command("repair", "--run", toy_run, "--model", other, "--set", "coin=1")[2]
