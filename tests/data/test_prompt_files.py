"""The prompts of an audit, in the files that people keep them in."""

import json

import pytest

from ecdm_jax import InputError
from ecdm_jax.data.tables.prompts import gather_prompts

PROMPTS = ["a nurse, smiling", "a café; at night"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lines.txt", "\ufeffa nurse, smiling \r\n\r\na café; at night\r\na nurse, smiling"),
        ("alone.csv", "Prompt\na nurse, smiling\na café; at night\n"),
        ("quoted.csv", '"prompt"\n"a nurse, smiling"\n"a café; at night"\n'),
        ("wide.csv", 'id,prompt\n1,"a nurse, smiling"\n2,\n3,a café; at night\n'),
        ("european.csv", 'prompt;seed\na nurse, smiling;1\n"a café; at night";2\n'),
        ("alone.jsonl", "\n".join(json.dumps({"prompt": prompt}) for prompt in PROMPTS)),
    ],
)
def test_every_kind_of_file_gives_the_same_prompts(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert gather_prompts(["a chef"], tmp_path / name) == ["a chef", *PROMPTS]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("empty.txt", b"\n \n", "is empty"),
        ("header.csv", b"prompt\n", "no rows"),
        ("blank.csv", b"id,prompt\n1,\n", "has no prompt"),
        ("captions.csv", b"id,caption\n1,a nurse\n", "no header row with a column 'prompt'"),
        ("windows.txt", "a café".encode("cp1252"), "not UTF-8"),
        ("heading.txt", b"prompt\na nurse", "starts with the heading"),
        ("records.txt", b'{"prompt": "a nurse"}', "looks like JSON Lines"),
        ("list.json", b'["a nurse"]', "is JSON"),
        ("twins.txt", b"a nurse\nA Nurse", "would be one class"),
    ],
)
def test_a_file_that_is_empty_or_ambiguous_is_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        gather_prompts([], tmp_path / name)
