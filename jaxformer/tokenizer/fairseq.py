"""The tokenizers of M2M100, NLLB-200 and mBART-50: each sentence starts with its language token."""

import copy
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jaxformer.errors import UserError
from jaxformer.files import read_json, write_json
from jaxformer.tokenizer.base import SETTINGS_FILE
from jaxformer.tokenizer.language_tokens import match_language, select_language_token
from jaxformer.tokenizer.sentencepiece import load_processor
from jaxformer.tokenizer.table import VOCABULARY_FILE, TableTokenizer

MODEL_FILE = "sentencepiece.bpe.model"
SPECIAL_TOKEN = re.compile(r"<\w+>")


@dataclass
class _StoredSettings:
    source_token: str
    target_token: str
    replacements: dict[str, str]


class FairseqTokenizer(TableTokenizer):
    """`prefix` is the source language's token, and `forced_ids` holds the target language's."""

    language_token_pattern = re.compile(r"__[\w-]+__|[a-z]{2,3}_([A-Z]{2}|[A-Z][a-z]{3})")
    start_token = "</s>"

    def _list_special_tokens(self) -> list[str]:
        tokens = [*filter(SPECIAL_TOKEN.fullmatch, self.ids), *self.language_tokens.values()]
        return [token for token in tokens if token != "<unk>"]

    def with_languages(self, source: str, target: str) -> Self:
        return self._with_tokens(
            select_language_token("source", source, self.language_tokens),
            select_language_token("target", target, self.language_tokens),
        )

    def _with_tokens(self, source_token: str, target_token: str) -> Self:
        if missing := {source_token, target_token} - self.ids.keys():
            raise UserError(f"{VOCABULARY_FILE} lacks {', '.join(sorted(missing))}.")
        result = copy.copy(self)
        result.prefix, result.forced_ids = source_token, (self.ids[target_token],)
        return result

    def with_new_languages(self, source: str | None, target: str | None) -> Self:
        codes = [x for x in (source, target) if x and not match_language(x, self.language_tokens)]
        tokens = [x if self.language_token_pattern.fullmatch(x) else f"__{x}__" for x in codes]
        return self.with_pieces(tokens) if tokens else self

    def save(self, directory: Path) -> None:
        (directory / MODEL_FILE).write_bytes(self.source.serialized_model_proto())
        write_json(directory / VOCABULARY_FILE, self.ids)
        settings = _StoredSettings(self.prefix, self.pieces(self.forced_ids)[0], self.replacements)
        write_json(directory / SETTINGS_FILE, vars(settings))

    @classmethod
    def load(cls, directory: Path) -> Self:
        settings = read_json(directory / SETTINGS_FILE, _StoredSettings)
        processor = load_processor(directory / MODEL_FILE)
        ids = read_json(directory / VOCABULARY_FILE, dict[str, int])
        tokenizer = cls(processor, processor, ids, settings.replacements)
        return tokenizer._with_tokens(settings.source_token, settings.target_token)


class M2M100Tokenizer(FairseqTokenizer):
    kind = "m2m100"


class NllbTokenizer(FairseqTokenizer):
    kind = "nllb"


class MBart50Tokenizer(FairseqTokenizer):
    kind = "mbart50"
