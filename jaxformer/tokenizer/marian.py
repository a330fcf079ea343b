"""Marian's tokenizer: a SentencePiece model for each side, and one shared table of ids."""

import copy
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from jaxformer.errors import UserError
from jaxformer.files import read_json, write_json
from jaxformer.tokenizer.base import SETTINGS_FILE
from jaxformer.tokenizer.language_tokens import match_language, select_language_token
from jaxformer.tokenizer.sentencepiece import load_processor
from jaxformer.tokenizer.table import VOCABULARY_FILE, TableTokenizer

SOURCE_FILE, TARGET_FILE = "source.spm", "target.spm"


@dataclass
class _StoredSettings:
    prefix: str
    replacements: dict[str, str] = field(default_factory=dict)


class MarianTokenizer(TableTokenizer):
    """`prefix` is the token, such as `>>deu<<`, that selects the target language."""

    kind = "marian"
    language_token_pattern = re.compile(r">>[\w-]+<<")
    start_token = "<pad>"

    def with_languages(self, source: str, target: str) -> Self:
        result, tokens = copy.copy(self), self.language_tokens
        if len(tokens) > 1:
            result.prefix = select_language_token("target", target, tokens)
        else:
            result.prefix = next(iter(tokens.values()), "")
        return result

    def with_new_languages(self, source: str | None, target: str | None) -> Self:
        tokens = self.language_tokens
        is_new = tokens and target and not match_language(target, tokens)
        return self.with_pieces([f">>{target}<<"]) if is_new else self

    def save(self, directory: Path) -> None:
        (directory / SOURCE_FILE).write_bytes(self.source.serialized_model_proto())
        (directory / TARGET_FILE).write_bytes(self.target.serialized_model_proto())
        write_json(directory / VOCABULARY_FILE, self.ids)
        write_json(directory / SETTINGS_FILE, vars(_StoredSettings(self.prefix, self.replacements)))

    @classmethod
    def load(cls, directory: Path) -> Self:
        settings = read_json(directory / SETTINGS_FILE, _StoredSettings)
        paths = (directory / name for name in (SOURCE_FILE, TARGET_FILE, VOCABULARY_FILE))
        tokenizer = cls.from_files(*paths)
        if settings.prefix and settings.prefix not in tokenizer.ids:
            raise UserError(f"{VOCABULARY_FILE} lacks {settings.prefix}.")
        tokenizer.prefix, tokenizer.replacements = settings.prefix, settings.replacements
        return tokenizer

    @classmethod
    def from_files(cls, source: Path, target: Path, vocabulary: Path) -> Self:
        ids = read_json(vocabulary, dict[str, int])
        return cls(load_processor(source), load_processor(target), ids)
