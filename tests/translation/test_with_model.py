"""Translating, scoring and attention through the real engine."""

import math
import pickle
import random
import warnings
from io import BytesIO

import jax
import numpy as np
import pytest

from jaxformer import Transformer, Translator, UserError
from jaxformer.data.packing import pad_pairs
from jaxformer.ops import Ops
from jaxformer.translation.heat_maps import draw_heat_maps
from jaxformer.translation.scoring import Scorer
from jaxformer.translation.teacher_forcing import TeacherForcer
from tests.reference.compiling import disable_engine_optimization
from tests.translation.fixtures import BLOCK_SIZE, SPANS, insert_spans, read_demo_lines

SOURCES, TARGETS = read_demo_lines("test.en")[:150], read_demo_lines("test.de")[:150]
unoptimized = pytest.fixture(disable_engine_optimization, scope="module", autouse=True)


@pytest.fixture(scope="module")
def translator(model):
    return Translator(model, single_bucket=True)


def test_translation_does_not_depend_on_other_lines(translator):
    batched = translator.translate([SOURCES[0], "", "-", f"{SOURCES[1]} {SOURCES[0]}"])
    first, second = (translator.translate(line) for line in SOURCES[:2])
    assert first and batched == [first, "", "-", f"{second} {first}"]


def test_packed_scores_match_padded_scores(translator, model):
    sources, targets = [*SOURCES, "", "a"], [*TARGETS, "a", ""]
    ids = model.tokenizer.encode_source(sources), model.tokenizer.encode_target(targets)
    batch = pad_pairs(*ids, model.tokenizer.start_id, (len(sources), BLOCK_SIZE, BLOCK_SIZE))
    forward = jax.jit(Transformer(model.config).apply)
    log_probs = jax.nn.log_softmax(forward({"params": model.params}, batch.source, batch.target))
    label_log_probs = np.take_along_axis(np.asarray(log_probs), batch.labels[..., None], -1)[..., 0]

    scores = translator.score(sources, targets)
    expected = (label_log_probs * (batch.target.segments > 0)).sum(axis=1)
    np.testing.assert_allclose([score.log_prob for score in scores], expected, rtol=1e-4)
    assert [score.tokens for score in scores] == list(map(len, ids[1]))


def test_score_returns_nan_for_pair_above_block_size(translator, caplog):
    scores = translator.score(["a", "a " * 100, "a"], ["b"] * 3)
    assert [math.isnan(score.log_prob) for score in scores] == [False, True, False]
    assert caplog.messages == ["Line 2: too long for the model, so not scored."]
    with pytest.raises(UserError, match="2 sources but 1 targets"):
        translator.score(["a", "b"], ["a"])


def test_translation_scores_match_score(translator):
    assert Translator(translator.model).engine.precision == "float32"
    (result,) = translator.translate_detailed(SOURCES[0], prefix=TARGETS[0], max_length=1)
    (expected,) = translator.score(SOURCES[0], TARGETS[0])
    assert result.candidates[0].log_prob == pytest.approx(expected.log_prob, rel=1e-4)
    assert translator.translate(SOURCES[0], scores=True, raw=True)


def test_spans_survive_model_with_random_weights(translator):
    rng = random.Random(0)
    cases = [insert_spans(rng, line) for line in SOURCES[:40]]
    assert {span for _, spans in cases for span in spans} >= set(SPANS)
    translations = translator.translate([line for line, _ in cases], warn=False)
    for (_, spans), translation in zip(cases, translations, strict=True):
        assert [translation.count(span) for span in spans] == [1] * len(spans)


def test_unpickled_translator_gives_same_text(translator):
    copy = pickle.loads(pickle.dumps(translator))
    assert copy.translate(SOURCES[0], raw=True) == translator.translate(SOURCES[0], raw=True)


def test_reference_implementation_matches_default(translator, model, tmp_path):
    model.save(tmp_path / "model")
    reference = Translator.load(tmp_path / "model", precision="float32", implementation="reference")
    assert reference.engine.transformer.ops == Ops("float32") != translator.engine.transformer.ops
    assert reference.translate(SOURCES[0], raw=True) == translator.translate(SOURCES[0], raw=True)


def test_translator_rejects_unknown_implementation(model):
    with pytest.raises(UserError, match=r"implementation must be one of .* not 'tpu'"):
        Translator(model, implementation="tpu")


def test_score_halves_batch_size_when_out_of_memory(translator, model):
    forcer = TeacherForcer(translator.engine, BLOCK_SIZE, model.tokenizer.start_id)
    scorer, batch_sizes, progress = Scorer(model, forcer), [], []
    max_batch_size = 1

    def fail_after_first_batch(batch):
        batch_sizes.append(len(batch.labels))
        if len(batch_sizes) > 1 and len(batch.labels) > max_batch_size:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return translator._forcer._run_batch(batch)

    forcer._run_batch = fail_after_first_batch
    pairs = list(zip(SOURCES, TARGETS, strict=True))
    scores = list(scorer.score_pairs(pairs, progress.append))
    np.testing.assert_allclose(scores, translator.score(SOURCES, TARGETS), rtol=1e-4)
    assert batch_sizes[:6] == [16, 16, 8, 4, 2, 1] and sum(progress) == len(pairs)

    max_batch_size, call_count = 0, len(batch_sizes)
    with pytest.raises(UserError, match="batch_size=1, seq_len=64"):
        list(scorer.score_pairs(pairs))
    assert batch_sizes[call_count:] == [1]


def test_attention_returns_normalized_weights(translator):
    maps = translator.attention("The dog sleeps.", "Der kleine Hund schläft.")
    assert "".join(maps.source_pieces) == "▁The▁dog▁sleeps.</s>"
    sources, targets = len(maps.source_pieces), len(maps.target_pieces)
    assert maps.encoder.shape == (2, 2, sources, sources)
    assert maps.causal.shape == (1, 2, targets, targets)
    assert maps.cross.shape == (1, 2, targets, sources)
    for weights in (maps.encoder, maps.causal, maps.cross):
        np.testing.assert_allclose(weights.sum(axis=-1), 1, atol=1e-5)
    assert not np.triu(maps.causal, 1).any()
    assert translator.attention(SOURCES[0]).translation == translator.translate(SOURCES[0])
    with pytest.raises(UserError, match=f"at most {BLOCK_SIZE}"):
        translator.attention("a " * 100)


def test_heat_maps_render_any_label(translator):
    maps = translator.attention("The dog sleeps.", "Der Hund schläft.")
    maps.source_pieces[:2] = [r"$\oops{$", "犬\U00050000"]
    figure = draw_heat_maps(maps, "cross", layer=1, head=2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # A missing glyph is a warning.
        figure.savefig(BytesIO())
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), maps.cross[0, 1])
    rows = "".join(label.get_text() for label in figure.axes[0].get_yticklabels())
    assert rows == "␣Der␣Hund␣schläft.</s>"
    with pytest.raises(UserError, match="from 1 to 2"):
        draw_heat_maps(maps, "cross", head=3)


def test_attention_maps_display_mean_over_heads(translator):
    maps = translator.attention("The dog sleeps.", "Der Hund schläft.")
    assert maps._repr_png_().startswith(b"\x89PNG")
    panels = [axes.images[0].get_array() for axes in maps.plot("encoder").axes if axes.images]
    np.testing.assert_allclose(panels, maps.encoder.mean(axis=1))
