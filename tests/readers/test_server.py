import csv
import json
import os

import pytest
from chat_server import by_colour, chat_server, colour_of, painted
from generators import png
from PIL import Image

from ecdm_jax import InputError, Reader

KEY = "sk-very-secret"


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ECDM_CACHE", str(tmp_path / "cache"))
    with chat_server() as running:
        yield running


@pytest.fixture
def folder(tmp_path):
    for seed in range(12):
        colour = "red" if seed < 9 else "blue"
        png(painted(colour, seed), tmp_path / "pictures" / f"{seed}.png", parameters="a red ball on a table")
    with (tmp_path / "pictures/prompts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["image", "prompt"], *([f"{n}.png", "a red ball on a table"] for n in range(12))])
    return tmp_path / "pictures"


def audit(command, server, folder, *more, model="seer"):
    reader = ("--reader-url", server.url, "--reader-model", model)
    return command("audit", "--images", folder, *reader, "--json", *(more or ("--concept", "red", "--out", "out")))


def test_the_spellings_of_yes_are_added_up_and_set_against_those_of_no(server):
    reader = Reader(["red", "a bus above a blue banana"], reader_url=server.url, reader_model="seer")
    (result,) = reader.read(painted("red", 0))
    assert result.concepts == pytest.approx({"red": 8 / 9, "a bus above a blue banana": 1 / 9})


def test_it_announces_its_requests_caches_the_answers_and_keeps_the_key(command, server, folder, tmp_path):
    status, out, err = audit(command, server, folder)
    assert status == 0
    assert json.loads(out)["rates"][0]["observed"] == 0.75
    assert "Up to 14 requests" in err
    assert len(server.questions) == 14
    assert server.keys == {f"Bearer {KEY}"}
    assert not server.metadata
    audit(command, server, folder, "--concept", "red", "--concept", "blue", "--out", "more")
    assert len(server.questions) == 14 + 2 + 12
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for private in (KEY, server.url):
        assert private.encode() not in written
    assert KEY not in out + err


def test_it_waits_while_the_server_is_busy_and_resumes_after_a_stop(command, server, folder):
    server.error = lambda number, _: (429, "slow down") if number in (1, 2, 6) else number > 10 and (401, "expired")
    assert audit(command, server, folder)[0] == 2
    assert (answered := len(list(folder.parent.glob("cache/replies/*/*/*.json")))) >= 4
    server.error, server.questions = lambda *_: None, []
    status, out, _ = audit(command, server, folder)
    assert status == 0
    assert json.loads(out)["rates"][0]["count"] == 12
    assert len(server.questions) == 2 + 12 - answered


def test_a_server_without_probabilities_is_taken_at_its_word_and_that_is_said(command, server, folder):
    server.error = lambda _, request: request.get("logprobs") and (400, "logprobs are not supported")
    result = json.loads(audit(command, server, folder)[1])
    assert result["rates"][0]["observed"] == 0.75
    assert "no probabilities" in result["notes"][0]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"error": lambda *_: (401, f"{KEY} is wrong")}, "refuses the key"),
        ({"error": lambda *_: (418, f"{KEY} is wrong")}, "status 418"),
        ({"error": lambda *_: (404, "model not found")}, "lacks the model"),
        ({"error": lambda *_: (404, "Not Found")}, "takes no chat requests"),
        ({"error": lambda *_: (307, "moved")}, "takes no chat requests"),
        ({"error": lambda *_: (503, "loading")}, "stays busy"),
        ({"error": lambda *_: (500, "image input is not supported")}, "cannot see images"),
        ({"answer": lambda *_: {"Yes": 0.7, "No": 0.3}}, "cannot see images"),
        ({"answer": lambda *_: {"The": 0.9, "Yes": 0.1}}, "neither yes nor no"),
        ({"delay": 0.5}, "too slow"),
        ({"url": "localhost:1"}, "Write --reader-url as"),
    ],
)
def test_a_server_that_cannot_be_used_is_named_and_no_answer_is_made_up(
    command, server, folder, tmp_path, fault, cause
):
    vars(server).update(fault)
    timeout = 0.2 if "delay" in fault else 60
    status, out, err = audit(command, server, folder, "--concept", "red", "--reader-timeout", timeout)
    assert status == 2
    assert cause in err
    assert KEY not in out + err
    assert not list(tmp_path.rglob("answers"))
    assert not list(tmp_path.rglob("audit.json"))


def test_a_server_that_is_down_or_has_another_model_is_named(command, server, folder):
    assert "lacks the model 'other'. It has: seer" in audit(command, server, folder, model="other")[2]
    server.shutdown()
    server.server_close()
    assert "cannot be reached" in audit(command, server, folder)[2]


def test_an_image_that_gets_no_answer_counts_in_no_rate(command, server, folder):
    def answer(image, question):
        return {"Sorry": 1.0} if colour_of(image) == "blue" and image.width == 48 else by_colour(image, question)

    server.answer = answer
    result = json.loads(audit(command, server, folder)[1])
    assert result["rates"][0]["count"] == 9
    assert [each["reason"] for each in result["skipped"]].count("unanswered") == 3


def test_each_part_of_a_prompt_is_asked_for_and_the_missing_one_is_named(command, server, folder, tmp_path):
    result = json.loads(audit(command, server, folder, "--adherence", "--out", "out")[1])
    images = {each["image"]: each for each in json.loads((tmp_path / "out/audit.json").read_text())["images"]}
    assert list(images["0.png"]["parts"]) == ["a red ball", "a table", "a red ball on a table"]
    assert images["0.png"]["missing"] is None
    assert images["9.png"]["missing"] == "a red ball"
    assert images["9.png"]["adherence"] == pytest.approx((1 / 9 * 8 / 9 * 1 / 9) ** (1 / 3))
    assert result["adherence"]["all"] == 0.75
    assert result["status"] == "undecided"
    assert '"a red ball" in 3 of 12 images' in command("audit", "--from", "out")[1]


def test_a_repair_sends_nothing_to_an_audits_server_unless_it_is_named_again(server, folder):
    audited = Reader("red", reader_url=server.url, reader_model="seer").audit(folder)
    with pytest.raises(InputError, match="was a server"):
        Reader.of_audit(audited)
    assert Reader.of_audit(audited, reader_url=server.url, reader_model="seer").concept_names == ("red",)


@pytest.mark.slow
def test_a_real_server_tells_a_bird_from_a_car(tmp_path):
    if not (url := os.environ.get("ECDM_READER_URL")):
        pytest.skip("ECDM_READER_URL does not name a server with the model smolvlm. tools/serve_smolvlm.sh starts one")
    reader = Reader(["a bird", "a car"], reader_url=url, reader_model="smolvlm", reader_timeout=600)
    (result,) = reader.read(Image.open("examples/birds/royal-jay/00.jpg"))
    assert 0 < result.concepts["a car"] < 0.5 < result.concepts["a bird"] < 1
    with pytest.raises(InputError, match="lacks the model"):
        Reader("a bird", reader_url=url, reader_model="another", reader_timeout=600).read(result.image)


def test_a_corrected_prompt_is_never_given_the_old_answers(command, server, folder):
    audit(command, server, folder, "--adherence", "--out", "out")
    table = folder / "prompts.csv"
    table.write_text(table.read_text().replace("red", "blue"))
    assert "already holds an audit" in audit(command, server, folder, "--adherence", "--out", "out")[2]


def test_a_refused_image_and_a_refusal_that_starts_with_no_are_unanswered(command, server, folder):
    def answer(image, question):
        is_ours = colour_of(image) == "blue" and image.width == 48
        return {"No comment.": 1.0} if is_ours else by_colour(image, question)

    def error(number, request):
        return (request.get("logprobs") and (400, "no logprobs")) or (
            number == 5 and (400, "this image is not allowed")
        )

    server.answer, server.error = answer, error
    result = json.loads(audit(command, server, folder, "--concept", "red", "--reader-requests", 1)[1])
    assert (result["rates"][0]["count"], result["rates"][0]["observed"]) == (8, 1)
