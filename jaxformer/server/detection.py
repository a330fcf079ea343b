"""Language detection with py3langid, biased towards the languages that the server has."""

from collections.abc import Iterable

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from jaxformer.languages import normalize_language
from jaxformer.server.protocol import Detection

MAX_SAMPLE_CHARACTERS = 1_000
# A few words fit dozens of languages, so an unexpected language needs strong evidence.
_MIN_UNEXPECTED_PROBABILITY = 0.5
_MIN_UNEXPECTED_RATIO = 1_000
_NO_LANGUAGE = "zxx"


class LanguageDetector:
    def __init__(self) -> None:
        self._identifier = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
        labels = (label for label in self._identifier.labels if label != _NO_LANGUAGE)
        self._languages = {label: normalize_language(label) for label in labels}

    def detect_language(self, text: str, expected_codes: Iterable[str]) -> Detection:
        """Returns the likeliest of `expected_codes`, unless `text` is clearly another language."""
        probabilities: dict[str, float] = {}
        for label, probability in self._identifier.rank(text[:MAX_SAMPLE_CHARACTERS]):
            if label in self._languages:
                probabilities.setdefault(self._languages[label], probability)
        best_code, best_probability = next(iter(probabilities.items()))
        expected = {code: probabilities.get(code.partition("-")[0]) for code in expected_codes}
        code = max(expected, key=lambda code: expected[code] or 0)
        probability = expected[code]
        # If the identifier knows no expected language, it has no evidence against them.
        if probability is not None and best_probability >= max(
            _MIN_UNEXPECTED_PROBABILITY, probability * _MIN_UNEXPECTED_RATIO
        ):
            code, probability = best_code, best_probability
        return Detection(confidence=round(100 * (probability or 0.0), 1), language=code)
