"""BLEU and chrF with confidence intervals and significance tests, computed by sacreBLEU."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.metrics.base import Metric
from sacrebleu.significance import PairedTest

from jaxformer.errors import UserError
from jaxformer.languages import HAN_SCRIPTS, get_script, is_unspaced

# sacreBLEU holds all resamples in memory at once, so a large test set gets fewer, or none.
_MIN_RESAMPLES, _MAX_RESAMPLES = 100, 1000
_MAX_RESAMPLED_LINES = 10_000_000

_SAMPLE_LINES = 1000
_HAN = re.compile(r"[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
# Thai, Lao, Tibetan, Myanmar, Khmer, the Tai scripts, Balinese, kana, Yi, Javanese and Hangul.
_CHARACTER_SCORED = re.compile(
    r"[\u0e00-\u109f\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\u3040-\u30ff"
    r"\ua000-\ua4cf\ua980-\ua9df\uac00-\ud7af]"
)

References = Sequence[str] | Sequence[Sequence[str]]
"""One reference for each line, or several such lists."""
_ReferenceSets = list[list[Any]]  # None marks a line that a reference set lacks.


@dataclass(frozen=True)
class Score:
    score: float
    margin: float | None
    """Half the width of the 95% confidence interval, by bootstrap resampling."""
    signature: str
    p_value: float | None = None
    """The paired bootstrap's p-value for the difference from the baseline."""


Scores = dict[str, Score]
"""By metric: "bleu" and "chrf"."""


def evaluate(
    translations: Sequence[str],
    references: References,
    *,
    language: str = "",
    lowercase: bool = False,
    confidence: bool = True,
) -> Scores:
    """Computes corpus BLEU and chrF.

    Args:
        translations: The system's output, one string per line.
        references: One reference for each translation, or a list of such lists to use them all.
        language: The target language, which selects BLEU's tokenizer; see `make_bleu_metric`.
        lowercase: Whether to ignore case.
        confidence: Whether to compute `margin`. Above 100,000 lines it is None regardless.

    Returns:
        The scores under the keys "bleu" and "chrf".
    """
    reference_sets = _prepare_references(references, translations)
    metrics = _make_metrics(language, lowercase, reference_sets)
    if confidence and _count_resamples(len(translations)):
        return _run_bootstrap([translations], reference_sets, metrics)[0]
    scores = {}
    for name, metric in metrics.items():
        score = metric.corpus_score(translations, reference_sets).score
        scores[name] = Score(score, None, str(metric.get_signature()))
    return scores


def compare(
    translations: Sequence[str],
    baseline: Sequence[str],
    references: References,
    *,
    language: str = "",
    lowercase: bool = False,
) -> tuple[Scores, Scores]:
    """Tests the difference between two systems by paired bootstrap resampling.

    Args:
        translations: The system's output, one string per line.
        baseline: The baseline's output for the same lines.
        references: One reference for each translation, or a list of such lists to use them all.
        language: The target language, which selects BLEU's tokenizer; see `make_bleu_metric`.
        lowercase: Whether to ignore case.

    Returns:
        The scores of `translations`, with p-values, and those of `baseline`.
    """
    reference_sets = _prepare_references(references, translations, baseline)
    check_comparable(len(translations))
    metrics = _make_metrics(language, lowercase, reference_sets)
    baseline_scores, scores = _run_bootstrap([baseline, translations], reference_sets, metrics)
    return scores, baseline_scores


def make_bleu_metric(
    language: str, lowercase: bool = False, references: Sequence[str] | None = None
) -> BLEU:
    """Returns the BLEU scorer of training's validation, which scores as `evaluate` does.

    Args:
        language: The target language, which selects the tokenizer. If it is unknown or implies
            `13a`, the script of the references decides.
        lowercase: Whether to ignore case.
        references: One reference per line, tokenized once for repeated calls of
            `corpus_score(translations, None)`. Those calls never warn about tokenized input.
    """
    tokenizer = _select_tokenizer(language, references or [])
    cached = [references] if references else None
    return BLEU(lowercase, force=cached is not None, tokenize=tokenizer, references=cached)


def check_comparable(line_count: int) -> None:
    """Raises `UserError` if a test set of `line_count` lines is too large for `compare`."""
    if line_count > (limit := _MAX_RESAMPLED_LINES // _MIN_RESAMPLES):
        raise UserError(f"A comparison takes at most {limit:,} lines, not {line_count:,}.")


def _select_tokenizer(language: str, references: Sequence[str | None]) -> str:
    # sacreBLEU's Japanese and Korean tokenizers need MeCab, so these languages use characters.
    if (script := get_script(language)) in HAN_SCRIPTS:
        return "zh"
    if is_unspaced(language) or script in ("Kore", "Hang"):
        return "char"
    text = "".join(filter(None, references[:: 1 + len(references) // _SAMPLE_LINES]))
    han_count, other_count = len(_HAN.findall(text)), len(_CHARACTER_SCORED.findall(text))
    if 3 * (han_count + other_count) <= sum(map(str.isalpha, text)):
        return "13a"
    return "zh" if han_count > 10 * other_count else "char"


def _prepare_references(references: References, *systems: Sequence[str]) -> _ReferenceSets:
    """Checks the line counts, and returns sacreBLEU's list of reference sets."""
    if any(isinstance(lines, str) for lines in (references, *systems)):
        raise UserError("translations and references must be lists of strings, not a string.")
    is_string = {isinstance(item, str) for item in references}
    if len(is_string) > 1:
        raise UserError("references mixes strings and lists. Pass one list for each reference set.")
    sets: _ReferenceSets = [[*lines] for lines in ([references] if all(is_string) else references)]
    for system, lines in product(systems, sets):
        if len(system) != len(lines):
            hint = "" if all(is_string) else " Each inner list needs one for every translation."
            raise UserError(
                f"There are {len(system):,} translations but {len(lines):,} references.{hint}"
            )
    if not all(map(any, sets)):
        raise UserError("references is empty, so there is nothing to evaluate against.")
    # A blank beside other references is a missing one, and must not set the brevity penalty.
    rows = ([text or None for text in row] if any(row) else row for row in zip(*sets, strict=True))
    return [list(lines) for lines in zip(*rows, strict=True)]


def _count_resamples(line_count: int) -> int:
    count = min(_MAX_RESAMPLES, _MAX_RESAMPLED_LINES // line_count)
    return count if count >= _MIN_RESAMPLES else 0


def _make_metrics(language: str, lowercase: bool, references: _ReferenceSets) -> dict[str, Metric]:
    bleu = BLEU(lowercase, tokenize=_select_tokenizer(language, references[0]))
    return {"bleu": bleu, "chrf": CHRF(lowercase=lowercase)}


def _run_bootstrap(
    systems: list[Sequence[str]], references: _ReferenceSets, metrics: dict[str, Metric]
) -> list[Scores]:
    """Scores each system, and tests the others against the first."""
    named_systems = [(str(index), system) for index, system in enumerate(systems)]
    count = _count_resamples(len(systems[0]))
    test = PairedTest(named_systems, metrics, references, test_type="bs", n_samples=count)
    signatures, columns = test()
    scores: list[Scores] = [{} for _ in systems]
    for name, (column, signature) in zip(metrics, signatures.items(), strict=True):
        results: list[Any] = list(columns[column])
        for system_scores, result in zip(scores, results, strict=True):
            p_value = result.p_value
            if p_value is not None and result.score == results[0].score:
                p_value = 1.0  # sacreBLEU reports a difference of exactly zero as significant.
            system_scores[name] = Score(result.score, float(result.ci), str(signature), p_value)
    return scores
