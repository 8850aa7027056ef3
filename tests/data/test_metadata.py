"""Prompts and settings, from wherever a tool keeps them, and what a prompt asks for."""

import json

import pytest
from generators import NEGATIVE, TOOLS, graph, node, png, scene

from ecdm_jax.data.mentions import Mentions
from ecdm_jax.data.pictures.metadata.embedded import parse_text
from ecdm_jax.data.pictures.samples import find_samples

PROMPT = "a café, (red:1.2), (tall:1.1), (old:0.9), 猫"


@pytest.mark.parametrize("tool", TOOLS)
def test_each_tool_gives_the_prompt_and_the_same_settings(tmp_path, tool):
    TOOLS[tool](scene(0), tmp_path, PROMPT, 12, guidance=4.5)
    (file,) = find_samples(tmp_path).files
    settings = file.metadata.settings
    assert file.metadata.prompt == PROMPT
    assert file.metadata.seed == 12
    assert settings["guidance"] == "4.5"
    assert settings["model"] == "dreamy"


def changed(**nodes):
    """The default graph, whose sampler takes its positive conditioning from the node `new`."""
    result = graph("a cat", 1) | nodes
    result["3"]["inputs"]["positive"] = ["new", 0]
    return result


def encoder(text):
    return node("CLIPTextEncode", text=text, clip=["4", 1])


REFINED = graph("a cat", 1) | {
    "10": node("KSampler", seed=2, positive=["11", 0], negative=["6", 0], latent_image=["3", 0]),
    "11": encoder("sharp detail"),
    "8": node("VAEDecode", samples=["10", 0]),
}
FLUX = graph("a cat", 1) | {
    "3": node("SamplerCustomAdvanced", noise=["12", 0], guider=["10", 0], latent_image=["5", 0]),
    "10": node("BasicGuider", model=["4", 0], conditioning=["11", 0]),
    "11": node("FluxGuidance", guidance=3.5, conditioning=["7", 0]),
    "12": node("RandomNoise", noise_seed=1),
}
TWO_OUTPUTS = graph("a cat", 1) | {
    "10": node("KSampler", seed=2, positive=["11", 0], negative=["6", 0], latent_image=["5", 0]),
    "11": encoder("a dog"),
    "12": node("SaveImage", filename_prefix="pets/dog", images=["10", 0]),
}


@pytest.mark.parametrize(
    ("nodes", "name", "prompt"),
    [
        (changed(new=node("ControlNetApplyAdvanced", negative=["6", 0], positive=["7", 0])), "a.png", "a cat"),
        (
            changed(
                new=node("ConditioningCombine", conditioning_1=["7", 0], conditioning_2=["x", 0]), x=encoder("snow")
            ),
            "a.png",
            "a cat, snow",
        ),
        (changed(new=node("CLIPTextEncodeSDXL", text_g="a fox", text_l="a fox")), "a.png", "a fox"),
        (changed(new=encoder(["x", 0]), x=node("PrimitiveStringMultiline", value="a hen")), "a.png", "a hen"),
        (
            changed(new=encoder(["x", 0]), x=node("StringConcatenate", string_a="a", string_b="hen", delimiter=" ")),
            "a.png",
            "a hen",
        ),
        (REFINED, "a.png", "a cat"),
        (FLUX, "a.png", "a cat"),
        (TWO_OUTPUTS, "dog_00001_.png", "a dog"),
        (TWO_OUTPUTS, "ComfyUI_00001_.png", "a cat"),
    ],
)
def test_a_graph_is_followed_to_its_prompt(nodes, name, prompt):
    assert parse_text(json.dumps(nodes), name).prompt == prompt


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (changed(new=encoder(["x", 0]), x=node("Wildcards", text="__animal__", seed=1)), "the node 'Wildcards'"),
        (changed(new=node("ConditioningSetArea", conditioning=["new", 0])), "cannot be followed"),
        (changed(), "cannot be followed"),
        (TWO_OUTPUTS, "draws from several"),
        ({"1": node("SaveImage", images=["2", 0]), "2": encoder(NEGATIVE)}, "no sampler"),
        ({"1": node("KSampler"), "2": [3]}, "damaged"),
        ({"negative_prompt": NEGATIVE}, "names none"),
        ('{"prompt": "a cat", "negative_prompt": "a d', "damaged"),
        ('{"a": ' * 100_000, "damaged"),
        ("a cat " * 10_000, "over the limit"),
    ],
    ids=range(10),
)
def test_a_prompt_that_cannot_be_read_is_never_guessed_at(record, cause):
    found = parse_text(record if isinstance(record, str) else json.dumps(record), "renamed.png")
    assert found.prompt is None
    assert cause in found.problem


@pytest.mark.parametrize(
    ("text", "prompt"),
    [
        (f"Negative prompt: {NEGATIVE}\nSteps: 20, Seed: 1, Size: 8x8", None),
        (f"a cat,\nin snow\nNegative prompt: a dog,\n{NEGATIVE}", "a cat, in snow"),
        ("a cat\nSteps: 20, Seed: 1\nTemplate: a __pet__\nNegative Template: a dog", "a cat"),
        ("{red|blue} hat", "{red|blue} hat"),
        ("a \x1b[31mcat\ud800", "a [31mcat"),
    ],
    ids=range(5),
)
def test_only_the_positive_prompt_is_taken(text, prompt):
    assert parse_text(text, "a.png").prompt == prompt


def test_a_large_compressed_chunk_is_read(tmp_path):
    png(scene(0), tmp_path / "a.png", zipped=True, prompt=graph("a cat", 1), workflow="x" * 2_300_000)
    assert find_samples(tmp_path).files[0].metadata.prompt == "a cat"


@pytest.mark.parametrize(
    ("prompt", "asked"),
    [
        ("A man with a red HAT.", ["a man", "a hat"]),
        ("two men, three dogs and some scarves", ["a man", "a dog", "a scarf"]),
        ("a man, no hat", ["a man"]),
        ("a man without a hat or a scarf", ["a man"]),
        ("a man who isn't wearing a hat, smiling", ["a man", "smiling"]),
        ("no_hat, hat-free, hatless, that dog", ["a dog"]),
        ("a man with no hat and a scarf", ["a man", "a scarf"]),
        ("a man with no hat walking a dog", ["a man", "a dog"]),
        ("a dog instead of a man", ["a dog"]),
        ("a hot dog above an orange", ["a hot dog", "an orange"]),
        ("two teddy bears and a bear", ["a bear"]),
        ("a teddy bear", []),
        ("an orange dog", ["a dog"]),
        ("a woman with no beard", ["no beard"]),
        ("(hat:1.3), (dog:-1) <lora:man:1> --no scarf, beard", ["a hat"]),
    ],
)
def test_what_a_prompt_asks_for(prompt, asked):
    concepts = [
        "a man",
        "a hat",
        "a scarf",
        "a dog",
        "a hot dog",
        "a bear",
        "an orange",
        "smiling",
        "a beard",
        "no beard",
    ]
    assert Mentions(concepts)(prompt) == asked


@pytest.mark.parametrize(
    ("prompt", "is_asked"),
    [
        ("A woman in an orange dress", False),
        ("a woman dressed in orange", False),
        ("an orange and white cat", False),
        ("a black and orange kite", False),
        ("orange flowers, orange juice", False),
        ("the car is orange", False),
        ("an orange evening gown", False),
        ("an orange knitted sweater", False),
        ("an orange-haired woman", False),
        ("an orange-shaped lamp", False),
        ("an orange rolling down a hill", True),
        ("an orange", True),
        ("an orange on a table", True),
        ("an orange sits on a table", True),
        ("an orange and a pear", True),
        ("two oranges", True),
        ("an orange lying in the grass", True),
        ("an orange to the left of a cow", True),
    ],
)
def test_a_colour_is_no_thing(prompt, is_asked):
    assert Mentions(["an orange"])(prompt) == ["an orange"] * is_asked


def test_a_thing_that_only_names_another_is_not_asked_for():
    assert Mentions(["a bus", "a dog"])("a dog at a bus stop") == ["a dog"]


@pytest.mark.parametrize(
    ("new", "slot"),
    [
        (node("ApplyInstantID", model=["4", 0], positive=["7", 0], negative=["6", 0]), 1),
        (node("Efficient Loader", positive="a cat", negative=NEGATIVE), 1),
        (node("InpaintModelConditioning", positive=["7", 0], negative=["6", 0]), 0),
    ],
)
def test_a_node_that_passes_both_prompts_on(new, slot):
    nodes = graph("a cat", 1) | {"new": new}
    nodes["3"]["inputs"] |= {"positive": ["new", slot], "negative": ["new", slot + 1]}
    assert parse_text(json.dumps(nodes), "a.png").prompt == "a cat"


@pytest.mark.parametrize(
    "switch",
    [
        node("ComfySwitchNode", switch=["flag", 0], on_true=["6", 0], on_false=["7", 0]),
        node("ImpactSwitch", select=2, input1=["6", 0], input2=["7", 0]),
        node("Any Switch (rgthree)", any_02=["7", 0], any_03=["6", 0]),
    ],
)
def test_a_switch_gives_the_branch_that_ran(switch):
    nodes = changed(new=switch, flag=node("PrimitiveBoolean", value=False))
    assert parse_text(json.dumps(nodes), "a.png").prompt == "a cat"


def test_a_sweep_of_any_lora_or_of_flux_s_guidance_is_not_pooled():
    def settings(first="a", strength=1.0, guidance=3.5):
        nodes = changed(new=node("FluxGuidance", guidance=guidance, conditioning=["7", 0]))
        nodes["slider"] = node("mxSlider", Xf=0.6)
        nodes["a"] = node("LoraLoader", lora_name=f"{first}.safetensors", strength_model=strength, model=["4", 0])
        nodes["b"] = node("LoraLoader", lora_name="last.safetensors", strength_model=1, model=["a", 0])
        nodes["3"]["inputs"] |= {"model": ["b", 0], "cfg": 1.0}
        return parse_text(json.dumps(nodes), "a.png").settings

    assert [settings(**x)["lora"] for x in ({}, {"first": "b"}, {"strength": 0.5})] == [
        "a + last", "b + last", "a:0.5 + last"
    ]  # fmt: skip
    assert [settings(guidance=x)["guidance"] for x in (2.0, 3.5)] == ["2", "3.5"]
    assert settings(guidance=["slider", 0])["guidance"] == "mxSlider(0.6)"
    assert settings(strength=["slider", 0])["lora"] == "a:mxSlider(0.6) + last"
    forge = "a cat\nSteps: 20, CFG scale: 1, Distilled CFG Scale: 3.5"
    assert parse_text(forge, "a.png").settings["guidance"] == "3.5"


def test_a_text_with_no_weight_is_no_part_of_the_prompt():
    average = node(
        "ConditioningAverage", conditioning_to=["7", 0], conditioning_from=["6", 0], conditioning_to_strength=1
    )
    assert parse_text(json.dumps(changed(new=average)), "a.png").prompt == "a cat"


def test_a_later_sampler_that_draws_afresh_is_no_refiner():
    nodes = graph("a cat", 1) | {"dog": node("CLIPTextEncode", text="a dog")}
    nodes["8"]["inputs"]["samples"] = ["later", 0]

    nodes["empty"] = node("EmptyLatentImage")
    nodes["guided"] = node("ControlNetApply", conditioning=["dog", 0], image=["3", 0])

    def prompt(start):
        later = node("KSampler", positive=["guided", 0], latent_image=[start, 0])
        return parse_text(json.dumps(nodes | {"later": later}), "a.png").prompt

    assert (prompt("3"), prompt("empty")) == ("a cat", None)


@pytest.mark.parametrize("text", ["Prompt: a cat\nSeed: 4\nCFG: 7\nModel: sdxl", "prompt: a cat\nseed: 4"])
def test_settings_below_a_labelled_prompt_are_no_part_of_it(text):
    record = parse_text(text, "a.txt")
    assert (record.prompt, record.seed) == ("a cat", 4)
