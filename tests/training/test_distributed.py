import json
import socket
import subprocess
import sys

import keras
import pytest
from helpers import ROOT, environment, needs_tensorflow, python

JOB = ROOT / "tests" / "training" / "distributed_job.py"


def assert_equal_histories(printed):
    alone, together = json.loads(printed.splitlines()[-1])
    for key in ("loss", "val_loss"):
        assert [row[key] for row in together] == pytest.approx([row[key] for row in alone], rel=2e-3)


@needs_tensorflow
@pytest.mark.slow
def test_mirrored_strategy_matches_one_device_and_resumes(tmp_path):
    assert_equal_histories(python(JOB, "mirrored", tmp_path).stdout)
    assert not keras.saving.load_model(tmp_path / "model.keras").get_layer("norm").synchronized


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="needs JAX")
def test_two_jax_processes_match_one_device_and_only_one_writes(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    env = {key: value for key, value in environment().items() if not key.lower().endswith("_proxy")}
    jobs = [
        subprocess.Popen([sys.executable, JOB, "jax", tmp_path / rank, port, rank], env=env, stdout=-1, text=True)
        for rank in "01"
    ]
    try:
        for job in jobs:
            assert_equal_histories(job.communicate(timeout=300)[0])
    finally:
        for job in jobs:
            job.kill()
    assert (tmp_path / "0" / "model.keras").exists() and not (tmp_path / "1").exists()
