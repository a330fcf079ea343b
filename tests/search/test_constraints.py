"""Each constraint holds in greedy search, beam search and sampling."""

import numpy as np
import pytest

from jaxformer.config import DecodeConfig
from tests.search.tables import EOS, compute_log_prob, make_random_tables, search_tables

BATCH_SIZE, MAX_LENGTH, VOCAB_SIZE = 24, 12, 16
SEARCHES = {"greedy": {}, "beam": {"beam": 3, "n_best": 3}, "sampling": {"sample": True}}


@pytest.fixture(params=SEARCHES)
def config(request):
    return DecodeConfig(**SEARCHES[request.param])


@pytest.fixture
def constrained_config(config):
    """Has both `min_length` and `no_repeat_ngram`, so that their tests share an executable."""
    return config.model_copy(update={"min_length": 5, "no_repeat_ngram": 2})


def make_biased_tables(*tokens):
    """Returns tables in which `tokens` are by far the most probable, in descending order."""
    tables = make_random_tables(BATCH_SIZE, MAX_LENGTH + 1, VOCAB_SIZE)
    for rank, token in enumerate(reversed(tokens), 1):
        tables[..., token] += 30 * rank
    return tables


def make_tables_without_eos(*tokens):
    tables = make_biased_tables(*tokens)
    tables[..., EOS] = -1000
    return tables


def search_and_check(tables, config, **options):
    """Checks the invariants of all hypotheses, and returns the row and the tokens of each."""
    results = search_tables(tables, config, **options)
    for table, hypotheses in zip(tables, results, strict=True):
        assert 1 <= len({tuple(hypothesis.tokens) for hypothesis in hypotheses}) == len(hypotheses)
        assert hypotheses == sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)
        for tokens, log_prob, score, _ in hypotheses:
            assert EOS not in tokens
            assert log_prob == pytest.approx(compute_log_prob(table, tokens), rel=1e-5, abs=1e-4)
            assert score == pytest.approx(log_prob / (len(tokens) + 1), rel=1e-5)
    return [(row, h.tokens) for row, hypotheses in enumerate(results) for h in hypotheses]


def has_repeated_ngram(tokens, n):
    ngrams = [tuple(tokens[start : start + n]) for start in range(len(tokens) - n + 1)]
    return len(ngrams) > len(set(ngrams))


def test_search_scores_match_table(config):
    results = search_and_check(make_biased_tables(), config)
    assert len(results) == BATCH_SIZE * config.n_best
    assert len({len(tokens) for _, tokens in results}) > 3


def test_search_generates_one_token_when_eos_dominates(config):
    assert {len(tokens) for _, tokens in search_and_check(make_biased_tables(EOS), config)} == {1}


@pytest.mark.parametrize("preferred", [(EOS, 1, 2), (1, 2, EOS)])
def test_search_generates_text_when_blank_tokens_dominate(config, preferred):
    max_lengths = np.arange(BATCH_SIZE) % MAX_LENGTH + 1
    tables = make_biased_tables(*preferred)
    for _, tokens in search_and_check(tables, config, max_lengths=max_lengths, blank=[1, 2]):
        assert set(tokens) - {1, 2}


def test_search_never_generates_banned_tokens(config):
    banned = [3, VOCAB_SIZE - 1]
    for _, tokens in search_and_check(make_biased_tables(*banned), config, banned=banned):
        assert set(tokens).isdisjoint(banned)


def test_max_new_tokens_applies_per_row(config):
    max_lengths = np.arange(BATCH_SIZE) % MAX_LENGTH + 1
    for row, tokens in search_and_check(make_tables_without_eos(), config, max_lengths=max_lengths):
        assert len(tokens) == max_lengths[row]


def test_min_length_delays_eos(constrained_config):
    results = search_and_check(make_biased_tables(EOS), constrained_config)
    assert {len(tokens) for _, tokens in results} == {constrained_config.min_length}


def test_ngram_blocking_prevents_repeated_bigrams(config, constrained_config):
    tables = make_tables_without_eos(3, 4)
    assert all(has_repeated_ngram(tokens, 2) for _, tokens in search_and_check(tables, config))
    for _, tokens in search_and_check(tables, constrained_config):
        assert has_repeated_ngram(tokens, 1)
        assert not has_repeated_ngram(tokens, 2)


@pytest.mark.parametrize("n", [1, 3])
def test_ngram_blocking_matches_reference(n):
    tables = make_tables_without_eos()
    tables[..., 1:4] += 5
    for row, tokens in search_and_check(tables, DecodeConfig(no_repeat_ngram=n)):
        expected = []
        for step in range(MAX_LENGTH):
            ranking = np.argsort(-tables[row, step, [EOS, *expected][-1]])
            expected.append(next(t for t in ranking if not has_repeated_ngram([*expected, t], n)))
        assert tokens == expected


def test_prefix_is_forced_per_row(config):
    prefixes = [
        [5 + (row + i) % 7 for i in range(row % (MAX_LENGTH + 1))] for row in range(BATCH_SIZE)
    ]
    for tables in (make_biased_tables(EOS), make_tables_without_eos(3)):
        for row, tokens in search_and_check(tables, config, prefixes=prefixes):
            assert tokens[: len(prefixes[row])] == prefixes[row]


def test_ngram_blocking_exempts_prefix_but_counts_its_ngrams(constrained_config):
    tables, prefixes = make_tables_without_eos(3), [[3, 3, 3]] * BATCH_SIZE
    for _, tokens in search_and_check(tables, constrained_config, prefixes=prefixes):
        assert tokens[:3] == [3, 3, 3]
        assert not has_repeated_ngram(tokens[1:], 2)


def test_search_terminates_on_nan_logits(config):
    results = search_tables(make_biased_tables() * np.nan, config)
    assert len(results) == BATCH_SIZE
    assert all(np.isnan(h.score) for hypotheses in results for h in hypotheses)


def test_forced_language_token_counts_as_neither_text_nor_length(constrained_config):
    options = {"prefixes": [[3]] * BATCH_SIZE, "banned": [3]}
    for _, tokens in search_and_check(make_biased_tables(EOS), constrained_config, **options):
        assert tokens[0] == 3 and len(tokens) >= 1 + constrained_config.min_length
    tables, options["blank"] = make_biased_tables(EOS, 4), [4]
    config = constrained_config.model_copy(update={"min_length": 1, "no_repeat_ngram": 0})
    for _, tokens in search_and_check(tables, config, **options):
        assert set(tokens) - {3, 4}
