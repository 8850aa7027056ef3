import os
import shutil
import tarfile
import tempfile
from pathlib import Path

# All before JAX is imported.
if "ECDM_DEMO_RUN" not in os.environ:  # the end-to-end checks run as a user would
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")  # see the fixture `devices`
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # toy models spend their time compiling
_scratch = tempfile.TemporaryDirectory()
os.environ.setdefault("ECDM_CACHE", _scratch.name)
os.environ["XDG_STATE_HOME"] = f"{_scratch.name}/state"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{os.environ['ECDM_CACHE']}/jax")
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", f"{_scratch.name}/hypothesis")

import hypothesis  # noqa: E402
import jaxtyping  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402

jaxtyping.install_import_hook("ecdm_jax", "shapes.checked")
hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")

import toy  # noqa: E402
import toy_encoders  # noqa: E402


@pytest.fixture(scope="session", autouse=True)
def one_device():
    import jax

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ecdm_jax.runtime.hosts.local_devices", lambda: jax.local_devices()[:1])
        yield


@pytest.fixture(autouse=True)
def outputs(tmp_path, monkeypatch):
    """Where a call with no `out` keeps its work. The commands keep the relative path that they have imported."""
    import ecdm_jax.cli.commands.serve
    import ecdm_jax.cli.output  # noqa: F401

    monkeypatch.setattr("ecdm_jax.runtime.outputs.OUTPUTS", tmp_path / "outputs")
    return tmp_path / "outputs"


@pytest.fixture(scope="module", autouse=True)
def free_compiled_programs():
    """Each program holds memory maps, and a process that passes Linux's limit of 65,530 crashes."""
    import jax

    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_text().count("\n") > 30_000:
        jax.clear_caches()


@pytest.fixture
def never_abstains(monkeypatch):
    """A random UNet draws noise. With this, a reader takes it for images."""
    from ecdm_jax.readers import energy, interface, screening

    monkeypatch.setattr(screening, "screen", lambda image: interface.READABLE)
    monkeypatch.setattr(screening.Screen, "key", "never abstains")
    monkeypatch.setattr(energy, "screen", lambda image: interface.READABLE)
    monkeypatch.setattr(energy.EnergyReader, "off_subject", lambda _, pictures, __: np.zeros(len(pictures), bool))


@pytest.fixture
def teaches_anything(monkeypatch, never_abstains):
    """A random UNet draws no concept. With this, every teacher passes its first trial."""
    monkeypatch.setattr("ecdm_jax.repair.redrawing.DRAWN_AS_ASKED", 0)
    monkeypatch.setattr("ecdm_jax.tasks.steering.GOOD", 0)
    monkeypatch.setattr("ecdm_jax.tasks.steering.USABLE", 0)


@pytest.fixture
def devices(monkeypatch):
    """Tests see one of the simulated devices, until they call this with another number."""
    import jax

    def use(count):
        assert jax.local_device_count() >= count
        monkeypatch.setattr("ecdm_jax.runtime.hosts.local_devices", lambda: jax.local_devices()[:count])

    return use


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("neither chromium nor google-chrome is installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="session")
def shared():
    if "ECDM_SHARED" not in os.environ:
        pytest.skip("ECDM_SHARED does not name the folder of real data and miniature models")
    return Path(os.environ["ECDM_SHARED"])


@pytest.fixture(scope="session")
def real_configs(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("configs")
    with tarfile.open(shared / "data/stable_diffusion_configs.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def toy_backbone(tmp_path_factory):
    return toy.write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    return toy_encoders.write_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def dinov2(tmp_path_factory):
    return toy_encoders.write_dinov2(tmp_path_factory.mktemp("dinov2"))


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    return toy.write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def toy_config(toy_backbone, toy_data):
    return toy.config(toy_backbone, toy_data)


@pytest.fixture(scope="session")
def toy_run(toy_config, tmp_path_factory):
    from ecdm_jax import train

    return train(toy_config, tmp_path_factory.mktemp("runs") / "toy").folder


@pytest.fixture(scope="session")
def ecdm(toy_run):
    from ecdm_jax import ECDM

    return ECDM.load(toy_run)


@pytest.fixture(scope="session")
def hostile_run(toy_run, tmp_path_factory):
    """The toy run, with names that are markup, a formula and a path."""
    folder = shutil.copytree(toy_run, tmp_path_factory.mktemp("hostile") / "run")
    text = (folder / "run.json").read_text()
    for old, new in toy.HOSTILE.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    (folder / "run.json").write_text(text)
    return folder


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder, and returns its exit status, stdout and stderr."""
    from ecdm_jax.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
