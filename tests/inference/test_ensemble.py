import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from jaxformer import Transformer, Translator, UserError
from jaxformer.config import DecodeConfig
from jaxformer.data.packing import pad_pairs
from jaxformer.inference.ensemble import combine_models
from jaxformer.inference.requests import DecodeRequest
from tests.fixtures.models import make_model_with_tokenizer
from tests.reference.compiling import disable_engine_optimization, jit_unoptimized

SOURCE, TARGET = "A dog runs.", "Ein Hund rennt."
unoptimized = pytest.fixture(disable_engine_optimization, scope="module", autouse=True)


@pytest.fixture(scope="module")
def members():
    other_shape = {"n_embd": 12, "n_head": 3, "n_decoder_layer": 2, "positions": "relative"}
    return [
        make_model_with_tokenizer(0, n_layer=1),
        make_model_with_tokenizer(1, n_layer=1, block_size=32, tie_output=False, **other_shape),
    ]


@pytest.fixture(scope="module")
def translator(members, tmp_path_factory):
    paths = [tmp_path_factory.mktemp("member") for _ in members]
    for model, path in zip(members, paths, strict=True):
        model.save(path)
    return Translator.load(paths, devices=1)


@pytest.fixture(scope="module")
def compute_log_probs(members):
    """Returns the log of the members' mean probabilities, [target_len, vocab], without a cache."""
    functions = [jit_unoptimized(Transformer(model.config).apply) for model in members]

    def compute_log_probs(source, target):
        batch = pad_pairs([source], [target], members[0].tokenizer.start_id, (1, 32, 32))
        logits = [
            f({"params": x.params}, *batch[:2]) for f, x in zip(functions, members, strict=True)
        ]
        return np.log(softmax(np.array(logits), axis=-1).mean(axis=0))[0, : len(target)]

    return compute_log_probs


@pytest.mark.parametrize("settings", [{"beam": 2, "n_best": 2}, {"sample": True}])
def test_search_averages_probabilities(translator, compute_log_probs, settings):
    tokenizer = translator.model.tokenizer
    [source] = tokenizer.encode_source([SOURCE])
    config = DecodeConfig(max_length=6, **settings)
    [hypotheses] = translator.engine.generate([DecodeRequest(source)], config)
    assert len(hypotheses) == config.n_best
    for hypothesis in hypotheses:
        target = [*hypothesis.tokens, tokenizer.eos_id]
        expected = compute_log_probs(source, target)[range(len(target)), target].sum()
        assert hypothesis.log_prob == pytest.approx(expected, abs=1e-3)


def test_score_averages_probabilities(translator, compute_log_probs):
    tokenizer = translator.model.tokenizer
    [source], [target] = tokenizer.encode_source([SOURCE]), tokenizer.encode_target([TARGET])
    expected = compute_log_probs(source, target)[range(len(target)), target].sum()
    assert translator.score(SOURCE, TARGET)[0].log_prob == pytest.approx(expected, abs=1e-3)


def test_ensemble_has_smallest_block_size_and_is_picklable(translator):
    model = pickle.loads(pickle.dumps(translator.model))
    assert (model.config.block_size, len(model.members)) == (32, 2)


def test_combine_models_refuses_other_tokenizer_or_languages(members):
    first, second = members
    with pytest.raises(UserError, match=r"Model 2 .* has another tokenizer"):
        combine_models([first, replace(second, tokenizer=second.tokenizer.with_pieces(["ř"]))])
    with pytest.raises(UserError, match=r"Model 3 .* translates de to en"):
        combine_models([first, second, replace(second, source="de", target="en")])
    with pytest.raises(UserError, match="at least one model"):
        Translator.load([])
