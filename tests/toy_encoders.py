"""A random SigLIP and a random DINOv2, as transformers saves them. They share no size with the real ones."""

import json
import string

PREPROCESSING = {"resample": 2, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.2, 0.25]}
SIZES = dict(hidden_size=24, num_hidden_layers=3, num_attention_heads=2)
TOKENS = 80


def _save(model, folder, **preprocessing):
    """Every weight is moved, so that a layer which starts as the identity cannot be left out unnoticed."""
    import torch

    with torch.no_grad():
        for weights in model.parameters():
            weights += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSING | preprocessing))
    return folder


def write_siglip(folder, seed=0):
    import torch
    from tokenizers import Tokenizer, models
    from transformers import SiglipConfig, SiglipModel

    torch.manual_seed(seed)
    letters = ["<pad>", "<unk>", *string.ascii_lowercase, *" .-"]
    special = dict(pad_token_id=0, bos_token_id=None, eos_token_id=None)
    text = dict(SIZES, intermediate_size=40, vocab_size=len(letters), max_position_embeddings=TOKENS, **special)
    vision = dict(SIZES, intermediate_size=40, image_size=12, patch_size=4)
    _save(SiglipModel(SiglipConfig(text_config=text, vision_config=vision)), folder)
    vocabulary = {letter: index for index, letter in enumerate(letters)}
    Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>")).save(str(folder / "tokenizer.json"))
    return folder


def write_dinov2(folder, **options):
    import torch
    from transformers import Dinov2Config, Dinov2Model

    torch.manual_seed(0)
    model = Dinov2Model(Dinov2Config(**SIZES, image_size=35, patch_size=5, **options))
    return _save(model, folder, crop_size={"height": 15, "width": 15})
