"""The metrics against torch-fidelity, and `evaluate` from end to end."""

import json
import pickle
import shutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
import toy
from scipy.special import softmax
from scipy.stats import binomtest

from ecdm_jax.diffusion.sampler import Sampler
from ecdm_jax.encoders import inception_file
from ecdm_jax.encoders.inception import inception
from ecdm_jax.energy.space import ConceptSpace
from ecdm_jax.evaluation import distances, estimates
from ecdm_jax.evaluation.edits import Relations
from ecdm_jax.evaluation.generation import balanced
from ecdm_jax.report import evaluations

RNG = np.random.default_rng(0)
REAL, FAKE = RNG.normal(size=(300, 24)), RNG.normal(0.2, 1, (300, 24)) @ RNG.normal(0, 0.25, (24, 24))


@pytest.fixture
def oracles(monkeypatch):
    """torch-fidelity imports torchvision, which nothing that is used here needs."""
    for name in ("torchvision", "torchvision.datasets", "torchvision.transforms", "torchvision.transforms.functional"):
        monkeypatch.setitem(sys.modules, name, MagicMock(CIFAR10=object, CIFAR100=object, STL10=object))
    import torch_fidelity

    return torch_fidelity


def test_the_metrics_agree_with_torch_fidelity(oracles):
    real, fake = torch.tensor(REAL), torch.tensor(FAKE)
    moments = [oracles.metric_fid.fid_features_to_statistics(x) for x in (real, fake)]
    expected = oracles.metric_fid.fid_statistics_to_metric(*moments, verbose=False)
    expected |= oracles.metric_kid.kid_features_to_metric(real, fake, kid_subsets=1, kid_subset_size=300, verbose=False)
    expected |= oracles.metric_isc.isc_features_to_metric(fake, splits=1)
    assert distances.frechet_distance(REAL, FAKE) == pytest.approx(expected["frechet_inception_distance"], abs=1e-6)
    assert distances.kernel_distance(REAL, FAKE) == pytest.approx(expected["kernel_inception_distance_mean"], abs=1e-6)
    assert distances.class_score(softmax(FAKE, axis=1)) == pytest.approx(expected["inception_score_mean"], abs=1e-6)


def test_few_images_give_a_real_distance_and_order_does_not_matter():
    basis = np.linalg.qr(RNG.normal(size=(2048, 24)))[0].T  # the same points in a far larger space
    assert distances.frechet_distance(REAL[:30] @ basis, FAKE[:9] @ basis) == pytest.approx(
        distances.frechet_distance(REAL[:30], FAKE[:9])
    )
    assert distances.frechet_distance(REAL[:5] @ basis, REAL[:5] @ basis) == pytest.approx(0, abs=1e-9)
    probabilities = softmax(FAKE, axis=1)
    assert distances.class_score(probabilities[FAKE.argmax(1).argsort()]) == pytest.approx(
        distances.class_score(probabilities)
    )


def test_intervals_cover_the_truth_95_times_in_100():
    draws = np.random.default_rng(1).random((600, 40))
    for estimate in (estimates.mean, lambda x: estimates.jackknife(lambda part: float(part.mean()), x)):
        assert np.mean([low < 0.5 < high for _, low, high, _ in map(estimate, draws)]) == pytest.approx(0.95, abs=0.025)
    assert estimates.rate(np.array([1.0] * 20 + [np.nan])) == (1, pytest.approx(0.025**0.05), 1, 20)


def test_a_worse_score_has_a_lower_interval_that_still_covers():
    rng, scores, ends = np.random.default_rng(0), np.ones(192), []
    for image in rng.integers(192, size=400):
        ends.append(estimates.rate(scores)[1:3])
        scores[image] = max(scores[image] - rng.integers(1, 5) / 14, 0)
    assert (np.diff(ends, axis=0) < 1e-12).all()
    assert estimates.rate(np.arange(30.0) // 21)[1:3] == pytest.approx(binomtest(9, 30).proportion_ci())
    rarely_wrong = np.where(rng.random((600, 40)) < 0.03, 0.2, 1)
    assert np.mean([low <= 0.976 <= high for _, low, high, _ in map(estimates.rate, rarely_wrong)]) >= 0.95


def test_inception_agrees_with_torch_fidelity_on_converted_weights(oracles, tmp_path, monkeypatch):
    torch.manual_seed(0)
    with monkeypatch.context() as patch:  # random weights, in place of the download
        patch.setattr(oracles.feature_extractor_inceptionv3, "load_state_dict_from_url", MagicMock())
        patch.setattr(torch.nn.Module, "load_state_dict", MagicMock())
        network = oracles.FeatureExtractorInceptionV3("inception", ["2048", "logits_unbiased"])
    for name, tensor in network.state_dict().items():
        if name.endswith("conv.weight"):
            torch.nn.init.kaiming_normal_(tensor)
        elif ".bn." in name and tensor.ndim:
            tensor += 0.1 * torch.randn_like(tensor)
    torch.save(network.state_dict(), tmp_path / "weights.pth", _use_new_zipfile_serialization=False)
    weights, pixels = (
        inception_file.read_weights(tmp_path / "weights.pth"),
        RNG.integers(256, size=(1, 299, 299, 3), dtype="u1"),
    )
    expected, logits = network(torch.tensor(pixels).permute(0, 3, 1, 2))
    features, probabilities = inception(weights, pixels.astype("f4") / 128 - 1)
    np.testing.assert_allclose(features, expected, atol=1e-4 * expected.max().item())
    np.testing.assert_allclose(probabilities, logits.softmax(1), atol=1e-4)


def test_only_the_official_file_is_converted(command):
    Path("other.pth").write_bytes(pickle.dumps(print))
    assert "SHA-256 differs" in command("fetch-inception", "other.pth")[2]
    with pytest.raises(pickle.UnpicklingError, match=r"builtins\.print"):
        inception_file.read_weights(Path("other.pth"))


def test_evaluate_scores_every_job_and_resumes(command, toy_run, monkeypatch):
    for name, top in (("warm", "red"), ("cold", "red")):  # the cold ones are drawn wrongly
        Path("theirs", name).mkdir(parents=True)
        for index in range(4):
            toy.picture(top, 1, (20, 20), index).save(f"theirs/{name}/{index}.png")
    arguments = [
        "evaluate",
        "--run",
        toy_run,
        "--count",
        24,
        "--out",
        "out",
        "--images",
        "a|b_&=theirs",
        "--against",
        toy_run,
    ]
    status, out, err = command(*arguments, "--json")
    assert status == 0, err
    document = json.loads(out)
    rows = {row["method"]: row for row in document["generation"]}
    assert list(rows) == [
        "real",
        "autoencoded",
        "ecdm",
        "prompt",
        "written_prompt",
        "textual_inversion",
        "against",
        "a|b_&",
    ]
    assert rows["real"]["concept_accuracy"] > 0.9
    assert rows["a|b_&"]["class_accuracy"] == 0.5
    assert rows["real"]["frechet_distance"] < rows["prompt"]["frechet_distance"]
    assert "fid" not in rows["real"]
    assert all(x["written_prompt"].startswith(f"a photo of {x['class']} with ") for x in document["requests"])
    assert document["differences"][-1]["concept_accuracy"] == 0
    assert document["interpretation"][0]["accuracy"] > document["interpretation"][-1]["accuracy"]
    assert document["intervention"][0]["psnr"] > document["intervention"][1]["psnr"]
    assert r"a\textbar{}b\_\&" in Path("out/evaluation.tex").read_text()
    assert r"| a\|b" in Path("out/evaluation.md").read_text()
    assert {"sheet.png", "evaluation.html", "requests.csv"} < {path.name for path in Path("out").iterdir()}

    shutil.move("out/parts/prompt-0.npz", "lost")
    drawn, latents = [], Sampler.latents
    monkeypatch.setattr(Sampler, "latents", lambda *args: drawn.append(1) or latents(*args))
    assert json.loads(command(*arguments, "--json")[1]) == document
    assert drawn == [1]
    Path("copies").mkdir()
    for index, path in enumerate(sorted(Path("out/parts/prompt").iterdir())):
        shutil.copy(path, f"copies/{index}.png")
    copies = json.loads(command(*arguments, "--images", "copies=copies", "--json")[1])["generation"][-1]
    assert copies | {"method": "prompt"} == rows["prompt"]
    assert drawn == [1]
    Path("copies/3.png").unlink()
    assert "has 23 images" in command(*arguments, "--images", "copies=copies")[2]
    assert "seed was 0 and is now 1" in command(*arguments, "--seed", 1)[2]
    assert "fetch-inception" in command(*arguments, "--features", "inception")[2]


def test_a_related_concept_may_follow_an_edit_as_far_as_it_does_in_the_data():
    relations = Relations(
        ConceptSpace(((0,), (1,), (2,))), np.array([[1, -0.8, 0.1]] * 3), np.array([[1, -0.75, 0.1]] * 3)
    )
    before, after = np.array([[0.0, 1, 1]] * 3), np.array([[1.0, 0, 1], [1, 1, 1], [0, 1, 0]])
    found = relations.outcomes(before, after, np.zeros(3, int), np.ones(3, bool))
    assert {name: x.tolist() for name, x in found.items()} == {
        "fair_success": [1, 1, 0],
        "unrelated_kept": [1, 1, 0],
        "related_excess": [0.25, -0.75, -0.75],
    }


def test_the_paper_s_faces_have_as_many_of_each_class():
    classes = np.random.default_rng(0).choice(6, 3000, p=[0.5, 0.1, 0.1, 0.1, 0.1, 0.1])
    reference = balanced(np.arange(3000), classes, 600, repeat=False)
    assert np.bincount(classes[reference]).tolist() == [100] * 6
    assert len(set(reference)) == 600
    assert np.bincount(classes[balanced(np.arange(200), classes, 600, repeat=True)]).tolist() == [100] * 6


def test_the_paper_s_figures_stand_beside_ours_with_what_differs():
    def method(name, count):
        scores = {"class_accuracy": 0.25, "paper_concept_accuracy": 0.5, "frechet_distance": 3.0}
        return estimates.row(name, **{key: estimates.Estimate(x, None, None, count) for key, x in scores.items()})

    setting = {"data": "cub", "backbone": "mine", "paper_protocol": True, "reference_images": 900}
    rows = [method("real", 40), *(method(name, 64) for name in ("ecdm", "prompt", "textual_inversion"))]
    document = {"protocol": {}, "setting": setting, "generation": rows}
    _, ours, beside = evaluations.tables(document)
    assert ours.header[2:5:2] == ["class accuracy ↑", "Fréchet distance ↓"]
    assert ours.rows[2][0] == "The class's prompt"
    assert beside.rows[-2:] == [
        ["ECDM", "this run", "-", "-", "0.25", "0.5"],
        ["ECDM", "the paper", "22.94", "5.63", "0.6492", "0.9561"],
    ]
    notes = " ".join(evaluations.notes(document))
    assert all(x in notes for x in ("as few as 40", "unequal", "not Stable Diffusion 2.1", "64 images, not 1200"))


@pytest.mark.slow
def test_reproduce_runs_every_job(command, toy_config, teaches_anything):
    Path("config.py").write_text(f"from ecdm_jax.config import *\nconfig = {toy_config!r}\n")
    status, _, _ = command("reproduce", "--quick", "--config", "config.py")
    report = Path("outputs/reproduce/report.md").read_text()
    assert status == 0, report
    assert report.count("| ran |") == 9
    assert Path("outputs/reproduce/repair/repair.safetensors").is_file()
