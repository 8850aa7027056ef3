"""LoRAs, embeddings, and the other forms in which people have a model, against PyTorch diffusers."""

import re
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
import toy
from diffusers import StableDiffusionPipeline
from diffusers.loaders import single_file_utils as converter
from flax import serialization
from peft import LoraConfig, get_peft_model_state_dict
from safetensors.torch import load_file, save_file

from ecdm_jax import ECDM, InputError, train
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.backbone.unet import Conditioning
from ecdm_jax.config import Model
from ecdm_jax.weights.files import PARTS, locate
from ecdm_jax.weights.tensors import flax_name

MODEL, PROMPT = "builtin:sketchbirds", "a photo of the bird <sks> with red crown"
LATENTS = np.random.default_rng(0).standard_normal((1, 8, 8, 4), np.float32)
CALL = jax.jit(lambda unet, context: unet(*jax.device_put((LATENTS, np.array([400]))), Conditioning(context)))


def ours(**added):
    backbone = Backbone(MODEL, **added)
    return np.asarray(CALL(backbone.unet, backbone.embed([PROMPT])))


@torch.no_grad()
def theirs(pipeline):
    context, _ = pipeline.encode_prompt(PROMPT, "cpu", 1, False)
    return pipeline.unet(torch.tensor(LATENTS).permute(0, 3, 1, 2), 400, context).sample.permute(0, 2, 3, 1).numpy()


def pipeline():
    return StableDiffusionPipeline.from_pretrained(locate(MODEL), torch_dtype=torch.float32)


@pytest.fixture(scope="module")
def lora(tmp_path_factory):
    """One LoRA in two namings, and PyTorch's output with it. alpha is twice the rank, and convolutions are adapted."""
    torch.manual_seed(0)
    folder, model, saved, kohya = tmp_path_factory.mktemp("lora"), pipeline(), {}, {}
    targets = {"unet": ["to_q", "to_v", "to_out.0", "ff.net.2", "conv1"], "text_encoder": ["q_proj", "fc1"]}
    for part, prefix in (("unet", "lora_unet_"), ("text_encoder", "lora_te_text_model_")):
        config = LoraConfig(r=2, lora_alpha=4, target_modules=targets[part], init_lora_weights=False)
        getattr(model, part).add_adapter(config)
        layers = get_peft_model_state_dict(getattr(model, part))
        for tensor in layers.values():
            tensor.mul_(0.3)
        saved |= {f"{part}_lora_layers": layers, f"{part}_lora_adapter_metadata": config.to_dict()}
        for key, tensor in layers.items():
            layer, role = re.fullmatch(r"(?:text_model\.)?(.*)\.lora_(.)\.weight", key).groups()
            name = prefix + layer.replace(".", "_")
            kohya |= {
                f"{name}.lora_{'down' if role == 'A' else 'up'}.weight": tensor,
                f"{name}.alpha": torch.tensor(4.0),
            }
    StableDiffusionPipeline.save_lora_weights(folder / "peft", **saved)
    save_file(kohya, folder / "kohya.safetensors")
    return folder, theirs(model)


@pytest.mark.parametrize("name", ["peft", "peft/pytorch_lora_weights.safetensors", "kohya.safetensors"])
def test_a_lora_agrees_with_pytorch(lora, name, record_property):
    error = np.abs(ours(loras=[str(lora[0] / name)]) - lora[1]).max()
    record_property("lora", float(error))
    assert error < 1e-4 < 0.01 < np.abs(ours() - lora[1]).max()


def test_scales_add_up_and_zero_is_the_base(lora):
    path = lora[0] / "kohya.safetensors"
    np.testing.assert_array_equal(ours(loras=[f"{path}:0"]), ours())
    np.testing.assert_allclose(ours(loras=[f"{path}:0.25", f"{path}:0.75"]), lora[1], atol=1e-4)


@pytest.mark.parametrize("key", ["<sks>", "emb_params"])
def test_an_embedding_of_two_vectors_agrees_with_pytorch(tmp_path, key, record_property):
    model, path = pipeline(), tmp_path / "<sks>.safetensors"
    vectors = torch.randn(2, model.text_encoder.config.hidden_size, generator=torch.manual_seed(0))
    save_file({key: vectors}, path)
    model.load_textual_inversion({"<sks>": vectors})
    error = np.abs(ours(embeddings=[str(path)]) - theirs(model)).max()
    record_property("embedding", float(error))
    assert error < 1e-4 < np.abs(ours() - theirs(model)).max()


KEYS = "lora_unet_mid_block_attentions_0_transformer_blocks_0_attn2_to_k"


def write_lora(path, width=24, layer=KEYS, **more):
    halves = {f"{layer}.lora_down.weight": 5 * torch.eye(2, width), f"{layer}.lora_up.weight": torch.eye(32, 2)}
    save_file(halves | more, path)
    return str(path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 768}, "width 768, and the model 24"),
        ({f"{KEYS}.alpha": torch.ones(1).to(torch.float8_e4m3fn)}, "8-bit"),
        ({"layer": "lora_unet_nowhere"}, "lora_unet_nowhere.*unused"),
        ({f"{KEYS}.dora_scale": torch.ones(1)}, "dora_scale.*unused"),
    ],
)
def test_a_lora_that_does_not_fit_is_refused(toy_backbone, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        Backbone(str(toy_backbone), loras=[write_lora(tmp_path / "lora.safetensors", **options)])


def test_a_wrong_embedding_and_pickles_are_refused(toy_backbone, tmp_path):
    save_file({"<sks>": torch.ones(768)}, tmp_path / "word.safetensors")
    with pytest.raises(InputError, match="width 768, and the model 24"):
        Backbone(str(toy_backbone), embeddings=[str(tmp_path / "word.safetensors")])
    torch.save({}, path := str(tmp_path / "model.ckpt"))
    for model, added in (
        (path, {}),
        (str(toy_backbone), {"loras": [path]}),
        (str(toy_backbone), {"embeddings": [path]}),
    ):
        with pytest.raises(InputError, match=r"pickle(.|\n)*safetensors"):
            Backbone(model, **added)


def test_lora_changes_the_inspected_model_and_backbone_lora_the_run(ecdm, toy_config, tmp_path):
    path = write_lora(tmp_path / "lora.safetensors")
    base, adapted = (
        ecdm.debug(class_name="warm", count=1, model=model)[0].image for model in (None, Model(loras=(path,)))
    )
    assert base.tobytes() != adapted.tobytes()
    run = train(replace(toy_config, steps=2, backbone_lora=(path,)), tmp_path / "run")
    assert ECDM.load(run.folder).debug(class_name="warm", count=1)[0].image.tobytes() == adapted.tobytes()
    write_lora(path, **{f"{KEYS}.alpha": torch.tensor(torch.nan)})
    with pytest.raises(InputError, match="not finite"):
        ecdm.debug(class_name="warm", count=1, model=Model(loras=(path,)))
    with pytest.raises(InputError, match=r"LoRA files .* have changed"):
        ECDM.load(run.folder).generate()


def test_shards_and_msgpack_are_the_same_model(toy_backbone, tmp_path):
    from diffusers import UNet2DConditionModel

    original, copy = Backbone(str(toy_backbone)), shutil.copytree(toy_backbone, tmp_path / "model")
    for part in ("unet", "vae"):
        (copy / part / "diffusion_pytorch_model.safetensors").unlink()
    UNet2DConditionModel.from_pretrained(toy_backbone / "unet").save_pretrained(copy / "unet", max_shard_size="100KB")
    (copy / "vae/diffusion_flax_model.msgpack").write_bytes(serialization.to_bytes(original.vae.params))
    other = Backbone(str(copy))
    assert len(list((copy / "unet").glob("*.safetensors"))) > 1
    assert other.fingerprint.matches(original.fingerprint)
    jax.tree.map(np.testing.assert_array_equal, *((x.unet.params, x.vae.params) for x in (original, other)))


@pytest.fixture(scope="module", params=["sd1", "sd2"])
def single_file(request, real_configs, tmp_path_factory):
    """The real names at the real depth, with narrow layers and random values. Returns the file and its configs."""
    from diffusers import AutoencoderKL, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel

    source = real_configs / ("stable-diffusion-v1-5" if request.param == "sd1" else "stable-diffusion-2-1-base")
    folder = shutil.copytree(source, tmp_path_factory.mktemp("single") / "configs")
    toy.edit_json(
        folder / "unet/config.json", block_out_channels=[32, 64, 96, 96], cross_attention_dim=16, attention_head_dim=2
    )
    toy.edit_json(folder / "vae/config.json", block_out_channels=[32, 64, 96, 96])
    toy.edit_json(folder / "text_encoder/config.json", hidden_size=16, intermediate_size=8, num_attention_heads=2)
    with torch.device("meta"):
        models = {
            "unet": UNet2DConditionModel.from_config(UNet2DConditionModel.load_config(folder / "unet")),
            "vae": AutoencoderKL.from_config(AutoencoderKL.load_config(folder / "vae")),
            "text_encoder": CLIPTextModel(CLIPTextConfig.from_pretrained(folder / "text_encoder")),
        }

    def convert(tensors):
        text = converter.convert_ldm_clip_checkpoint(tensors)
        return {
            "unet": converter.convert_ldm_unet_checkpoint(dict(tensors), models["unet"].config),
            "vae": converter.convert_ldm_vae_checkpoint(dict(tensors), models["vae"].config),
            "text_encoder": text
            or converter.convert_open_clip_checkpoint(models["text_encoder"], tensors, "cond_stage_model.model."),
        }

    # A first pass, on tensors that hold their own index, tells which shape each name needs.
    names = (real_configs / f"single-file-names-{request.param}.txt").read_text().split()
    marked = {
        name: torch.full((48, 16, 1, 1) if ".attn_1." in name else (48, 16), float(i)) for i, name in enumerate(names)
    }
    tensors, generator = {name: torch.zeros(16, 16) for name in names}, torch.manual_seed(0)
    for part, converted in convert(marked).items():
        shapes = {flax_name(key): x.shape for key, x in models[part].state_dict().items()}
        for key, mark in converted.items():
            name, shape = names[int(mark.flatten()[0])], list(shapes.get(flax_name(key), (1, 77)))
            shape[0] *= 3 if "in_proj" in name else 1
            tensors[name] = torch.randn(shape + [1, 1] * (".attn_1." in name and len(shape) == 2), generator=generator)
    save_file(tensors, folder.parent / "model.safetensors")
    return folder.parent / "model.safetensors", folder, convert(load_file(folder.parent / "model.safetensors"))


def test_a_single_file_agrees_with_the_converter_of_diffusers(single_file):
    path, configs, converted = single_file
    backbone = Backbone(str(path), config=str(configs))
    for part in PARTS:
        expected = {
            flax_name(key): x
            for key, x in converted[part].items()
            if not re.search("position_ids|text_projection", key)
        }
        found = {name: x for name, x in backbone.tensors(part).items() if "position_ids" not in name}
        assert found.keys() == expected.keys()
        for name, tensor in found.items():
            np.testing.assert_array_equal(tensor.read().squeeze(), expected[name].squeeze(), name)
        assert getattr(backbone, part).params  # every parameter is found, with its shape
