"""The records that real tools wrote. real_prompts.json has a hash of each right prompt, as the prompts are not ours.

There, null is a file that records no prompt, and "unread" one that does, but which we can only give a reason for.
"""

import json
import tarfile
from pathlib import Path

import pytest

from ecdm_jax.data.pictures.files import examine
from ecdm_jax.data.pictures.metadata.embedded import parse_text
from ecdm_jax.runtime.storage import digest

RIGHT = json.loads(Path(__file__).with_name("real_prompts.json").read_text())


@pytest.fixture(scope="module")
def records(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("metadata")
    with tarfile.open(shared / "data/generator_metadata.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    paths = {folder / "generator_metadata" / name: name for name in RIGHT}
    files, unreadable = examine([path for path in paths if path.suffix != ".json"])
    assert not unreadable
    graphs = {name: parse_text(path.read_text(), path.name) for path, name in paths.items() if path.suffix == ".json"}
    return graphs | {paths[file.path]: file.metadata for file in files}


def test_no_prompt_is_wrong_and_few_are_missing(records):
    found = {name: record.prompt and digest(record.prompt)[:8] for name, record in records.items()}
    assert found == {name: None if right == "unread" else right for name, right in RIGHT.items()}
    assert all(records[name].problem for name, right in RIGHT.items() if right == "unread")
    assert sum(map(bool, found.values())) >= 0.95 * sum(map(bool, RIGHT.values()))


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("ComfyUI_examples/flux/flux_dev_checkpoint_example.png", "guidance", "3.5"),
        ("ComfyUI_examples/flux/flux_fill_inpaint_example.png", "guidance", "30"),
        ("cog-comfyui/xlabs_flux_controlnet_api.json", "guidance", "4"),
        ("ComfyUI_examples/lora/lora_multiple.png", "lora", "epiNoiseoffset_v2 + theovercomer8sContrastFix_sd15"),
        ("sd-metadata/samples/png/comfyui-comfyroll.png", "lora", None),  # they are switched off
        ("sd-metadata/samples/png/comfyui-comfy-image-saver.png", "guidance", "5"),  # and not the placeholder's 8
        ("sd-metadata/samples/jpg/comfyui-comfy-image-saver.jpeg", "seed", None),
        ("sd-metadata/samples/jpg/swarmui.jpg", "guidance", "7"),
        ("sd-metadata/samples/webp/novelai-curated.webp", "steps", "23"),
    ],
)
def test_settings(records, name, setting, value):
    assert records[name].settings.get(setting) == value
