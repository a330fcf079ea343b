"""Dispatches training steps asynchronously, and reads their metrics later."""

import time
from collections import deque
from collections.abc import Iterator
from threading import Event
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxformer.config import TrainConfig
from jaxformer.data.loader import DataLoader
from jaxformer.errors import UserError
from jaxformer.runtime.devices import get_memory_limit, is_cpu
from jaxformer.training.parallel import DataParallel
from jaxformer.training.step import StepMetrics, Trainer, TrainState

ACCELERATOR_QUEUE_DEPTH = 2
"""The steps that may still be running while the host prepares the next batch."""


class StepRunner:
    def __init__(
        self,
        trainer: Trainer,
        state: TrainState,
        loader: DataLoader,
        parallel: DataParallel,
        frozen: Any = None,
    ) -> None:
        self._constants = () if frozen is None else (frozen,)
        self.state, self._config = state, trainer.config
        self._loader, self._parallel = loader, parallel
        if parallel.device_count == 1:
            self.state = jax.tree.map(jnp.array, state)  # A copy that the first step can overwrite.
        self._local_rows = parallel.get_local_rows(loader.batch_size, trainer.config.accumulation)
        self._train_step: Any = parallel.parallelize(
            trainer.train_step, donate=True, constant_count=len(self._constants)
        )

    def compile(self) -> None:
        """Also checks the memory: on a CPU, the process would be killed without an error."""
        row_count = self._local_rows.stop - self._local_rows.start
        row = self._loader.get_batch(0, slice(1))
        batch = jax.tree.map(lambda x: np.broadcast_to(np.int32(0), (row_count, x.shape[1])), row)
        lowered = self._train_step.lower(
            self.state, *self._parallel.shard_batch(batch), *self._constants
        )
        self._train_step, executable = self._parallel.compile(self._train_step, lowered)
        memory, devices = executable.memory_analysis(), self._parallel.devices
        if memory and (limit := get_memory_limit(devices[0])):
            required = memory.temp_size_in_bytes + memory.argument_size_in_bytes
            required *= len(devices) if is_cpu() else 1
            if required > limit:
                sizes = f" (needs {required / 2**30:,.1f} GiB, limit {limit / 2**30:,.1f} GiB)"
                raise make_out_of_memory_error(self._config, sizes)

    def run(self, start: int, end: int, stop_event: Event) -> Iterator[tuple[StepMetrics, float]]:
        """Yields each step's metrics and seconds. `stop_event` on any host stops all hosts."""
        # A CPU gains nothing from a queue, and would reserve memory for each queued step.
        queue_depth = 0 if is_cpu() else ACCELERATOR_QUEUE_DEPTH
        queue: deque[StepMetrics] = deque()
        step, now = start, time.perf_counter()
        while step < end or queue:
            while step < end and len(queue) <= queue_depth:
                batch = self._loader.get_batch(step, self._local_rows)
                shards = self._parallel.shard_batch(batch, stop_event.is_set())
                self.state, metrics = self._train_step(self.state, *shards, *self._constants)
                queue.append(jax.copy_to_host_async(metrics))
                step += 1
            metrics = jax.device_get(queue.popleft())
            if metrics.should_stop:
                end = step
            previous, now = now, time.perf_counter()
            yield metrics, now - previous


def make_out_of_memory_error(config: TrainConfig, sizes: str = "") -> UserError:
    return UserError(
        f"Out of device memory with train.batch_tokens={config.batch_tokens} and "
        f"train.accumulation={config.accumulation}{sizes}.\nLower train.batch_tokens, or keep the "
        "same result by raising train.accumulation or setting train.remat=true."
    )
