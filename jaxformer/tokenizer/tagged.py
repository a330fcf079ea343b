"""The tokenizer of a multilingual model trained from scratch: a tag names the target language."""

import copy
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sentencepiece import SentencePieceProcessor

from jaxformer.errors import UserError
from jaxformer.files import read_json, write_json
from jaxformer.languages import normalize_language
from jaxformer.tokenizer.base import SETTINGS_FILE, Tokenizer
from jaxformer.tokenizer.language_tokens import select_language_token
from jaxformer.tokenizer.proto import append_pieces, has_piece, make_processor, parse_proto
from jaxformer.tokenizer.sentencepiece import SentencePieceTokenizer, load_processor

_LANGUAGE_TAG = re.compile(r"<2([A-Za-z][\w-]*)>")


@dataclass
class _StoredSettings:
    prefix: str


class TaggedTokenizer(SentencePieceTokenizer):
    """`prefix` is a tag such as `<2de>`. It is a control piece, so no text is encoded as one."""

    kind = "tagged"

    def __init__(self, processor: SentencePieceProcessor, prefix: str = "") -> None:
        super().__init__(processor)
        matches = filter(None, map(_LANGUAGE_TAG.fullmatch, self.pieces(self.banned_ids)))
        self.language_tokens, self.prefix = {match[1]: match[0] for match in matches}, prefix

    @classmethod
    def from_tokenizer(cls, tokenizer: Tokenizer) -> Self:
        assert isinstance(tokenizer, SentencePieceTokenizer)
        return cls(tokenizer.processor)

    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        tag_id = self.processor.piece_to_id(self.prefix)
        return [[tag_id, *ids] for ids in self.encode_target(texts)]

    def count_unknown_pieces(self, sources: Sequence[str], targets: Sequence[str]) -> Counter[str]:
        return super().count_unknown_pieces([], [*sources, *targets])

    def with_languages(self, source: str, target: str) -> Self:
        result = copy.copy(self)
        result.prefix = select_language_token("target", target, self.language_tokens)
        return result

    def with_new_languages(self, source: str | None, target: str | None) -> Self:
        known = {normalize_language(code, keep_variant=True) for code in self.language_tokens}
        if not target or normalize_language(target, keep_variant=True) in known:
            return self
        tag, processor = f"<2{target}>", self._extend_processor([])
        if not has_piece(processor, tag):
            return type(self)(append_pieces(processor, [(tag, "CONTROL")]), self.prefix)
        proto = parse_proto(processor)  # The user's own model has the tag as ordinary text.
        proto.pieces[processor.piece_to_id(tag)].type = "CONTROL"
        return type(self)(make_processor(proto), self.prefix)

    def with_pieces(self, pieces: Sequence[str]) -> Self:
        return type(self)(self._extend_processor(pieces), self.prefix)

    def save(self, directory: Path) -> None:
        super().save(directory)
        write_json(directory / SETTINGS_FILE, vars(_StoredSettings(self.prefix)))

    @classmethod
    def load(cls, directory: Path) -> Self:
        prefix = read_json(directory / SETTINGS_FILE, _StoredSettings).prefix
        tokenizer = cls(load_processor(directory / cls.file_name), prefix)
        if prefix not in tokenizer.language_tokens.values():
            raise UserError(f"{directory / cls.file_name} lacks the tag {prefix!r}.")
        return tokenizer
