import pytest
import sacrebleu

from jaxformer import UserError
from jaxformer.translation import evaluation
from jaxformer.translation.evaluation import compare, evaluate, make_bleu_metric
from tests.translation.fixtures import read_demo_lines

REFERENCES = read_demo_lines("test.de")[:40]
GOOD = [line.replace("Die", "Das") for line in REFERENCES]
BAD = [line.replace("e", "a") for line in REFERENCES]


@pytest.mark.parametrize("confidence", [True, False])
def test_evaluate_matches_sacrebleu(confidence):
    scores = evaluate(GOOD, REFERENCES, confidence=confidence)
    assert scores["bleu"].score == sacrebleu.corpus_bleu(GOOD, [REFERENCES]).score
    assert scores["chrf"].score == sacrebleu.corpus_chrf(GOOD, [REFERENCES]).score
    assert "case:mixed|eff:no|tok:13a" in scores["bleu"].signature
    assert 0 < scores["bleu"].margin < 10 if confidence else scores["bleu"].margin is None


def test_evaluate_applies_lowercase_and_language():
    lowercased = [line.lower() for line in REFERENCES]
    scores = evaluate(lowercased, REFERENCES, lowercase=True, confidence=False)
    assert [round(score.score) for score in scores.values()] == [100, 100]
    chinese = evaluate(["我喜欢你的狗"], ["我喜欢你的猫"], language="zh-CN", confidence=False)
    assert chinese["bleu"].score > 50


def test_compare_is_significant_only_for_different_systems():
    scores, baseline_scores = compare(GOOD, BAD, REFERENCES)
    assert scores["bleu"].score > baseline_scores["bleu"].score
    assert scores["bleu"].p_value < 0.01 and baseline_scores["bleu"].p_value is None
    assert compare(GOOD, GOOD, REFERENCES)[0]["bleu"].p_value == 1


def test_bootstrap_reduces_resamples_for_large_test_set(monkeypatch):
    monkeypatch.setattr(evaluation, "_MAX_RESAMPLED_LINES", 4000)
    assert "bs:100|" in evaluate(GOOD, REFERENCES)["bleu"].signature
    assert evaluate(GOOD * 2, REFERENCES * 2)["bleu"].margin is None
    with pytest.raises(UserError, match="at most 40 lines"):
        compare(GOOD * 2, BAD * 2, REFERENCES * 2)


def test_evaluate_rejects_unequal_or_empty_inputs():
    with pytest.raises(UserError, match="39 translations but 40"):
        evaluate(GOOD[1:], REFERENCES)
    with pytest.raises(UserError, match="empty"):
        evaluate([], [])


def test_bleu_metric_with_cached_references_matches_evaluate():
    metric = make_bleu_metric("de", references=REFERENCES)
    for translations in (GOOD, BAD):
        expected = evaluate(translations, REFERENCES, confidence=False)["bleu"].score
        assert metric.corpus_score(translations, None).score == expected


@pytest.mark.parametrize(
    ("language", "tokenizer"), [("de", "13a"), ("", "13a"), ("zho_Hans", "zh"), ("JA", "char")]
)
def test_bleu_metric_selects_tokenizer_by_language(language, tokenizer):
    assert make_bleu_metric(language).tokenizer_signature == tokenizer


@pytest.mark.parametrize(
    ("language", "reference", "tokenizer"),
    [
        ("tha", "ฉันชอบดื่มชาทุกวัน", "char"),
        ("lo", "ຂ້ອຍມັກດື່ມຊາ", "char"),
        ("khm_Khmr", "ខ្ញុំចូលចិត្តផឹកតែ", "char"),
        ("mya", "ကျွန်တော်လက်ဖက်ရည်ကြိုက်တယ်", "char"),
        ("bo", "ང་ཇ་ལ་དགའ་པོ་ཡོད", "char"),
        ("jpn", "私はお茶が好きです", "char"),
        ("kor", "나는 차를 좋아합니다", "char"),
        ("yue", "我好鍾意飲奶茶", "zh"),
        ("cmn_Hans", "我很喜欢喝奶茶", "zh"),
    ],
)
def test_bleu_fits_unspaced_script_with_or_without_code(language, reference, tokenizer):
    assert make_bleu_metric(language).tokenizer_signature == tokenizer
    assert make_bleu_metric("tgt", references=[reference]).tokenizer_signature == tokenizer
    bleu = evaluate([reference[:-1]], [reference], confidence=False)["bleu"]
    assert bleu.score > 80 and f"tok:{tokenizer}" in bleu.signature


def test_evaluate_and_compare_use_all_references():
    references = [BAD, REFERENCES]
    expected = sacrebleu.corpus_bleu(GOOD, references).score
    for scores in (evaluate(GOOD, references, confidence=False), compare(GOOD, BAD, references)[0]):
        assert scores["bleu"].score == pytest.approx(expected)
        assert scores["chrf"].score == pytest.approx(sacrebleu.corpus_chrf(GOOD, references).score)
        assert "nrefs:2" in scores["bleu"].signature and "nrefs:2" in scores["chrf"].signature
    with pytest.raises(UserError, match="Each inner list"):
        evaluate(GOOD, list(zip(BAD, REFERENCES, strict=True)))


def test_blank_reference_does_not_set_brevity_penalty():
    translations, references = ["a b c d", "e"], ["a b c d", "e f g h"]
    expected = evaluate(translations, references, confidence=False)["bleu"].score
    assert evaluate(translations, [references, ["a b c d", ""]])["bleu"].score == expected < 60
