import ctypes
import gc
import importlib
import os
import platform
import re
import shutil
import sys
from pathlib import Path

import huggingface_hub.constants
import keras
import pytest
from helpers import REVISION, SMALL_BACKBONE
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=12, deadline=None, database=None)
settings.load_profile("quick")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

IN_CI = bool(os.environ.get("CI"))
TEST_DATA = Path(os.environ.get("KERAS_CAPSULES_TEST_DATA") or "no test data")
HAS_TEST_DATA = (TEST_DATA / "reference").is_dir()
BACKEND = keras.backend.backend()
# In CI, a test may skip only for one of these reasons, and only where it holds.
EXPECTED_SKIPS = {
    "KERAS_CAPSULES_TEST_DATA|needs the reference checkpoint": not HAS_TEST_DATA,
    "needs TensorFlow|could not import 'tensorflow'": BACKEND != "tensorflow",
    "needs JAX": BACKEND != "jax",
    "needs PyTorch": BACKEND != "torch",
    "not on JAX": BACKEND == "jax",
    "only Linux": sys.platform != "linux",
    "needs a GPU|concerns (CPUs|x86 CPUs|glibc)|tensorflow_model_server is not on the PATH": True,
}


def pytest_configure():
    """A GPU's TF32 keeps 10 bits of each factor, and would miss the tolerances of float32 by up to 0.002."""
    backend = importlib.import_module(BACKEND)
    if BACKEND == "tensorflow":
        backend.config.experimental.enable_tensor_float_32_execution(False)
    elif BACKEND == "jax":
        backend.config.update("jax_default_matmul_precision", "highest")
    else:
        backend.backends.cudnn.allow_tf32 = False


def pytest_collection_finish():
    """Most of the tests' time is Python that builds graphs, whose many small objects keep the collector busy."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    if BACKEND == "tensorflow":
        from tensorflow.python.util import tf_stack

        # TensorFlow notes the Python stack of every op for its messages, and pytest's stack is deep.
        stack = tf_stack.extract_stack()
        tf_stack.extract_stack = lambda stacklevel=1: stack


def pytest_sessionstart():
    """An installation goes on without a C kernel that does not compile. CI must not."""
    if IN_CI:
        for source in (Path(__file__).parent.parent / "keras_capsules" / "_kernels").glob("*.c"):
            try:
                importlib.import_module(f"keras_capsules._kernels.{source.stem}")
            except ImportError as error:
                raise pytest.UsageError(f"{source.name} is not built ({error}). See pip install -v -e .") from None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Only a test that is marked `network` may reach the Hub, in this process or in one that it starts."""
    huggingface_hub.constants.HF_HUB_OFFLINE = offline = not item.get_closest_marker("network")
    os.environ["HF_HUB_OFFLINE"] = str(int(offline))


def fail_unexpected_skip(report):
    if IN_CI and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not any(holds and re.search(pattern, reason) for pattern, holds in EXPECTED_SKIPS.items()):
            report.outcome, report.longrepr = "failed", f"{reason}\nThat is not in EXPECTED_SKIPS of tests/conftest.py."
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_unexpected_skip((yield))


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(autouse=True, scope="module")
def freed_memory():
    """Keras and TensorFlow keep the graphs of models that are gone, and glibc the pages of those that are freed."""
    yield
    keras.backend.clear_session()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


@pytest.fixture(scope="session")
def shared():
    """The folder with `data/` and `reference/`."""
    if not HAS_TEST_DATA:
        pytest.skip("KERAS_CAPSULES_TEST_DATA does not name the folder of test data")
    return TEST_DATA


@pytest.fixture
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return tmp_path / "hub"


@pytest.fixture
def cached(offline, monkeypatch):
    repository = offline / "models--facebook--dinov2-small"
    shutil.copytree(SMALL_BACKBONE, repository / "snapshots" / REVISION)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(REVISION)


@pytest.fixture
def undrawn(monkeypatch):
    """A comparison's figures are made but not saved, which takes seconds."""
    monkeypatch.setattr("keras_capsules.comparison.figures.save", lambda *_: None)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process: its exit status, standard output and standard error."""
    from keras_capsules.__main__ import main

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return (status, *capsys.readouterr())

    return run
