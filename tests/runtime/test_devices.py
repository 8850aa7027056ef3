"""Results do not depend on how the work is spread over batches, devices and hosts."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
import toy

from ecdm_jax import ECDM, train
from ecdm_jax.config import Optimiser
from ecdm_jax.runtime.runs import Run
from ecdm_jax.training.ecdm import ECDMRecipe


@pytest.fixture(scope="module")
def short(toy_config):
    return replace(toy_config, steps=10, optimiser=Optimiser(1e-3, "constant"))


@pytest.fixture(scope="module")
def on_one_device(short, tmp_path_factory):
    return train(short, tmp_path_factory.mktemp("one"))


def assert_same_parameters(run, other):
    ours, theirs = (each.load_step()["params"] for each in (run, other))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)


def test_a_run_moves_from_four_devices_to_two_that_accumulate_to_one(
    short, on_one_device, tmp_path, devices, monkeypatch
):
    monkeypatch.setattr(ECDMRecipe, "calibrate", lambda *_: {"skipped": 1})
    for count, steps, accumulate in ((4, 4, 1), (2, 7, 2), (1, 10, 1)):
        devices(count)
        run = train(replace(short, steps=steps, accumulate=accumulate), tmp_path)
    assert_same_parameters(run, on_one_device)


def test_inference_agrees_across_batch_sizes_and_devices(ecdm, toy_run, devices):
    def answers(model):
        images = [result.image for result in model.generate("cold", count=5, seed=3)]
        return np.stack(images).astype(int), [toy.values(x) for x in model.interpret([toy.picture("red", 1)] * 3)]

    pixels, readings = answers(ecdm)
    devices(4)
    other_pixels, other_readings = answers(ECDM.load(toy_run, batch_size=3))
    assert np.abs(pixels - other_pixels).max() <= 1
    np.testing.assert_allclose(readings, other_readings, atol=1e-4)


def on_two_hosts(*arguments):
    """Returns what the first host printed."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        flags = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--hosts", "2", "--host-index"]
    command, environment = (
        [sys.executable, toy.ROOT / "infer.py", *map(str, arguments), *flags],
        os.environ | {"JAX_NUM_CPU_DEVICES": "1"},
    )
    hosts = [subprocess.Popen([*command, index], env=environment, stdout=subprocess.PIPE, text=True) for index in "01"]
    try:
        printed = [host.communicate(timeout=400)[0] for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    assert [host.returncode for host in hosts] == [0, 0]
    return printed[0]


@pytest.mark.slow
def test_two_hosts_train_and_audit_as_one_does(short, on_one_device, tmp_path):
    (tmp_path / "config.py").write_text(f"from ecdm_jax.config import *\nconfig = {short!r}\n")
    on_two_hosts("train", "--config", tmp_path / "config.py", "--out", tmp_path / "run")
    assert_same_parameters(Run.open(tmp_path / "run"), on_one_device)

    printed = on_two_hosts("audit", "--run", on_one_device.folder, "--count", 12, "--out", tmp_path / "audit", "--json")
    assert "findings" in json.loads(printed)
    shared = [list(x["concepts"].values()) for x in json.loads((tmp_path / "audit/audit.json").read_text())["images"]]
    alone = [toy.values(sample) for sample in ECDM.load(on_one_device.folder).audit(count=12).samples]
    np.testing.assert_allclose(shared, alone, atol=1e-4)
