"""Data parallelism: every device has all the weights and takes a shard of each batch's rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.stages import Compiled, Lowered

from jaxformer.batch import Batch
from jaxformer.errors import UserError
from jaxformer.runtime.compiler import get_compiler_options
from jaxformer.runtime.devices import Device


class DataParallel:
    """`devices` are this host's; `device_count` counts those of all hosts."""

    def __init__(self, devices: Sequence[Device]) -> None:
        if jax.process_count() > 1 and len(devices) != jax.local_device_count():
            raise UserError(
                f"A multi-host run uses all devices: leave out --devices {len(devices)}."
            )
        self.devices = devices
        self.device_count = len(devices) * jax.process_count()

    def parallelize(
        self, function: Callable[..., Any], donate: bool = False, constant_count: int = 0
    ) -> Any:
        """Wraps `function(replicated, batch, flag, *constants, axis_name)`.

        Its results are replicated, and so are its `constant_count` constants.
        """
        donate_argnums = (0,) if donate else ()
        if self.device_count == 1:
            return jax.jit(function, donate_argnums=donate_argnums)
        return jax.pmap(
            partial(function, axis_name="devices"),
            axis_name="devices",
            in_axes=(None, 0, 0, *[None] * constant_count),
            out_axes=None,
            donate_argnums=donate_argnums,
            devices=self.devices if jax.process_count() == 1 else None,
        )

    def replicate(self, tree: Any) -> Any:
        """Copies `tree` to every device, for use as a constant. All hosts call it."""
        if self.device_count == 1:
            return jax.device_put(tree)
        flags = np.zeros(len(self.devices), np.int32)
        return self.parallelize(lambda tree, *_, **__: tree)(tree, flags, flags)

    def compile(self, function: Any, lowered: Lowered) -> tuple[Callable[..., Any], Compiled]:
        """Returns what to call in place of a parallelized `function`, and its executable."""
        if jax.process_count() > 1:  # Only `pmap` itself assembles global arrays from all hosts.
            return function, lowered.compile()
        executable = lowered.compile(get_compiler_options(training=True))
        return executable, executable

    def get_local_rows(self, batch_size: int, multiple: int = 1) -> slice:
        """Returns this host's rows of a batch that is padded to `multiple` rows per device."""
        row_count = -(-batch_size // (self.device_count * multiple)) * multiple * len(self.devices)
        return slice(row_count * jax.process_index(), row_count * (jax.process_index() + 1))

    def shard_batch(self, batch: Batch, flag: bool = False) -> tuple[Batch, np.ndarray]:
        """Returns the last two arguments of a parallelized function, from this host's rows."""
        shape = (len(self.devices),) if self.device_count > 1 else ()
        shards = jax.tree.map(lambda x: x.reshape(*shape, -1, x.shape[-1]), batch)
        return shards, np.full(shape, flag, np.int32)
