"""Prompts are other people's text: any of it can be read, and what it asks for does not depend on its dress."""

import json

from hypothesis import given
from hypothesis import strategies as st

from ecdm_jax.data.mentions import Mentions
from ecdm_jax.data.pictures.metadata.embedded import parse_text

CONCEPTS = ["a hat", "a dog", "a red scarf", "an umbrella"]
SOME_CONCEPTS = st.lists(st.sampled_from(CONCEPTS), unique=True)
PROMPTS = st.lists(st.text("abé猫(),:.|<>1", min_size=1, max_size=6), min_size=1, max_size=6).map(" ".join)
NAMES = st.sampled_from(["class_type", "inputs", "positive", "text", "prompt", "image", "seed", "1", "KSampler"])
JSON = st.recursive(
    st.none() | st.integers(0, 2) | NAMES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


@given(prompt=PROMPTS, negative=PROMPTS, seed=st.integers(0, 2**64 - 1))
def test_a_web_ui_s_record_gives_its_prompt_and_seed(prompt, negative, seed):
    found = parse_text(f"{prompt}\nNegative prompt: {negative}\nSteps: 20, Seed: {seed}, CFG scale: 7.0", "a.png")
    assert found.prompt == prompt
    assert found.seed == seed


@given(text=st.text('{}": a\0\n\u202e', max_size=20) | JSON.map(json.dumps))
def test_any_record_gives_a_printable_prompt_or_none(text):
    prompt = parse_text(text, "a.png").prompt
    assert prompt is None or prompt.isprintable()


@given(asked=SOME_CONCEPTS, case=st.sampled_from([str.lower, str.upper, str.title]))
def test_a_prompt_asks_for_what_it_lists(asked, case):
    assert Mentions(CONCEPTS)(case(", ".join(["a photo", *asked]))) == asked


@given(named=SOME_CONCEPTS, form=st.sampled_from(["without {}", "({}:-1)", "<lora:{}:1>", "--no {}"]))
def test_a_prompt_does_not_ask_for_what_it_rules_out(named, form):
    assert Mentions(CONCEPTS)(", ".join(["a photo", *map(form.format, named)])) == []
