"""Convert SmolVLM to the two GGUF files that llama.cpp serves, for testing `--reader-url` against a real server.

python tools/smolvlm_to_gguf.py HuggingFaceTB/SmolVLM-256M-Instruct FOLDER
llama-server --model FOLDER/model.gguf --mmproj FOLDER/vision.gguf --alias smolvlm

It needs `pip install gguf`. An image is read whole at 512 px, and not in 17 tiles, which a CPU would take long over.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import torch
from einops import rearrange
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

TEXT_PREFIX = "model.text_model."


def write_language_model(source: Path, tensors: dict[str, torch.Tensor], config: dict[str, Any], path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    add_tokenizer(writer, source)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbouring pairs, and not halves
            tensor = rearrange(tensor, "(head half i) x -> (head i half) x", half=2, i=config["head_dim"] // 2)
        add_tensor(writer, names, name.replace(TEXT_PREFIX, "model."), tensor)
    finish(writer)


def add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_bytes())
    special = {each["content"]: each["id"] for each in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | special
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)


def write_vision_model(tensors: dict[str, torch.Tensor], config: dict[str, Any], path: Path) -> None:
    vision, writer = config["vision_config"], gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_preproc_image_size(0)  # no tiles
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, tensor in tensors.items():
        add_tensor(writer, names, name, tensor)
    finish(writer)


def add_tensor(writer: gguf.GGUFWriter, names: gguf.TensorNameMap, name: str, tensor: torch.Tensor) -> None:
    """The matrices stay in bfloat16, as they are published."""
    name = names.get_name(name, try_suffixes=(".weight", ".bias"))
    if tensor.ndim == 2 and "position" not in name:
        writer.add_tensor(name, tensor.bfloat16().view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
    else:
        writer.add_tensor(name, tensor.float().numpy())


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(model: str, folder: Path) -> None:
    source = Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    config, tensors = json.loads((source / "config.json").read_bytes()), load_file(source / "model.safetensors")
    text = {name: tensor for name, tensor in tensors.items() if name.startswith((TEXT_PREFIX, "lm_head"))}
    folder.mkdir(parents=True, exist_ok=True)
    write_language_model(source, text, config["text_config"], folder / "model.gguf")
    write_vision_model({name: x for name, x in tensors.items() if name not in text}, config, folder / "vision.gguf")


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
