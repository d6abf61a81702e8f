import os
from pathlib import Path

import keras
import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=12, deadline=None, database=None)
settings.load_profile("quick")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(scope="session")
def shared():
    """The folder with `data/` and `reference/`."""
    folder = os.environ.get("KERAS_CAPSULES_TEST_DATA")
    if not folder or not Path(folder, "reference").is_dir():
        pytest.skip("KERAS_CAPSULES_TEST_DATA does not name the folder of test data")
    return Path(folder)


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
