"""One device or many: `tf.distribute` in one process, and `keras.distribution` on JAX across processes."""

import collections
import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras
import numpy as np

from keras_capsules._kernels import cuda, fast_layers, hardware
from keras_capsules._utils import checks
from keras_capsules._utils.nesting import walk

T = TypeVar("T")
DEVICES = ("one", "all")


def _accelerators() -> list[str]:
    """The names of those that the backend sees."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
        return [f"GPU ({detail.get('device_name', 'unnamed')})" for detail in details]
    if keras.backend.backend() == "torch":
        return [] if hardware.on_cpu() else ["GPU"]
    if hardware.on_cpu():
        return []
    import jax

    return [f"{device.platform.upper()} ({device.device_kind})" for device in jax.devices()]


def _summary(names: list[str]) -> str:
    counted = [name if n == 1 else f"{n} x {name}" for name, n in collections.Counter(names).items()]
    return f"{', '.join(counted) or f'CPU ({os.cpu_count()} cores)'} with {keras.backend.backend()}"


def describe() -> str:
    """The devices that Keras can compute on, such as `CPU (2 cores) with tensorflow`."""
    return _summary(_accelerators())


@contextlib.contextmanager
def using(devices: str = "one", distributed: bool = False) -> Iterator[None]:
    """The scope in which a run builds and trains its models.

    Args:
        devices: `"one"` leaves Keras as it is, and `"all"` takes every GPU of this machine.
        distributed: Join the processes of a Slurm or Open MPI job, and take the devices of all of them.
    """
    backend = keras.backend.backend()
    if checks.choice("devices", devices, DEVICES) == "one" and not distributed:
        yield
    elif backend == "jax":
        if distributed:
            _join_job()
        with keras.distribution.DataParallel().scope():
            yield
    elif distributed:
        raise ValueError("Training on several machines needs JAX. Install it, and set KERAS_BACKEND=jax.")
    elif backend == "tensorflow":
        import tensorflow as tf

        logical = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        # One device needs no strategy, under which Keras would turn XLA off.
        needs_strategy = len(logical) > 1 and not tf.distribute.has_strategy()
        with tf.distribute.MirroredStrategy(logical).scope() if needs_strategy else contextlib.nullcontext():
            yield
    else:
        raise ValueError(f"Training on all devices needs KERAS_BACKEND=tensorflow or jax, but it is {backend}.")


def _join_job() -> None:
    import jax

    if jax.distributed.is_initialized():
        return
    try:
        keras.distribution.initialize()
    except (ValueError, RuntimeError) as error:
        raise ValueError(
            f"Cannot join a distributed job: {str(error).rstrip('.')}. Start one process for each GPU with srun or "
            "mpirun, and train before anything else has used JAX."
        ) from error


class Replicas:
    """The replicas and processes that train one model together."""

    def __init__(self, model: keras.Model | None = None) -> None:
        self.process, self.processes, self.count = 0, 1, 1
        self._strategy, self._distribution = None, keras.distribution.distribution()
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            strategy = tf.distribute.get_strategy() if model is None else model.distribute_strategy
            self.count = strategy.num_replicas_in_sync
            if self.count > 1 or tf.distribute.has_strategy():
                self._strategy = strategy
        elif self._distribution is not None:
            import jax

            self.process, self.processes = jax.process_index(), jax.process_count()
            self.count = self._distribution.device_mesh.devices.size

    def describe(self) -> str:
        """The devices that train, with a word on those that do not."""
        names = _accelerators()
        if self.count > 1:
            processes = f" in {self.processes} processes" * (self.processes > 1)
            return f"{_summary(names[: self.count])}, as {self.count} replicas{processes}"
        if len(names) > 1:
            return f"{_summary(names[:1])}, the first of {len(names)}. To train on all of them, add --devices all"
        reason = None if names or not cuda.has_driver() else cuda.why_no_gpu()
        return _summary(names) + (f". No GPU is used, because {reason}" if reason else "")

    @property
    def writes(self) -> bool:
        """Whether this process is the one that writes files and reports."""
        return self.process == 0

    @property
    def lose_xla(self) -> bool:
        """Whether Keras would compile the step, were it not for the strategy."""
        return self._strategy is not None and not hardware.on_cpu()

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return self._strategy.scope() if self._strategy else contextlib.nullcontext()

    def alone(self, function: Callable[..., T], *args: Any) -> T:
        """Runs `function` on one local device. Both kinds of distribution hold only for their own thread."""
        if self._strategy is None and self._distribution is None:
            return function(*args)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *args).result()

    def shared(self, content: bytes) -> bytes:
        """The first process's `content`, in every process: the others may not see its disk."""
        if self.processes == 1:
            return content
        from jax.experimental.multihost_utils import broadcast_one_to_all

        size = int(broadcast_one_to_all(np.int32(len(content))))
        local = np.frombuffer(content, "uint8") if self.writes else np.zeros(size, "uint8")
        return np.asarray(broadcast_one_to_all(local), "uint8").tobytes() if size else b""

    @contextlib.contextmanager
    def training(self, model: keras.Model, batch_size: int, presharded: bool) -> Iterator[None]:
        """Makes a step on all replicas equal to one step on the whole batch, and a step on one CPU quick."""
        changes: list[tuple[Any, str, Any]] = []
        if self._strategy and self.count > 1:
            # Only while training: JAX refuses a model that is saved with synchronized batch norm.
            norms = (layer for layer in walk(model) if isinstance(layer, keras.layers.BatchNormalization))
            changes += [(layer, "synchronized", True) for layer in norms]
        if self.processes > 1 and presharded:  # `Batches` gives each process its share
            changes.append((self._distribution, "auto_shard_dataset", False))
        before = [(owner, name, getattr(owner, name)) for owner, name, _ in changes]
        for change in changes:
            setattr(*change)
        try:
            with fast_layers.in_place(model, batch_size) if self.count == 1 else contextlib.nullcontext():
                yield
        finally:
            for change in before:
                setattr(*change)
