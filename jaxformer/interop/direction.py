"""Sets a model's tokenizer to the translation direction that the user asks for."""

import logging
from dataclasses import dataclass

from jaxformer.errors import UserError
from jaxformer.languages import (
    UNDETERMINED_LANGUAGE,
    LanguagePair,
    is_language_code,
    normalize_language,
)
from jaxformer.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_GROUP_CODES = """
mul aav afa alg alv apa aqa aql art ath auf aus awd azc bad bai bat ber bnt btk cai cau cba ccn ccs
cdc cdd cel cmc cpe cpf cpp crp csu cus day dmn dra egx esx euq fiu fox gem gme gmq gmw grk hmx hok
hyx iir ijo inc ine ira iro itc jpx kar kdo khi kro map mkh mno mun myn nah nai ngf nic nub omq omv
oto paa phi plf poz pqe pqw pra qwe roa sai sal sdv sem sgn sio sit sla smi son sqj ssa syd tai tbq
trk tup tut tuw urj wak wen xgn xnd ypk zhx zle zls zlw znd
"""
"""`mul`, and the ISO 639-5 codes of language families."""


def is_single_language(code: object) -> bool:
    """Returns false for a group, such as `zls`, `ROMANCE` or `fi_nb_sv`, and for a non-code."""
    if not (isinstance(code, str) and is_language_code(code)):
        return False
    is_named_group = code.isupper() and len(code.partition("_")[0]) > 3
    is_list = code.islower() and code.count("_") > 1
    return not (is_named_group or is_list or code in [UNDETERMINED_LANGUAGE, *_GROUP_CODES.split()])


@dataclass(frozen=True)
class DirectionRequest:
    """The arguments of `load_model`. None stands for the model's own value."""

    name: str
    source: str | None
    target: str | None
    to_train: bool
    source_prefix: str | None

    def fill_defaults(self, declared: LanguagePair) -> LanguagePair:
        return LanguagePair(self.source or declared.source, self.target or declared.target)

    def check_languages(self, declared: LanguagePair) -> None:
        """Raises `UserError` if a model that translates only `declared` cannot serve."""
        pair = self.fill_defaults(declared)
        is_supported = all(
            not is_single_language(own) or normalize_language(own) == normalize_language(code)
            for own, code in zip(declared, pair, strict=True)
        )
        if not (is_supported or self.to_train):
            raise UserError(
                f"{self.name} translates {declared.source} to {declared.target}. "
                f"It needs fine-tuning to translate {pair.source} to {pair.target}."
            )

    def apply(self, tokenizer: Tokenizer, declared: LanguagePair) -> tuple[Tokenizer, LanguagePair]:
        """Returns the tokenizer to use, which may have new language tokens, and its languages."""
        pair, tokenizer = self.fill_defaults(declared), tokenizer.with_punctuation_fallbacks()
        if not (tokenizer.prefix or tokenizer.language_tokens):
            self.check_languages(declared)
        elif not (tokenizer.prefix and all(map(_is_same_code, pair, declared))):
            if self.to_train:
                tokenizer = self._add_languages(tokenizer)
            tokenizer = tokenizer.with_languages(*pair)
        if self.source_prefix is not None:
            tokenizer = tokenizer.with_prefix(self.source_prefix)
        return tokenizer, pair

    def _add_languages(self, tokenizer: Tokenizer) -> Tokenizer:
        extended = tokenizer.with_new_languages(self.source, self.target)
        for token in extended.pieces(range(tokenizer.vocab_size, extended.vocab_size)):
            logger.warning(f"{self.name} has no token for this language. Adding {token}.")
        return extended


def _is_same_code(first: str, second: str) -> bool:
    return (
        first == second
        or len({normalize_language(x, keep_variant=True) for x in (first, second)}) == 1
    )
