"""LoRAs, embeddings, and the other forms in which people have a model, against PyTorch diffusers."""

import json
import re
import shutil
from dataclasses import replace

import jax
import numpy as np
import pytest
import torch
from diffusers import StableDiffusionPipeline
from flax import serialization
from peft import LoHaConfig, LoKrConfig, LoraConfig, get_peft_model_state_dict, inject_adapter_in_model
from safetensors.torch import save_file

from ecdm_jax import ECDM, InputError, train
from ecdm_jax.backbone.conditioning import Conditioning
from ecdm_jax.backbone.model import Backbone
from ecdm_jax.config import Model
from ecdm_jax.weights.files import locate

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


@pytest.mark.parametrize("key", ["<sks>", "emb_params", "emp_params"])
def test_an_embedding_of_two_vectors_agrees_with_pytorch(tmp_path, key, record_property):
    model, path = pipeline(), tmp_path / "<sks>.safetensors"
    vectors = torch.randn(2, model.text_encoder.config.hidden_size, generator=torch.manual_seed(0))
    save_file({key: vectors}, path)
    model.load_textual_inversion({"<sks>": vectors})
    error = np.abs(ours(embeddings=[str(path)]) - theirs(model)).max()
    record_property("embedding", float(error))
    assert error < 1e-4 < np.abs(ours() - theirs(model)).max()


@pytest.mark.parametrize("kind", ["dora", "loha", "lokr"])
@torch.no_grad()
def test_dora_and_lycoris_agree_with_peft(tmp_path, kind):
    torch.manual_seed(0)
    model, layers = pipeline(), ["to_q", "to_k", "conv1"]
    factored = {"r": 2, "alpha": 4, "target_modules": layers, "use_effective_conv2d": True}
    config = {
        "dora": LoraConfig(r=2, lora_alpha=4, target_modules=layers, use_dora=True),
        "loha": LoHaConfig(**factored),
        "lokr": LoKrConfig(**factored),
    }[kind]
    inject_adapter_in_model(config, model.unet)
    renamed = {"lora_A": "lora_down.weight", "lora_B": "lora_up.weight", "lora_magnitude_vector": "dora_scale"}
    stored = {}
    for key, tensor in model.unet.named_parameters():
        if match := re.fullmatch(r"(.*)\.(\w+)\.default(\.weight)?", key):
            name, role = "lora_unet_" + match[1].replace(".", "_"), renamed.get(match[2], match[2])
            tensor.copy_(tensor * 1.1 if role == "dora_scale" else 0.15 * torch.randn_like(tensor))
            values = tensor.reshape(-1, 1) if role == "dora_scale" and tensor.ndim == 1 else tensor
            stored |= {
                f"{name}.{role}": values.transpose(0, 1).contiguous()
                if role == "dora_scale" and values.ndim == 4
                else values,
                f"{name}.alpha": torch.tensor(4.0),
            }
    save_file(stored, tmp_path / "adapter.safetensors")
    expected = theirs(model)
    assert np.abs(ours(loras=[str(tmp_path / "adapter.safetensors")]) - expected).max() < 1e-4
    assert np.abs(ours() - expected).max() > 0.01


@torch.no_grad()
def test_a_lora_brings_its_clip_skip_and_its_embeddings(tmp_path, caplog):
    model, path = pipeline(), tmp_path / "lora.safetensors"
    vectors = torch.randn(2, 64, generator=torch.manual_seed(0))
    halves = {f"{KEYS}.lora_down.weight": torch.zeros(2, 64), f"{KEYS}.lora_up.weight": torch.zeros(128, 2)}
    save_file(halves | {"bundle_emb.<sks>.string_to_param.*": vectors}, path, {"ss_clip_skip": "2"})
    model.load_textual_inversion({"<sks>": vectors})
    ids = model.tokenizer(
        model.maybe_convert_prompt(PROMPT, model.tokenizer), padding="max_length", return_tensors="pt"
    )
    states = model.text_encoder(ids.input_ids, output_hidden_states=True).hidden_states
    caplog.set_level("INFO")
    for given, layer in ((None, -2), (1, -1)):
        found = Backbone(MODEL, loras=[str(path)], clip_skip=given).embed([PROMPT])
        np.testing.assert_allclose(found, model.text_encoder.final_layer_norm(states[layer]), atol=1e-4)
    assert caplog.text.count("CLIP skip is 2") == 1


def test_a_renamed_peft_lora_is_merged_as_its_config_says_or_refused(toy_backbone, tmp_path):
    layer = "base_model.model.mid_block.attentions.0.transformer_blocks.0.attn2.to_k"
    halves = {f"{layer}.lora_A.weight": torch.eye(2, 24), f"{layer}.lora_B.weight": torch.eye(32, 2)}
    save_file(halves, path := tmp_path / "renamed.safetensors")

    def weights(*loras):
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(Backbone(str(toy_backbone), loras=loras).unet)])

    with pytest.raises(InputError, match="its alpha is unknown"):
        weights(str(path))

    def change(**config):
        (tmp_path / "adapter_config.json").write_text(json.dumps({"r": 2, "lora_alpha": 1} | config))
        return np.abs(weights(str(path)) - weights()).max()

    def key():
        return Backbone(str(toy_backbone), loras=[str(path)]).key

    assert change() == pytest.approx(0.5)
    earlier = key()
    assert change(alpha_pattern={r"attn1\.to_k": 8, r"^mid_block\..*attn\d\.to_[kv]": 4}) == pytest.approx(2)
    assert key() != earlier
    assert change(**LoraConfig(r=2, lora_alpha=1).to_dict()) == pytest.approx(0.5)
    refused = {"init_lora_weights": "pissa_niter_4", "use_qalora": True, "lora_alpha": None, "alpha_pattern": {"(": 1}}
    for (option, value), cause in zip(
        refused.items(), ("no plain LoRA", "use_qalora", "unknown", "regular"), strict=True
    ):
        with pytest.raises(InputError, match=cause):
            change(**{option: value})


def test_the_namings_of_comfyui_and_lycoris_are_kohyas(tmp_path):
    attention, text = (
        "mid_block_attentions_0_transformer_blocks_0_attn2_to_k",
        "text_model.encoder.layers.0.self_attn.q_proj",
    )
    namings = [
        (f"lora_unet_{attention}", f"lora_te_{text.replace('.', '_')}"),
        ("diffusion_model.middle_block.1.transformer_blocks.0.attn2.to_k", f"text_encoders.clip_h.transformer.{text}"),
        (f"lycoris_{attention}", f"text_encoders.clip_l.transformer.{text}"),
    ]
    base, changed = Backbone("builtin:sketchbirds"), []
    rows = base.tensors("unet")["mid_block.attentions_0.transformer_blocks_0.attn2.to_k.weight"].shape[0]
    for number, layers in enumerate(namings):
        tensors = {f"{layer}.lora_down.weight": torch.eye(2, 64) for layer in layers}
        tensors |= {f"{layer}.lora_up.weight": torch.eye(n, 2) for layer, n in zip(layers, (rows, 64), strict=True)}
        save_file(tensors, tmp_path / f"{number}.safetensors")
        model = Backbone("builtin:sketchbirds", loras=[str(tmp_path / f"{number}.safetensors")])
        pairs = zip(*(jax.tree.leaves((x.unet.params, x.text_encoder.params)) for x in (model, base)), strict=True)
        changed.append([place for place, (new, old) in enumerate(pairs) if (np.asarray(new) != np.asarray(old)).any()])
    assert len(changed[0]) == 2
    assert changed[0] == changed[1] == changed[2]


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
        ({f"{KEYS}.oft_blocks": torch.ones(1)}, "oft_blocks.*unused"),
        ({"width": 2048}, r"a LoRA for SDXL(.|\n)*audit --images"),
        ({"layer": "lora_unet_double_blocks_0_img_attn_proj"}, r"a LoRA for FLUX(.|\n)*audit --images"),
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
