import json
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest
from helpers import ROOT, environment, needs_tensorflow, patterns, python

JOB = ROOT / "tests" / "training" / "distributed_job.py"
LOCAL = {key: value for key, value in environment().items() if not key.lower().endswith("_proxy")}
TWO_DEVICES = """
import sys, tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from keras_capsules._cli.main import main
sys.exit(main())
"""
needs_jax = pytest.mark.skipif(keras.backend.backend() != "jax", reason="needs JAX")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def tiny_run(folder):
    x, y = patterns(24, 2, (17, 17, 1))
    np.savez(folder / "set.npz", x=x, y=y)
    return [
        "train",
        "--data",
        folder / "set.npz",
        "--model",
        "capsnet",
        "--width",
        "0.03",
        "--no-decoder",
        "--epochs",
        "1,0",
    ]


def assert_equal_histories(printed):
    alone, together = json.loads(printed.splitlines()[-1])
    for key in ("loss", "val_loss"):
        assert [row[key] for row in together] == pytest.approx([row[key] for row in alone], rel=2e-3)


@needs_tensorflow
@pytest.mark.slow
def test_mirrored_strategy_matches_one_device_and_resumes(tmp_path):
    assert_equal_histories(python(JOB, "mirrored", tmp_path).stdout)
    assert not keras.saving.load_model(tmp_path / "model.keras").get_layer("norm").synchronized


@needs_tensorflow
@pytest.mark.slow
def test_the_command_trains_on_all_devices(tmp_path):
    log = python("-c", TWO_DEVICES, *tiny_run(tmp_path), "--devices", "all", "--out", tmp_path / "run").stderr
    assert "as 2 replicas" in log and (tmp_path / "run" / "model.keras").exists()


@needs_jax
@pytest.mark.slow
def test_the_command_joins_a_slurm_job(tmp_path):
    command, port = [sys.executable, "-m", "keras_capsules", *tiny_run(tmp_path), "--distributed"], free_port()
    slurm = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    env = LOCAL | slurm | {"JAX_COORDINATOR_PORT": port, "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    jobs = [
        subprocess.Popen(
            [*command, "--out", tmp_path / rank],
            env=env | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
            stderr=-1,
            text=True,
        )
        for rank in "01"
    ]
    try:
        logs = [job.communicate(timeout=300)[1] for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    assert "as 2 replicas in 2 processes" in logs[0] and [job.returncode for job in jobs] == [0, 0], logs
    assert (tmp_path / "0" / "model.keras").exists() and not (tmp_path / "1").exists()


@needs_jax
def test_two_jax_processes_match_one_device_and_only_one_writes(tmp_path):
    port, env = free_port(), LOCAL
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
