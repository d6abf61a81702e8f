"""Nothing is lost: interruptions, repeats, extensions, other settings, full disks and rival processes."""

import errno
import json
import random
import subprocess
import sys
import time

import filelock
import keras
import numpy as np
import pytest
from helpers import environment, numpy, patterns, python, small_model

from keras_capsules.training import hard_train

X, Y = patterns(60, 3)


def run(folder, epochs=(2, 2), seed=0, **options):
    keras.utils.set_random_seed(seed)
    options = {"rotation": 10, "erasing": 0.3, "verbose": False, "x": X, "y": Y} | options
    return hard_train(small_model(), epochs=epochs, out_dir=folder, **options)


def outcome(folder):
    """The final model, and the last state of each phase with its history but for the times."""
    arrays = keras.saving.load_model(folder / "model.keras").get_weights()
    for phase in ("soft", "hard"):
        with np.load(folder / "checkpoints" / f"{phase}.npz") as saved:
            arrays += [saved[key] for key in saved if key != "state"]
            history = json.loads(str(saved["state"]))["history"]
    return [array.tobytes() for array in arrays], [row | {"seconds": 0} for row in history]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, run(folder), outcome(folder)


class Interrupt(keras.callbacks.Callback):
    def __init__(self, epoch):
        super().__init__()
        self.target = epoch

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_begin(self, batch, logs=None):
        if (self.epoch, batch) == (self.target, 2):
            raise KeyboardInterrupt


def test_an_interrupted_run_ends_as_the_unbroken_one(unbroken, tmp_path):
    for epoch in (1, 2, 3):  # within the soft phase, between the phases, and within the hard one
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, callbacks=[Interrupt(epoch)], seed=epoch - 1)
    run(tmp_path, seed=9)
    assert outcome(tmp_path) == unbroken[2]


def test_an_interrupt_in_the_first_epoch_leaves_the_model_as_it_was():
    model = small_model()
    before = numpy(model(X[:2]))
    with pytest.raises(KeyboardInterrupt):
        hard_train(model, X, Y, epochs=1, callbacks=[Interrupt(0)])
    np.testing.assert_array_equal(numpy(model(X[:2])), before)


@pytest.mark.slow
def test_more_epochs_extend_a_run(unbroken, tmp_path):
    for epochs in ((1, 1), (2, 1), (2, 2)):
        run(tmp_path, epochs)
    assert outcome(tmp_path) == unbroken[2] and (tmp_path / "model-before-extension.keras").exists()


def test_a_finished_run_returns_its_result_without_training(unbroken):
    folder, first, _ = unbroken
    again = run(folder, seed=5, callbacks=[Interrupt(0), Interrupt(3)])
    assert again.metrics == first.metrics and not again.model.compiled
    np.testing.assert_array_equal(numpy(again.model(X[:2])), numpy(first.model(X[:2])))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rotation": 5}, "rotation 10.0, not 5.0"),
        ({"x": X[:, ::-1]}, "other data"),
        ({"epochs": (1, 1)}, "more epochs"),
    ],
)
def test_other_settings_do_not_overwrite_a_run(unbroken, change, message):
    with pytest.raises(ValueError, match=f"{message}.*--overwrite"):
        run(unbroken[0], **change)
    assert outcome(unbroken[0]) == unbroken[2]


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    run(tmp_path, 1)
    before = (tmp_path / "checkpoints" / "soft.npz").read_bytes()

    def half_written(path, **_):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", half_written)
    with pytest.raises(OSError, match="No space"):
        run(tmp_path, 2)
    assert [path.read_bytes() for path in (tmp_path / "checkpoints").iterdir()] == [before]


def test_two_processes_cannot_share_a_folder(tmp_path):
    script = "import filelock, sys; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / ".lock"], stdin=-1, stdout=-1) as rival:
        rival.stdout.readline()
        with pytest.raises(ValueError, match="Another process"):
            run(tmp_path)
        rival.kill()
    filelock.FileLock(tmp_path / ".lock").acquire(timeout=5)  # a killed process leaves no stale lock


@pytest.mark.slow
@pytest.mark.parametrize(("kills", "model"), [(1, "cnn"), (10, "dl_capsnet")])
def test_a_run_killed_at_random_moments_ends_as_the_unbroken_one(kills, model, tmp_path):
    np.savez(tmp_path / "set.npz", **dict(zip(("x", "y"), patterns(400, 3, (12, 12, 1)))))
    command = ["-m", "keras_capsules", "train", "--data", tmp_path / "set.npz", "--width", "0.0625"]
    command += ["--model", model, "--epochs", f"{kills + 2},{kills + 2}", "--rotation", "10", "--out"]
    python(*command, tmp_path / "unbroken")
    moments = random.Random(0)
    for _ in range(kills):
        with subprocess.Popen(
            [sys.executable, *command, tmp_path / "killed"], env=environment(), stderr=-1, text=True
        ) as job:
            cue = moments.choice(["Training will", "Epoch", "Epoch", "Epoch"])
            assert any(line.startswith(cue) for line in job.stderr), "the run ended before it could be killed"
            time.sleep(moments.uniform(0, 0.08 * kills))
            job.kill()
    python(*command, tmp_path / "killed")
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "unbroken")
