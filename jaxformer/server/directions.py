"""The directions that the server offers, and the translator for each."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from jaxformer.errors import UserError
from jaxformer.languages import LanguagePair, get_english_name, normalize_language
from jaxformer.server.limits import ApiError
from jaxformer.server.protocol import Language

if TYPE_CHECKING:
    from jaxformer.translation.translator import Translator


class Direction(NamedTuple):
    translator: "Translator"
    languages: LanguagePair
    """As the model spells them."""

    def make_translator(self) -> "Translator":
        return self.translator.with_languages(*self.languages)


class DirectionIndex:
    """Indexes the directions of `translators`, by model name. The first to offer one serves it."""

    def __init__(self, translators: Mapping[str, "Translator"]) -> None:
        self._by_target: dict[str, dict[str, Direction]] = {}
        targets_by_source: dict[str, list[str]] = {}
        for name, translator in translators.items():
            pairs, is_used = translator.directions, False
            codes = {code: format_code(code) for code in {code for pair in pairs for code in pair}}
            for pair in pairs:
                source, target = codes[pair.source], codes[pair.target]
                if source not in (sources := self._by_target.setdefault(target, {})):
                    sources[source], is_used = Direction(translator, pair), True
                    targets_by_source.setdefault(source, []).append(target)
            if not is_used:
                raise UserError(
                    f"{name} would never be used: an earlier --model also translates "
                    f"{pairs[0].source} to {pairs[0].target}. Serve it on another --port."
                )
        self.languages = [
            Language(code=code, name=_get_name(code), targets=targets_by_source.get(code, []))
            for code in dict.fromkeys([*targets_by_source, *self._by_target])
        ]

    def get_sources(self, target: str) -> Mapping[str, Direction]:
        """Returns the directions into `target`, by source code."""
        if (code := match_code(target, self._by_target)) is None:
            raise ApiError(f"No model translates to {target!r}. /languages lists the directions.")
        return self._by_target[code]

    def get_direction(self, source: str, target: str) -> Direction | None:
        """Returns None if `source` is `target`, so that there is nothing to translate."""
        sources = self.get_sources(target)
        if (code := match_code(source, sources)) is not None:
            return sources[code]
        if match_code(source, [format_code(target)]):
            return None
        raise ApiError(
            f"No model translates {get_english_name(source)} ({source!r}) to "
            f"{get_english_name(target)} ({target!r}). /languages lists the directions."
        )


def format_code(code: str) -> str:
    """Returns the BCP 47 spelling: `por_br` gives `pt-BR`, and `zho_hant` gives `zh-Hant`."""
    language, *variants = normalize_language(code, keep_variant=True).split("_")
    return "-".join([language, *(x.upper() if len(x) == 2 else x.title() for x in variants)])


def match_code(code: str, available: Collection[str]) -> str | None:
    """Returns `code` in `available`: `pt-BR` also matches `pt` and vice versa, but not `pt-PT`."""
    if code in available or (code := format_code(code)) in available:
        return code
    language = code.partition("-")[0]
    return next((x for x in available if x == language or x.startswith(f"{code}-")), None)


def _get_name(code: str) -> str:
    variant = code.partition("-")[2]
    return f"{get_english_name(code)} ({variant})" if variant else get_english_name(code)
