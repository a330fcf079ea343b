"""Fake executables that copy each source, and fixtures for an engine that runs them."""

from functools import partial

import numpy as np
import pytest

from jaxformer.config import DecodeConfig
from jaxformer.inference import buckets, engine, streams
from jaxformer.inference.decode_batch import RefillResult
from jaxformer.inference.requests import DecodeRequest
from jaxformer.search.state import FinishedHypotheses
from tests.reference.inputs import make_random_model

BLOCK_SIZE = 512
FREE_ROW = {"source": [], "max_new_tokens": 0, "remaining": 0}


class CopyingExecutables:
    """A row takes one step per source token, then returns as much of its source as it has kept.

    `compiled` collects each call's name and the shapes that a real executable would have.
    """

    def __init__(self, compiled, beam):
        self.compiled, self.beam, self.loaded = compiled, beam, {}

    def prefill(self, source):
        self.compiled.add(("prefill", source.tokens.shape))
        pairs = zip(source.tokens, source.segments, strict=True)
        return source.tokens.shape, [tokens[segments > 0] for tokens, segments in pairs]

    def unpack_sources(self, packed, spans, source_length):
        self.compiled.add(("unpack_sources", packed[0], len(spans), source_length))
        return (len(spans), source_length), [packed[1][0][start:end] for start, end in spans]

    def init_batch(self, sources, bucket):
        self.compiled.add(("init_batch", sources[0], bucket))
        return bucket, [FREE_ROW] * bucket.batch_size

    def resize_batch(self, batch, indices, bucket):
        self.compiled.add(("resize_batch", batch[0], bucket))
        return bucket, [truncate_row(batch[1][i] if i >= 0 else FREE_ROW, bucket) for i in indices]

    def refill_and_decode(self, batch, sources, requests, min_finished_rows):
        (bucket, rows), count = batch, len(requests.max_new_tokens)
        self.compiled.add(("refill_and_decode", bucket))
        if sources[0] != (shape := (count, bucket.source_length)):
            self.compiled.add(("resize_sources", sources[0], shape))
        row_indices, replaced = np.full(count, bucket.batch_size), [FREE_ROW] * count
        for index in np.flatnonzero(requests.max_new_tokens):
            rows = advance_rows(rows, min_finished_rows=1)
            row_indices[index] = free = [row["remaining"] for row in rows].index(0)
            source, max_new_tokens = sources[1][index], requests.max_new_tokens[index]
            row = {"source": source, "max_new_tokens": max_new_tokens, "remaining": len(source)}
            replaced[index], rows[free] = rows[free], truncate_row(row, bucket)
        rows = advance_rows(rows, min_finished_rows)
        tokens = np.zeros((count + len(rows), 1, BLOCK_SIZE), int)
        for index, row in enumerate(replaced + rows):
            tokens[index, 0, : len(row["source"])] = row["source"]
        lengths = np.array([[len(row["source"])] for row in replaced + rows])
        finished = FinishedHypotheses(tokens, lengths, 0.0 * lengths, 0.0 * lengths)
        done = np.array([not row["remaining"] for row in rows])
        return (bucket, rows), RefillResult(row_indices, finished, done)


def advance_rows(rows, min_finished_rows):
    step_count = [0, *sorted(row["remaining"] for row in rows)][min_finished_rows]
    return [row | {"remaining": max(row["remaining"] - step_count, 0)} for row in rows]


def truncate_row(row, bucket):
    assert row["max_new_tokens"] < bucket.target_length <= BLOCK_SIZE
    return row | {"source": row["source"][: bucket.source_length]}


@pytest.fixture
def compiled():
    return set()


@pytest.fixture
def make_engine(monkeypatch, compiled):
    """Engines have a CPU's limits on any platform, so that the batch sizes are the same."""
    monkeypatch.setattr(
        engine,
        "Executables",
        lambda _, options, *__: CopyingExecutables(compiled, options.kind.beam),
    )
    monkeypatch.setattr(streams, "count_cpu_cores", lambda: 2)
    monkeypatch.setattr(buckets, "is_cpu", lambda: True)
    return partial(engine.Engine, make_random_model(block_size=BLOCK_SIZE), "float32", devices=1)


@pytest.fixture
def copy_sources(make_engine):
    generate = make_engine().generate

    def copy_sources(sources, progress=lambda _: None, **settings):
        requests = [*map(DecodeRequest, sources)]
        results = generate(requests, DecodeConfig(**settings), progress=progress)
        return [hypotheses[0].tokens for hypotheses in results]

    return copy_sources
