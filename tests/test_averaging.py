from dataclasses import replace

import numpy as np
import pytest

from jaxformer.errors import UserError
from jaxformer.saved_model.averaging import average_models
from jaxformer.saved_model.weights import flatten_params
from jaxformer.tokenizer import SentencePieceTokenizer
from tests.fixtures.models import GERMAN, make_model_with_tokenizer


def test_average_models_returns_mean_without_mutating_inputs():
    models = [make_model_with_tokenizer(seed, dropout=seed / 10) for seed in range(3)]
    actual = flatten_params(average_models(iter(models)).params)
    inputs = [flatten_params(model.params) for model in models]
    for name in inputs[0]:
        np.testing.assert_allclose(actual[name], sum(x[name] for x in inputs) / 3, atol=1e-6)
    np.testing.assert_equal(inputs[0], flatten_params(make_model_with_tokenizer().params))


def test_average_models_rejects_incompatible_models():
    first = make_model_with_tokenizer()
    for models, message in [
        ([], "at least one"),
        ([first, make_model_with_tokenizer(activation="relu")], "activation is relu, not gelu"),
        ([first, replace(first, tokenizer=SentencePieceTokenizer.train(GERMAN, 330))], "tokenizer"),
    ]:
        with pytest.raises(UserError, match=message):
            average_models(models)
