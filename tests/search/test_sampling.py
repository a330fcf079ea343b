import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import chisquare

from jaxformer.config import DecodeConfig
from tests.search.tables import EOS, compute_log_prob, search_tables

SAMPLE_COUNT, VOCAB_SIZE = 6000, 131
LOGITS = np.random.default_rng(0).standard_normal(VOCAB_SIZE, np.float32)
LOGITS[EOS], LOGITS[-1] = -100, 2.5
TABLE = np.tile(LOGITS, (1, 3, VOCAB_SIZE, 1))
"""Generates two tokens, each from the same distribution."""
BANNED = 1 + LOGITS[1:-1].argmax()


def compute_expected_probs(temperature=1.0, top_k=0, top_p=1.0):
    logits = LOGITS.astype(float) / temperature
    logits[[EOS, BANNED]] = -np.inf
    order = np.argsort(-logits)
    logits[order[top_k or VOCAB_SIZE :]] = -np.inf
    ranked = softmax(logits)[order]
    logits[order[ranked.cumsum() - ranked >= top_p]] = -np.inf
    return softmax(logits)


def draw_samples(**settings):
    config = DecodeConfig(sample=True, **settings)
    return [
        sample
        for (sample,) in search_tables(
            TABLE, config, max_lengths=[2] * SAMPLE_COUNT, banned=[BANNED]
        )
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 2.0, "top_k": 1000},
        {"top_k": 7},
        {"top_p": 0.6},
        {"temperature": 0.5, "top_k": 20, "top_p": 0.8},
    ],
    ids=str,
)
def test_sampling_matches_expected_distribution(settings):
    samples, expected = draw_samples(**settings), compute_expected_probs(**settings)
    tokens = np.array([sample.tokens for sample in samples])
    counts, possible = np.bincount(tokens.ravel(), minlength=VOCAB_SIZE), expected > 0
    assert not counts[~possible].any()
    assert chisquare(counts[possible], tokens.size * expected[possible]).pvalue > 1e-4

    # If both steps used the same random numbers, their tokens would always be equal.
    agreement = (tokens[:, 0] == tokens[:, 1]).mean()
    assert agreement == pytest.approx((expected**2).sum(), abs=0.025)
    for sample in samples[:20]:
        assert sample.log_prob == pytest.approx(compute_log_prob(TABLE[0], sample.tokens), rel=1e-5)


@pytest.mark.parametrize("settings", [{"top_p": 1e-9}, {"temperature": 1e-60}], ids=str)
def test_sampling_is_greedy_at_minimal_top_p_or_temperature(settings):
    best = compute_expected_probs().argmax()
    assert {tuple(sample.tokens) for sample in draw_samples(**settings)} == {(best, best)}
