import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecdm_jax.data.binding import beyond_words, rival_phrases
from ecdm_jax.data.prompt_parts import parts_of


@pytest.mark.parametrize(
    ("prompt", "parts"),
    [
        ("a bus to the left of a banana", ["a bus", "a banana", "a bus to the left of a banana"]),
        ("A photo of a black and white cat.", ["a black and white cat"]),
        ("a dog chasing a cat", ["a dog", "a cat", "a dog chasing a cat"]),
        ("a street without cars --ar 16:9", ["a street", "a street without cars"]),
        ("a man who is not wearing a hat", ["a man", "a man who is not wearing a hat"]),
        ("a cloud shaped like a dog --style raw", ["a cloud", "a cloud shaped like a dog"]),
        ("a statue of St. Francis", ["a statue of St. Francis"]),
        ("masterpiece, (red hair:1.2), <lora:x:1>, 8k", ["red hair"]),
        ('a sign saying "stop, in time"', ['a sign saying "stop, in time"']),
    ],
)
def test_a_prompt_is_taken_apart(prompt, parts):
    assert parts_of(prompt) == parts


@given(st.text(min_size=1))
def test_every_prompt_has_a_part(prompt):
    assert all(parts_of(prompt))


@pytest.mark.parametrize(
    ("kind", "phrases"),
    [
        ("a relation", ["a bus above a banana", "cat left of dog", "a dog chasing a cat", "a cube on a ball"]),
        ("a negation", ["neither a cat nor a dog"]),
        ("written text", ['a sign with "stop"', "a shirt that says hello", "the word open"]),
        (None, ["bags under eyes", "a man wearing a hat", "seen from above", "a cat on a white background", "text"]),
        (None, ["a man's hat", "a dining table", "over-exposed", "a woman in a dress", "5 o'clock shadow"]),
    ],
)
def test_what_a_bag_of_words_cannot_read(kind, phrases):
    assert [beyond_words(phrase) for phrase in phrases] == [kind] * len(phrases)


def test_colours_and_counts_have_rivals():
    assert {"a yellow banana", "an orange banana"} < set(*rival_phrases("a blue banana"))
    assert rival_phrases("two people") == [["one person", "three people", "four people", "five people"]]
    assert "grey hair" not in rival_phrases("gray hair")[0]
    for phrase in ("an orange", "a black and white photo", "a hat", "5 o'clock shadow"):
        assert not rival_phrases(phrase)
