"""Tiny random models over a vocabulary of bare ids, batches for them, and a measure of error."""

from types import SimpleNamespace

import numpy as np

from jaxformer.batch import Batch, Sentences
from jaxformer.config import ModelConfig
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.weights import get_parameter_shapes, unflatten_params

START, EOS = 0, 1
SHAPE = {"vocab_size": 37, "n_layer": 1, "n_embd": 16, "n_head": 2, "ff_dim": 24, "block_size": 64}


def make_normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def make_random_model(seed=0, **settings):
    """Every weight is random, norms and biases too, so that none can be misplaced unnoticed."""
    config = ModelConfig(**(SHAPE | settings))
    normal = np.random.default_rng(seed).normal

    def draw_weight(name, shape):
        if name.endswith("kernel"):
            return normal(0, shape[0] ** -0.5, shape)
        if name == "embedding/table":
            return normal(0, config.n_embd**-0.5, shape)
        return normal(name.endswith("scale"), 0.5 if name.endswith("table") else 0.1, shape)

    shapes = get_parameter_shapes(config)
    weights = {name: draw_weight(name, shape).astype(np.float32) for name, shape in shapes.items()}
    tokenizer = SimpleNamespace(
        vocab_size=config.vocab_size, start_id=START, eos_id=EOS, banned_ids=[START], blank_ids=[]
    )
    return SavedModel(config, unflatten_params(weights), tokenizer)


def make_varied_output_model(seed=0, **settings):
    """Its translations depend on the source and vary in length. A tied one repeats one token."""
    model = make_random_model(seed, tie_output=False, output_bias=True, **settings)
    model.params["embedding"]["kernel"] *= 2
    model.params["embedding"]["kernel"][:, EOS] *= 1.5
    for layer in model.params["decoder"].values():
        if "cross_attention" in layer:
            layer["cross_attention"]["query"]["kernel"] *= 3
            layer["cross_attention"]["out"]["kernel"] *= 2
    return model


def make_random_sentences(lengths, seed=0, vocab=SHAPE["vocab_size"]):
    """Each length counts the end token."""
    random = np.random.default_rng(seed)
    return [[*random.integers(EOS + 1, vocab, length - 1).tolist(), EOS] for length in lengths]


def make_random_pairs(source_lengths, target_lengths, seed=0, vocab=SHAPE["vocab_size"]):
    sentences = make_random_sentences([*source_lengths, *target_lengths], seed, vocab)
    return list(
        zip(sentences[: len(source_lengths)], sentences[len(source_lengths) :], strict=True)
    )


def pack_sentences(rows, length=None):
    """`rows` holds each row's list of sentences."""
    length = length or max(sum(map(len, row)) for row in rows)
    arrays = np.zeros((3, len(rows), length), np.int32)
    for index, row in enumerate(rows):
        cells = [
            (token, segment, position)
            for segment, sentence in enumerate(row, 1)
            for position, token in enumerate(sentence)
        ]
        arrays[:, index, : len(cells)] = np.reshape(cells, (-1, 3)).T
    return Sentences(*arrays)


def make_packed_batch(rows, source_length=None, target_length=None):
    """`rows` holds each row's list of pairs."""
    return Batch(
        pack_sentences([[source for source, _ in row] for row in rows], source_length),
        pack_sentences(
            [[[START, *target[:-1]] for _, target in row] for row in rows], target_length
        ),
        pack_sentences([[target for _, target in row] for row in rows], target_length).tokens,
    )


def make_padded_batch(pairs, source_length=None, target_length=None):
    return make_packed_batch([[pair] for pair in pairs], source_length, target_length)


def compute_relative_error(actual, expected):
    """The largest difference, as a fraction of the largest expected magnitude."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()


def assert_weights_close(actual, expected, tolerance):
    """Asserts that each array's relative error is below `tolerance`.

    Softmax ignores a key bias, so its gradient is rounding noise, which Adam then magnifies.
    """
    assert actual.keys() == expected.keys()
    errors = {
        name: compute_relative_error(actual[name], expected[name])
        for name in expected
        if not name.endswith("key/bias")
    }
    violations = {name: error for name, error in errors.items() if not error < tolerance}
    assert not violations, violations
