"""Token ids in, hypotheses out, on all of this host's devices."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import jax

from jaxformer.config import DecodeConfig, Implementation, Precision
from jaxformer.errors import UserError
from jaxformer.inference.buckets import BatchLimits, get_batch_limits
from jaxformer.inference.cache_overflow import (
    count_cache_slots,
    get_cache_capacities,
    retry_cache_overflows,
)
from jaxformer.inference.executables import Executables
from jaxformer.inference.fixed_shapes import FixedShape, decode_in_fixed_shapes, get_fixed_shapes
from jaxformer.inference.requests import (
    DecodeRequest,
    Hypothesis,
    ScheduledRequest,
    merge_buckets,
    schedule_requests,
)
from jaxformer.inference.scheduler import decode_requests
from jaxformer.inference.streams import (
    Stream,
    make_vocabulary,
    prepare_model,
    replicate_arrays,
    run_streams,
)
from jaxformer.model.transformer import Params
from jaxformer.ops import select_ops
from jaxformer.runtime.devices import (
    get_local_devices,
    is_out_of_memory,
)
from jaxformer.runtime.fork import check_not_forked
from jaxformer.saved_model import SavedModel
from jaxformer.search.options import SearchKind, SearchOptions

MIN_REQUESTS_PER_STREAM = 16
MAX_FIXED_RETRIES = 256


class Engine:
    """Decodes requests in parallel streams: one thread and one batch per device or CPU core.

    Args:
        model: The parameters, the `model` settings and the tokenizer; or an `EnsembleModel`.
        precision: The type of matrix products, or `auto` for the fastest.
        devices: How many of this host's devices to use; all by default.
        single_bucket: Whether to pad all requests to one bucket, until the total work justifies
            more. It suits a short-lived engine: compiling or loading a bucket takes up to seconds.
        implementation: The implementation of the ops; see `select_ops`.

    Raises:
        UserError: If an argument does not suit this host, or the parameters do not fit in memory.
    """

    def __init__(
        self,
        model: SavedModel,
        precision: Precision = "auto",
        devices: int | None = None,
        single_bucket: bool = False,
        implementation: Implementation = "auto",
    ) -> None:
        check_not_forked()
        self._parameter_count = sum(x.size for x in jax.tree.leaves(model.params))
        self._limits = get_batch_limits(self._parameter_count)
        self._single_bucket_work = self._limits.single_bucket_work if single_bucket else 0
        ops = select_ops(implementation, precision)
        self.precision = ops.precision
        self.transformer, params = prepare_model(model, ops)
        arrays = params, make_vocabulary(model)
        try:
            self._replicas = replicate_arrays(arrays, get_local_devices(devices))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                f"Out of device memory loading {self._parameter_count:,} parameters with "
                f"precision={self.precision}. Choose a lower precision or a smaller model."
            ) from error
        self._precompiled_kinds: set[SearchKind] = set()
        self._pinned: dict[Hashable, jax.stages.Compiled] = {}

    @property
    def params(self) -> Params:
        """The parameters of `transformer` on the first device. A forked child gets `UserError`."""
        check_not_forked()
        return self._replicas[0][0]

    def precompile(self, configs: Sequence[DecodeConfig], scores: bool = True) -> None:
        """Compiles or loads a few shapes for each stream, and from then on uses no other shape.

        Afterwards `generate` compiles nothing for `configs`, or for a config with the same
        `SearchKind`. The shapes suit calls of a few dozen requests; thousands decode more slowly.

        Args:
            configs: The `decode` settings that `generate` will receive.
            scores: Whether any call will need scores. True also serves the calls that do not.
        """
        check_not_forked()
        vocab_size, block_size = (
            self.transformer.config.vocab_size,
            self.transformer.config.block_size,
        )
        all_options = (SearchOptions.create(config, vocab_size, scores) for config in configs)
        searches = {options.kind: options for options in all_options}
        jobs = [
            (options, shape)
            for kind, options in searches.items()
            for shape in get_fixed_shapes(kind.beam, block_size, self._limits)
        ]
        requests = schedule_requests(
            [DecodeRequest([0])], DecodeConfig(max_length=1), 1, block_size
        )

        def load_executables(stream: int) -> Iterator[dict]:
            # Each stream starts with another shape. CPU cores load what the others have compiled.
            start = stream * len(jobs) // len(self._replicas)
            for options, shape in jobs[start:] + jobs[:start]:
                executables = self._make_fixed_executables(options, stream, shape)
                yield from decode_in_fixed_shapes({shape: executables}, requests, self._limits)
                self._pinned.update(executables.loaded)

        run_streams(load_executables, len(self._replicas), lambda _: None)
        self._precompiled_kinds.update(searches)

    def generate(
        self,
        requests: Sequence[DecodeRequest],
        config: DecodeConfig,
        scores: bool = True,
        progress: Callable[[int], None] = lambda _: None,
        is_retry: bool = False,
    ) -> list[list[Hypothesis]]:
        """Decodes `requests`, with smaller batches from then on if the device runs out of memory.

        Args:
            requests: Any number of tokenized sources, each at most `block_size` tokens long.
            config: The `decode` settings.
            scores: False makes greedy search faster, and its log-probabilities invalid.
            progress: Receives each count of newly finished requests, on any stream's thread.
            is_retry: Whether the requests are a few of an earlier call's. They then use the fixed
                shapes, since each retry would otherwise compile buckets of its own.

        Returns:
            For each request, `config.n_best` hypotheses by descending score, or all that exist.

        Raises:
            UserError: If even a batch of one row does not fit in device memory, or in a
                forked child process.
        """
        check_not_forked()
        samples = config.n_best if config.sample else 1
        limits, block_size = replace(self._limits), self.transformer.config.block_size
        scheduled = schedule_requests(requests, config, samples, block_size, limits.source_lengths)
        options = SearchOptions.create(config, self.transformer.config.vocab_size, scores)
        is_fixed = self._precompiled_kinds or (is_retry and len(scheduled) <= MAX_FIXED_RETRIES)
        plan = self._plan_fixed_shapes if is_fixed else self._plan_buckets
        results: dict[int, list[Hypothesis]] = {}

        def collect_results(finished: dict[int, list[Hypothesis]]) -> None:
            results.update(finished)
            progress(sum(request_id % samples == 0 for request_id in finished))

        run_streams(*plan(scheduled, options, limits), collect_results)
        self._limits = limits  # Only on success: one oversized request must not slow later calls.
        if samples == 1:
            return [results[index][: config.n_best] for index in range(len(results))]
        groups = (range(start, start + samples) for start in range(0, len(results), samples))
        return [sorted((results[i][0] for i in ids), key=lambda h: -h.score) for ids in groups]

    def _plan_buckets(
        self, requests: list[ScheduledRequest], options: SearchOptions, limits: BatchLimits
    ) -> tuple[Stream, int]:
        """Returns the work of each stream and the stream count, with buckets compiled on demand."""
        beam = options.kind.beam
        capacities = get_cache_capacities(beam)
        max_tokens = beam * max((entry.target_length for entry in requests), default=0)
        self._single_bucket_work -= self._parameter_count * len(requests) * max_tokens
        if self._single_bucket_work > 0 or len(requests) <= limits.small_batch_size:
            requests, capacities = merge_buckets(requests), [None]
        stream_count = max(1, min(len(self._replicas), len(requests) // MIN_REQUESTS_PER_STREAM))

        def decode(stream: int, shard: list, capacity: float | None) -> Iterator[dict]:
            count_slots = partial(count_cache_slots, beam=beam, capacity=capacity)
            replica = self._replicas[stream]
            executables = Executables(self.transformer, options, replica, count_slots, {})
            return decode_requests(executables, shard, limits)

        def decode_shard(stream: int) -> Iterator[dict]:
            shard = requests[stream::stream_count]  # Static, so that timing affects no result.
            arguments = partial(decode, stream), shard, capacities, limits.small_batch_size
            return retry_cache_overflows(*arguments)

        return decode_shard, stream_count

    def _plan_fixed_shapes(
        self, requests: list[ScheduledRequest], options: SearchOptions, limits: BatchLimits
    ) -> tuple[Stream, int]:
        """Like `_plan_buckets`, with the shapes of `precompile`."""
        scored_kind = options.kind._replace(scores=True)
        if options.kind not in self._precompiled_kinds and scored_kind in self._precompiled_kinds:
            options = replace(options, kind=scored_kind)
        shapes = get_fixed_shapes(options.kind.beam, self.transformer.config.block_size, limits)
        half_batch_count = math.ceil(len(requests) / math.ceil(shapes[0].bucket.batch_size / 2))
        stream_count = max(1, min(len(self._replicas), half_batch_count))

        def decode_shard(stream: int) -> Iterator[dict]:
            executables = {s: self._make_fixed_executables(options, stream, s) for s in shapes}
            return decode_in_fixed_shapes(executables, requests[stream::stream_count], limits)

        return decode_shard, stream_count

    def _make_fixed_executables(
        self, options: SearchOptions, stream: int, shape: FixedShape
    ) -> Executables:
        replica = self._replicas[stream]
        return Executables(
            self.transformer, options, replica, lambda _: shape.slot_count, self._pinned
        )
