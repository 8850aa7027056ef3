"""run.json gives back the run that was written."""

import json
import shutil

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from ecdm_jax import InputError, config
from ecdm_jax.concepts import Vocabulary, fold
from ecdm_jax.runtime.run_format import FORMAT
from ecdm_jax.runtime.runs import Run

NAMES = st.text('ab é猫"\\_', min_size=1, max_size=6) | st.sampled_from(["doubt", "recompute", "label_noise"])
SOME_NAMES = st.lists(NAMES, max_size=3, unique_by=fold).map(tuple)
SHARES = st.floats(0, 0.45)
DATA = st.one_of(
    st.builds(config.Folder, path=st.none() | NAMES, concept=SOME_NAMES, test_share=SHARES),
    st.builds(config.Sketchbirds, count=st.integers(8, 99), image_size=st.none() | st.integers(8, 512)),
    st.builds(config.CUB, labels=st.sampled_from(["class", "image"])),
    st.builds(config.AWA2, all_concepts=st.booleans()),
    st.builds(config.CelebAHQ, all_classes=st.booleans()),
)
ECDM_CONFIGS = st.builds(
    config.Config,
    data=DATA,
    backbone_lora=SOME_NAMES,
    gradient_checkpointing=st.booleans(),
    method=st.builds(config.Method, label_noise=SHARES),
    calibration=st.builds(config.Calibration, encoders=SOME_NAMES),
    prediction_type=st.sampled_from([None, "epsilon", "v_prediction"]),
    clip_skip=st.none() | st.integers(1, 3),
)
ECBM_CONFIGS = st.builds(config.ECBMConfig, data=DATA, method=st.builds(config.Bottleneck, dropout=SHARES))
CONFIGS = ECDM_CONFIGS | ECDM_CONFIGS.map(config.Config.with_paper_preset) | ECBM_CONFIGS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("run")


@given(settings=CONFIGS, concepts=SOME_NAMES, classes=SOME_NAMES)
def test_a_run_opens_as_it_was_written(folder, settings, concepts, classes):
    vocabulary = Vocabulary(concepts, classes, groups=(concepts,), aliases=tuple((f"<{x}>", x) for x in classes))
    data = {"caveats": dict.fromkeys(concepts, "constant"), "model_labelled": list(concepts)}
    run = Run(folder, settings, vocabulary, {"id": "backbone"}, data)
    run.write()
    assert Run.open(folder) == run


@pytest.mark.parametrize("kind", ["ecdm", "ecbm"])
@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_run_is_written_again_with_all_its_keys(tmp_path, number, kind):
    path = shutil.copy(toy.STORED / f"format-{number}" / kind / "run.json", tmp_path / "run.json")
    before, run = json.loads(path.read_text())["config"], Run.open(tmp_path)
    run.write()
    after = json.loads(path.read_text())["config"]
    assert Run.open(tmp_path) == run
    assert before.keys() <= after.keys()
    assert before["method"].items() <= after["method"].items()


@pytest.mark.parametrize("change", [{"precision": "half"}, {"stepz": 3}, {"method": 7}, {"data": {"source": "?"}}])
def test_a_damaged_config_is_named(tmp_path, change):
    path = shutil.copy(toy.STORED / "format-2/ecdm/run.json", tmp_path / "run.json")
    toy.edit_json(path, config=json.loads(path.read_text())["config"] | change)
    with pytest.raises(InputError, match=r"run\.json is damaged"):
        Run.open(tmp_path)
