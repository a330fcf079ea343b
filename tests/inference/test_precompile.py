"""After `Engine.precompile`, no call needs another executable."""

from collections import Counter

import jax
import numpy as np
import pytest

from jaxformer.config import DecodeConfig
from jaxformer.errors import UserError
from jaxformer.inference import buckets, executables, fixed_shapes, streams
from jaxformer.inference.engine import Engine
from jaxformer.inference.requests import DecodeRequest
from jaxformer.runtime import compilation_cache
from tests.inference.fake_executables import BLOCK_SIZE, CopyingExecutables
from tests.reference.compiling import disable_engine_optimization
from tests.reference.inputs import make_random_sentences, make_varied_output_model

GREEDY, BEAM = DecodeConfig(), DecodeConfig(beam=4, n_best=2)
unoptimized = pytest.fixture(disable_engine_optimization)


def test_precompiled_shapes_serve_any_request_count_and_length(make_engine, compiled):
    engine = make_engine()
    engine.precompile([GREEDY, BEAM], scores=True)
    precompiled, counts = set(compiled), Counter(key[0] for key in compiled)
    assert (counts["prefill"], counts["refill_and_decode"]) == (2, 4)  # (1, 512) serves both here.
    rng = np.random.default_rng(0)
    calls = [rng.geometric(0.02, count).clip(max=BLOCK_SIZE) for count in [*range(34), 300]]
    for lengths in [*calls, [1, 64, 65, 128, 129, BLOCK_SIZE]]:
        sources = make_random_sentences(lengths)
        for config in (GREEDY, BEAM):
            results = engine.generate([*map(DecodeRequest, sources)], config)
            assert [hypotheses[0].tokens for hypotheses in results] == sources
    assert compiled == precompiled


@pytest.mark.cpu_only
@pytest.mark.parametrize("count", [16, 32])
def test_precompiled_engine_splits_requests_between_cores(make_engine, monkeypatch, count):
    engine, counts, original = make_engine(), Counter(), CopyingExecutables.unpack_sources
    engine.precompile([GREEDY])

    def count_requests(self, packed, spans, source_length):
        counts[self] += int((spans[:, 1] > 0).sum())
        return original(self, packed, spans, source_length)

    monkeypatch.setattr(CopyingExecutables, "unpack_sources", count_requests)
    engine.generate([*map(DecodeRequest, make_random_sentences(range(10, 10 + count)))], GREEDY)
    assert list(counts.values()) == [count // 2] * 2


def test_out_of_memory_in_precompiled_shape_raises_user_error(make_engine, monkeypatch):
    def fail_allocation(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr(CopyingExecutables, "init_batch", fail_allocation)
    with pytest.raises(UserError, match="precompiled batch_size=8 and source_length=64"):
        make_engine().precompile([GREEDY])


def test_precompiled_engine_gives_same_results_without_compiling(unoptimized, monkeypatch):
    monkeypatch.setattr(buckets, "is_cpu", lambda: True)
    monkeypatch.setattr(streams, "count_cpu_cores", lambda: 2)
    monkeypatch.setattr(fixed_shapes, "GREEDY_SOURCE_LENGTHS", (16,))
    model = make_varied_output_model(positions="relative")
    engine = Engine(model, "float32", devices=1, single_bucket=True)
    engine._limits.max_batch_size = 8  # The reference results then need one decode loop.
    sources = make_random_sentences([*range(1, 17), 30, model.config.block_size])
    requests = [DecodeRequest(source, prefix=[5] * (len(source) % 3)) for source in sources]
    configs = [
        GREEDY,
        DecodeConfig(min_length=40),
    ]  # 40 tokens overflow the first shape's 24 slots.
    expected = [engine.generate(requests, config) for config in configs]

    engine.precompile([GREEDY], scores=True)
    compilation_cache._loaded.clear()
    monkeypatch.setattr(executables, "get_executable", lambda *key: pytest.fail(f"Needs {key}"))
    for config, references in zip(configs, expected, strict=True):
        for count in (1, 16, 18):  # Without the last two requests, decoding starts in that shape.
            results = engine.generate(requests[:count], config, scores=False)
            for [actual], [reference] in zip(results, references[:count], strict=True):
                assert actual.tokens == reference.tokens
                assert actual.score == pytest.approx(reference.score, rel=1e-4)
