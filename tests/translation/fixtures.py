"""A tiny untrained model, and a fake engine that returns each source as its translation."""

import string
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxformer import Transformer, Translator
from jaxformer.config import ModelConfig
from jaxformer.inference.requests import Hypothesis
from jaxformer.saved_model import SavedModel
from jaxformer.tokenizer import SentencePieceTokenizer
from jaxformer.translation.teacher_forcing import ForcedPair

DEMO = Path(__file__).parents[2] / "data" / "demo"
BLOCK_SIZE = 48
PUNCTUATION = "0123456789,'\"!-你好再见。！ş"
SPANS = [
    *(
        "{name}",
        "%(count)d",
        "%s",
        "&amp;",
        "<br/>",
        "https://example.org/en/a?b=c",
        "a@example.org",
    ),
    *(
        "C:\\temp",
        "/usr/bin",
        "`x = y`",
        "max_length",
        "Łódź",
        "−5",
        "1½",
        "10⁶",
        "¥500",
        "👍",
        "90210",
    ),
]


class EchoEngine:
    def __init__(self, model):
        self.model = model
        self.calls = []
        self.rewrite = None
        """Maps each source text to its translation."""

    @property
    def sources(self):
        return self.model.tokenizer.decode([r.source for call, _ in self.calls for r in call])

    def generate(self, requests, config, scores, progress, is_retry=False):
        self.calls.append((requests, config))
        results = []
        for request in requests:
            assert len(request.source) <= self.model.config.block_size
            assert request.source[-1] == self.model.tokenizer.eos_id
            tokenizer, ids = self.model.tokenizer, request.source
            if self.rewrite:
                [ids] = tokenizer.encode_target([self.rewrite(tokenizer.decode([ids])[0])])
            tokens = [*request.prefix, *ids[:-1]]
            truncated = tokens[: config.max_length or BLOCK_SIZE - 1]
            ranks = range(1, config.n_best + 1)
            results.append(
                [Hypothesis(truncated, -4.0 * n, -1.0 * n, truncated != tokens) for n in ranks]
            )
        progress(len(requests))
        return results


class UniformForcer:
    def run(self, sources, targets, attention):
        pairs = zip(sources, targets, strict=True)
        return [ForcedPair(None, np.ones((len(target), len(source)))) for source, target in pairs]


@pytest.fixture(scope="session")
def model():
    texts = [line for name in ("val.en", "val.de") for line in read_demo_lines(name)]
    tokenizer = SentencePieceTokenizer.train([*texts, string.ascii_letters, PUNCTUATION], 600)
    config = ModelConfig(
        vocab_size=tokenizer.vocab_size,
        n_layer=2,
        n_decoder_layer=1,
        n_head=2,
        n_embd=16,
        block_size=BLOCK_SIZE,
    )
    shapes = jax.eval_shape(Transformer(config).initial_params, jax.random.key(0))
    rng = np.random.default_rng(0)
    params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), shapes)
    return SavedModel(config, params, tokenizer)


@pytest.fixture
def echo_translator(model, monkeypatch):
    """Has an `EchoEngine`, which all translators share until the test ends."""
    engine = EchoEngine(model)
    monkeypatch.setattr("jaxformer.translation.translator.Engine", lambda *_: engine)
    monkeypatch.setattr(
        "jaxformer.translation.translator.TeacherForcer", lambda *_: UniformForcer()
    )
    return Translator(model)


def insert_spans(rng, line):
    """Returns `line` with random spans between its words and a tag around some, and those spans."""
    words, spans = line.split(), rng.sample(SPANS, rng.randint(1, 3))
    for span in spans:
        words.insert(rng.randint(0, len(words)), span)
    start, end = sorted(rng.sample(range(len(words) + 1), 2))
    words[start] = f"<em>{words[start]}"
    words[end - 1] += "</em>"
    return " ".join(words), [*spans, "<em>", "</em>"]


def read_demo_lines(name):
    return (DEMO / name).read_text(encoding="utf-8").splitlines()
