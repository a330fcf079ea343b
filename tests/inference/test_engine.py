"""The engine with a real model, in float32."""

import multiprocessing
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from jaxformer.config import DecodeConfig
from jaxformer.errors import UserError
from jaxformer.inference import buckets
from jaxformer.inference.engine import Engine
from jaxformer.inference.executables import Executables
from jaxformer.inference.requests import DecodeRequest
from jaxformer.model.transformer import Transformer
from jaxformer.runtime import compilation_cache
from jaxformer.search.options import SearchOptions
from jaxformer.translation.scoring import Scorer
from jaxformer.translation.teacher_forcing import TeacherForcer
from tests.fixtures.models import make_model_with_tokenizer
from tests.reference.compiling import disable_engine_optimization, jit_unoptimized
from tests.reference.inputs import (
    EOS,
    START,
    make_padded_batch,
    make_random_sentences,
    make_varied_output_model,
)

MODEL = make_varied_output_model(positions="relative")
BEAM = DecodeConfig(beam=3, n_best=3, length_penalty=0.6)
SAMPLING = DecodeConfig(sample=True, n_best=2, seed=7)
SHORT_REQUESTS = [*map(DecodeRequest, make_random_sentences([1, 2, 4, 7, 9, 12, 15, 16]))]
"""These fit the smallest bucket."""
unoptimized = pytest.fixture(disable_engine_optimization, scope="module", autouse=True)


class LargeRun(NamedTuple):
    requests: list
    results: list
    calls: dict
    """By device: the target length and the `RefillResult` of each `refill_and_decode` call."""


@pytest.fixture(scope="module")
def engine():
    return Engine(MODEL, "float32", devices=1)


@pytest.fixture(scope="module")
def large_run():
    """A beam search of 360 requests with a CPU's batch sizes, on two devices if there are two."""
    sources = make_random_sentences(np.random.default_rng(0).integers(1, 21, 360))
    requests = [DecodeRequest(source, prefix=[5] * (len(source) % 7 == 3)) for source in sources]
    calls, original = defaultdict(list), Executables.refill_and_decode

    def record_call(self, batch, *arguments):
        target_length, device = batch[1].tokens.shape[-1], batch[1].tokens.device
        batch, result = original(self, batch, *arguments)
        calls[device].append((target_length, result))
        return batch, result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Executables, "refill_and_decode", record_call)
        patch.setattr(buckets, "is_cpu", lambda: True)
        engine = Engine(MODEL, "float32", devices=min(2, jax.local_device_count()))
        return LargeRun(requests, engine.generate(requests, BEAM), calls)


def make_engine_with_eos_bias(bias):
    embedding = MODEL.params["embedding"]
    biases = embedding["bias"] + bias * (np.arange(MODEL.config.vocab_size) == EOS).astype("f4")
    params = MODEL.params | {"embedding": embedding | {"bias": biases}}
    return Engine(replace(MODEL, params=params), "float32", devices=1)


def get_field(results, name="tokens"):
    return [[getattr(hypothesis, name) for hypothesis in hypotheses] for hypotheses in results]


def assert_teacher_forced_scores(requests, results, config):
    sources = [request.source for request in requests for _ in range(config.n_best)]
    hypotheses = [hypothesis for group in results for hypothesis in group]
    batch = make_padded_batch(
        [(s, [*h.tokens, EOS]) for s, h in zip(sources, hypotheses, strict=True)]
    )
    logits = jit_unoptimized(Transformer(MODEL.config).apply)({"params": MODEL.params}, *batch[:2])
    label_log_probs = np.take_along_axis(log_softmax(logits, -1), batch.labels[..., None], -1)
    mask = batch.target.segments > 0
    log_probs = (label_log_probs[..., 0] * mask).sum(axis=1)
    scores = log_probs / mask.sum(axis=1) ** config.length_penalty
    np.testing.assert_allclose([h.log_prob for h in hypotheses], log_probs, rtol=1e-4)
    np.testing.assert_allclose([h.score for h in hypotheses], scores, rtol=1e-4)
    assert (np.diff(get_field(results, "score")) <= 0).all()


@pytest.mark.multi_device
def test_engine_uses_each_requested_device(large_run):
    assert set(large_run.calls) == set(jax.local_devices()[:2])


def test_each_stream_refills_rows_and_changes_bucket(large_run):
    assert large_run.calls
    for calls in large_run.calls.values():
        assert len({target_length for target_length, _ in calls}) > 1
        refilled = [indices[indices < len(done)] for _, (indices, _, done) in calls]
        assert any(len(set(rows)) < len(rows) for rows in refilled)  # One row twice in a call.


def test_cache_overflow_retries_with_larger_capacity(engine, large_run, monkeypatch):
    used_capacities, original = set(), Executables.init_batch

    def record_capacity(self, *arguments):
        used_capacities.add(self._count_slots.keywords["capacity"])
        return original(self, *arguments)

    monkeypatch.setattr(Executables, "init_batch", record_capacity)
    monkeypatch.setattr(engine._limits, "small_batch_size", 8)  # Fewer requests never overflow.
    capacities = [0.2, 0.4, None]
    monkeypatch.setattr("jaxformer.inference.engine.get_cache_capacities", lambda _: capacities)
    results = engine.generate(large_run.requests[:24], BEAM)
    assert get_field(results) == get_field(large_run.results[:24])
    assert used_capacities == set(capacities)


def test_out_of_memory_after_buffer_donation_changes_no_result(large_run, monkeypatch):
    original, failed = Executables.refill_and_decode, []

    def fail_once(self, *arguments):
        outputs = original(self, *arguments)
        if not failed:
            failed.append(True)
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return outputs

    monkeypatch.setattr(Executables, "refill_and_decode", fail_once)
    results = Engine(MODEL, "float32", devices=1).generate(large_run.requests[:6], BEAM)
    assert failed and get_field(results) == get_field(large_run.results[:6])


def test_results_do_not_depend_on_other_requests(engine, large_run):
    requests, results, _ = large_run
    separate = [engine.generate([request], BEAM)[0] for request in requests]
    assert get_field(separate) == get_field(results)
    assert get_field(separate, "capped") == get_field(results, "capped")
    assert len({tuple(best.tokens) for best, *_ in results}) > len(results) / 2
    assert {best.capped for best, *_ in results} == {False, True}


def test_beam_scores_match_teacher_forcing(large_run):
    assert_teacher_forced_scores(large_run.requests, large_run.results, BEAM)


def test_engine_applies_prefixes_and_banned_tokens(large_run):
    for request, hypotheses in zip(large_run.requests, large_run.results, strict=True):
        for tokens, *_ in hypotheses:
            assert tokens[: len(request.prefix)] == request.prefix
            assert START not in tokens


def test_engine_generates_one_token_when_eos_dominates():
    for request in SHORT_REQUESTS:
        [hypotheses] = make_engine_with_eos_bias(100).generate([request], BEAM)
        assert [(len(h.tokens), h.capped) for h in hypotheses] == [(1, False)] * BEAM.n_best


def test_default_max_new_tokens_follows_source_length():
    results = make_engine_with_eos_bias(-100).generate(SHORT_REQUESTS, SAMPLING)
    for request, hypotheses in zip(SHORT_REQUESTS, results, strict=True):
        expected_length = 2 * len(request.source) + 10
        assert {(len(h.tokens), h.capped) for h in hypotheses} == {(expected_length, True)}


def test_max_length_overrides_default_max_new_tokens():
    config = BEAM.model_copy(update={"max_length": 40})
    [hypotheses] = make_engine_with_eos_bias(-100).generate(SHORT_REQUESTS[:1], config)
    assert {(len(h.tokens), h.capped) for h in hypotheses} == {(40, True)}


def test_sample_scores_match_teacher_forcing(engine):
    results = engine.generate(SHORT_REQUESTS, SAMPLING)
    assert_teacher_forced_scores(SHORT_REQUESTS, results, SAMPLING)


def test_new_option_values_take_effect_without_new_executables(engine):
    def generate(config, **settings):
        return engine.generate(SHORT_REQUESTS, config.model_copy(update=settings))

    def list_loaded():
        return {(device, key) for device, keys in compilation_cache._loaded.items() for key in keys}

    defaults = {config: generate(config) for config in (BEAM, SAMPLING)}
    loaded = list_loaded()
    common = {"length_penalty": 0.1, "length_penalty_offset": 5, "min_length": 30, "n_best": 1}
    for config, settings in ((BEAM, common), (SAMPLING, {"temperature": 0.3, "top_p": 0.5})):
        for name, value in settings.items():
            assert generate(config, **{name: value}) != defaults[config], name
    assert list_loaded() == loaded


def test_top_k_and_no_repeat_ngram_need_few_executables():
    configs = (DecodeConfig(sample=True, top_k=n, no_repeat_ngram=n) for n in range(1, 40000, 7))
    kinds = {SearchOptions.create(config, vocab_size=32000).kind for config in configs}
    assert sorted(kind.max_top_k for kind in kinds) == [0, 8, 64, 512, 4096, 32000]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_gets_user_error(engine):
    scorer = Scorer(make_model_with_tokenizer(), TeacherForcer(engine, 64, START))
    calls = [
        lambda: engine.generate(SHORT_REQUESTS, BEAM),
        lambda: list(scorer.score_pairs([("a", "b")])),
        lambda: Engine(MODEL),
    ]

    def run_child():
        for call in calls:
            with pytest.raises(UserError, match=r"forked .*spawn"):
                call()

    child = multiprocessing.get_context("fork").Process(target=run_child)
    child.start()
    child.join(timeout=30)
    child.kill()
    assert child.exitcode == 0


def test_samples_depend_on_seeds_but_not_on_other_requests(engine):
    samples = get_field(engine.generate(SHORT_REQUESTS, SAMPLING))
    assert get_field(engine.generate(SHORT_REQUESTS[:1:-1], SAMPLING)) == samples[:1:-1]
    assert sum(first != second for first, second in samples) >= 7

    new_config_seed = engine.generate(SHORT_REQUESTS, SAMPLING.model_copy(update={"seed": 8}))
    new_request_seeds = engine.generate([r._replace(seed=1) for r in SHORT_REQUESTS], SAMPLING)
    for results in (new_config_seed, new_request_seeds):
        assert all(a != b for a, b in zip(get_field(results), samples, strict=True))
