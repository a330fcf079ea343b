from itertools import product

import numpy as np
import pytest

from jaxformer.config import DecodeConfig
from tests.search.tables import EOS, compute_log_prob, make_random_tables, search_tables

MAX_LENGTH = 5
TABLES = make_random_tables(batch_size=48, seq_len=MAX_LENGTH + 1, vocab_size=3)
ALL_SEQUENCES = [
    list(tokens) for length in range(1, MAX_LENGTH + 1) for tokens in product([1, 2], repeat=length)
]


@pytest.fixture(scope="module")
def log_probs():
    return np.array([[compute_log_prob(table, t) for t in ALL_SEQUENCES] for table in TABLES])


def rank_by_brute_force(log_probs, length_penalty):
    """Returns, for each table, every sequence and its score, best first."""
    lengths = np.array([len(tokens) + 1 for tokens in ALL_SEQUENCES])
    return [
        [(ALL_SEQUENCES[index], scores[index]) for index in np.argsort(-scores)]
        for scores in log_probs / lengths**length_penalty
    ]


@pytest.mark.parametrize(("length_penalty", "n_best"), [(0, 1), (0.6, 3), (1, 1), (1, 64)])
def test_beam_search_matches_brute_force(log_probs, length_penalty, n_best):
    config = DecodeConfig(beam=64, n_best=n_best, length_penalty=length_penalty)
    expected = rank_by_brute_force(log_probs, length_penalty)
    for hypotheses, ranking in zip(search_tables(TABLES, config), expected, strict=True):
        tokens, scores = zip(*ranking[:n_best], strict=True)
        assert [hypothesis.tokens for hypothesis in hypotheses] == list(tokens)
        assert [hypothesis.score for hypothesis in hypotheses] == pytest.approx(scores, abs=1e-5)


def test_length_penalty_offset_gives_formula_of_paper(log_probs):
    config = DecodeConfig(beam=64, length_penalty=0.6, length_penalty_offset=5)
    scores = log_probs / [((5 + len(tokens) + 1) / 6) ** 0.6 for tokens in ALL_SEQUENCES]
    best = [hypotheses[0] for hypotheses in search_tables(TABLES, config)]
    assert [h.tokens for h in best] == [ALL_SEQUENCES[index] for index in scores.argmax(axis=1)]
    assert [h.score for h in best] == pytest.approx(scores.max(axis=1), abs=1e-5)


@pytest.mark.parametrize("length_penalty", [0, 1, 2])
def test_n_best_does_not_change_best_hypothesis(length_penalty):
    tables = make_random_tables(batch_size=200, seq_len=24, vocab_size=6)
    best, *others = (
        search_tables(tables, DecodeConfig(beam=5, n_best=n, length_penalty=length_penalty))
        for n in (1, 2, 5)
    )
    for n_best, results in zip((2, 5), others, strict=True):
        assert [hypotheses[:1] for hypotheses in results] == best
        assert {len(hypotheses) for hypotheses in results} == {n_best}


def test_tables_distinguish_length_penalties_and_greedy_search(log_probs):
    best = [
        [row[0][0] for row in rank_by_brute_force(log_probs, penalty)] for penalty in (0, 0.6, 1)
    ]
    assert best[0] != best[1] != best[2] != [run_reference_greedy(table) for table in TABLES]


def run_reference_greedy(table):
    tokens = [1 + table[0, EOS, 1:].argmax()]
    while len(tokens) < MAX_LENGTH and (token := table[len(tokens), tokens[-1]].argmax()) != EOS:
        tokens.append(token)
    return tokens


@pytest.mark.parametrize("scores", [True, False])
def test_greedy_search_matches_reference(scores):
    results = search_tables(TABLES, DecodeConfig(beam=1), scores=scores)
    assert [best.tokens for (best,) in results] == [run_reference_greedy(table) for table in TABLES]


def test_beam_search_continues_while_live_hypothesis_is_best():
    table = np.full((1, MAX_LENGTH + 1, 3, 3), [-3, 0, -9], np.float32)
    table[0, MAX_LENGTH, :, EOS] = 9
    [[best]] = search_tables(table, DecodeConfig(beam=2))
    assert best.tokens == [1] * MAX_LENGTH
