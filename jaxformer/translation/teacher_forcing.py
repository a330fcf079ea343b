"""Runs the model on given sentence pairs, for their probabilities and their attention."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxformer.batch import Batch
from jaxformer.data.packing import pack_pairs
from jaxformer.inference.engine import Engine
from jaxformer.inference.scheduler import halve_batch_size
from jaxformer.model.ensemble import split_members
from jaxformer.model.transformer import Params, Transformer
from jaxformer.runtime.compilation_cache import get_executable
from jaxformer.runtime.compiler import get_compiler_options

_BATCH_TOKENS = 1024
_MIN_SEQ_LEN = 64
_MIN_PRECOMPILED_SEQ_LEN = 128


class ForcedPair(NamedTuple):
    log_probs: Float[np.ndarray, " target_len"]
    attention: Float[np.ndarray, "target_len source_len"] | None
    """The cross attention that shows which source tokens each target token translates."""


class TeacherForcer:
    """Uses the parameters on `engine`'s first device."""

    def __init__(self, engine: Engine, block_size: int, start_id: int) -> None:
        self._engine, self._start_id, self._batch_tokens = engine, start_id, _BATCH_TOKENS
        # Rows are a power of two long, so that few shapes are compiled.
        bit_count = (max(block_size, _MIN_SEQ_LEN) - 1).bit_length()
        self._seq_lens = [2**n for n in range(bit_count + 1) if 2**n >= _MIN_SEQ_LEN]

    def precompile(self) -> None:
        """Compiles single rows of two lengths, and uses no other shape from then on."""
        longest = self._seq_lens[-1]
        self._seq_lens = sorted({min(_MIN_PRECOMPILED_SEQ_LEN, longest), longest})
        self._batch_tokens = 0
        for seq_len in self._seq_lens:
            self._run_batch(pack_pairs([], [], self._start_id, (1, seq_len, seq_len))[0][0])

    def run(
        self,
        sources: Sequence[Sequence[int]],
        targets: Sequence[Sequence[int]],
        *,
        attention: bool = False,
        progress: Callable[[int], None] = lambda _: None,
    ) -> list[ForcedPair]:
        """Returns a result for each pair of token ids. Each side must fit `block_size`."""
        lengths = np.array([[*map(len, sources)], [*map(len, targets)]], np.int64).T
        seq_lens = np.take(self._seq_lens, np.searchsorted(self._seq_lens, lengths.max(axis=1)))
        pending, results = np.ones(len(sources), bool), dict[int, ForcedPair]()
        while pending.any():
            seq_len = int(seq_lens[pending].min())
            group = np.flatnonzero(pending & (seq_lens == seq_len))
            batch_size = max(1, self._batch_tokens // seq_len)
            if lengths[group].sum(axis=0).max() <= seq_len * batch_size // 2:
                batch_size = 1
            source, target = (
                [side[index] for index in group.tolist()] for side in (sources, targets)
            )
            shape = batch_size, seq_len, seq_len
            for batch, indices in pack_pairs(source, target, self._start_id, shape):
                try:
                    arrays = self._run_batch(batch)
                except Exception as error:
                    batch_size = halve_batch_size(error, batch_size, f"seq_len={seq_len}")
                    self._batch_tokens = batch_size * seq_len
                    break
                members = group[indices]
                pairs = _unpack_pairs(batch, lengths[members], *arrays, attention)
                results.update(zip(members.tolist(), pairs, strict=True))
                pending[members] = False
                progress(len(members))
        return [results[index] for index in range(len(sources))]

    def _run_batch(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        transformer, params = self._engine.transformer, self._engine.params

        def compile_function(function: Callable) -> jax.stages.Compiled:
            jitted = jax.jit(function, static_argnums=0, compiler_options=get_compiler_options())
            return jitted.lower(transformer, params, batch).compile()

        key = _force_batch.__name__, transformer, batch.labels.shape
        device = jax.tree.leaves(params)[0].device
        return jax.device_get(
            get_executable(_force_batch, key, device, compile_function)(params, batch)
        )


def _force_batch(transformer: Transformer, params: Params, batch: Batch) -> tuple[Array, Array]:
    """Returns each label's log-probability, and the attention [batch, target_len, source_len]."""
    apply: Any = partial(transformer.apply, mutable=["intermediates"])
    logits, state = apply({"params": params}, batch.source, batch.target)
    label_logits = jnp.take_along_axis(logits, batch.labels[..., None], axis=-1)[..., 0]
    maps = [_sum_cross_attention(x["decoder"]) for x in split_members(state["intermediates"])]
    return label_logits - transformer.ops.logsumexp(logits), jnp.stack(maps).mean(axis=0)


def _sum_cross_attention(layers: dict[str, Any]) -> Array:
    weights = [layers[f"layers_{i}"]["cross_attention"]["weights"][0] for i in range(len(layers))]
    weights = [x.astype(jnp.float32).mean(axis=1) for x in weights]
    # Late layers attend to the source of the token that they predict, and early layers to that of
    # the token that they read, one position later (Chen et al., 2020).
    early, late = sum(weights[: max(len(layers) // 3, 1)]), sum(weights[len(layers) // 2 :])
    return late + jnp.roll(early, -1, axis=1)


def _unpack_pairs(
    batch: Batch, lengths: np.ndarray, log_probs: np.ndarray, weights: np.ndarray, attention: bool
) -> list[ForcedPair]:
    starts = [np.argwhere((side.positions == 0) & (side.segments > 0)) for side in batch[:2]]
    pairs = []
    for (_, left), (row, top), (width, height) in zip(*starts, lengths, strict=True):
        block = weights[row, top : top + height, left : left + width].copy() if attention else None
        pairs.append(ForcedPair(log_probs[row, top : top + height], block))
    return pairs
