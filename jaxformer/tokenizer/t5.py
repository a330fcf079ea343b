"""T5's tokenizer: one SentencePiece model, followed by extra ids, and a task prefix."""

import copy
import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from sentencepiece import SentencePieceProcessor

from jaxformer.errors import UserError
from jaxformer.files import read_json, write_json
from jaxformer.languages import get_english_name
from jaxformer.tokenizer.base import SETTINGS_FILE
from jaxformer.tokenizer.language_tokens import match_language, select_language_token
from jaxformer.tokenizer.proto import append_pieces
from jaxformer.tokenizer.sentencepiece import SentencePieceTokenizer, encode_texts, load_processor

_LANGUAGE_TOKEN = re.compile(r"<2([A-Za-z]{2,3}(?:[_-]\w+)*)>")  # MADLAD-400 has <2de>.


@dataclass
class _StoredSettings:
    vocab_size: int
    prefix: str
    start_id: int | None = None
    added_tokens: list[str] = field(default_factory=list)


def make_task_prefix(source: str, target: str) -> str:
    return f"translate {get_english_name(source)} to {get_english_name(target)}: "


class T5Tokenizer(SentencePieceTokenizer):
    """Serves T5, T5 1.1, Flan-T5 and MADLAD-400.

    Args:
        processor: The SentencePiece model, which includes `added_tokens`.
        vocab_size: The row count of the embedding table.
        prefix: The text that precedes each source sentence.
        start_id: The decoder's start token; by default the padding token.
        added_tokens: Pieces at which text is split before segmentation, as transformers does.
    """

    kind = "t5"
    file_name = "spiece.model"

    def __init__(
        self,
        processor: SentencePieceProcessor,
        vocab_size: int,
        prefix: str,
        start_id: int | None = None,
        added_tokens: Sequence[str] = (),
    ) -> None:
        super().__init__(processor)
        if self.vocab_size > vocab_size:
            raise UserError(
                f"The tokenizer has {self.vocab_size:,} pieces, more than vocab_size={vocab_size}."
            )
        self.start_id = self.start_id if start_id is None else start_id
        if self.start_id not in range(vocab_size):
            raise UserError(f"decoder_start_token_id={start_id!r} is not in the vocabulary.")
        self.added_tokens = list(added_tokens)
        alternatives = map(re.escape, sorted(added_tokens, key=len, reverse=True))
        self._added_pattern = re.compile(f"({'|'.join(alternatives)})") if added_tokens else None
        tags = [x for x in processor.id_to_piece(list(range(len(processor)))) if x[-1] == ">"]
        matches = filter(None, map(_LANGUAGE_TOKEN.fullmatch, tags))
        self.language_tokens = {match[1]: match[0] for match in matches}
        # The extra ids are the pre-training sentinels and the padding rows of the embedding.
        banned = {*self.banned_ids, *range(self.vocab_size, vocab_size)}
        # T5 has no piece for Ä or Ö, and was trained to generate <unk> there and continue.
        # A model may also generate its special added tokens, which are left out of the text too.
        blank = banned & {self.unk_id, *map(processor.piece_to_id, added_tokens)}
        sentinels = [tag for tag in tags if "<extra_id_" in tag]
        banned.update(map(processor.piece_to_id, [*sentinels, *self.language_tokens.values()]))
        self.banned_ids = tuple(sorted(banned - blank))
        self.blank_ids = tuple(sorted({*self.blank_ids, *blank}))
        self.vocab_size, self.prefix = vocab_size, prefix

    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        if not self._added_pattern:
            return super().encode_target(texts)
        sentences = []
        for parts in map(self._added_pattern.split, texts):
            first, *others = encode_texts(self.processor, parts[::2], int)
            for token, ids in zip(parts[1::2], others, strict=True):
                first += [self.processor.piece_to_id(token), *ids]
            sentences.append([*first, self.eos_id])
        return sentences

    def count_unknown_pieces(self, sources: Sequence[str], targets: Sequence[str]) -> Counter[str]:
        texts = [*(self.prefix + text for text in sources), *targets]
        if self._added_pattern:
            texts = [self._added_pattern.sub(" ", text) for text in texts]
        return super().count_unknown_pieces([], texts)

    def with_languages(self, source: str, target: str) -> Self:
        if tokens := self.language_tokens:
            return self.with_prefix(select_language_token("target", target, tokens) + " ")
        return self.with_prefix(make_task_prefix(source, target)) if self.prefix else self

    def with_new_languages(self, source: str | None, target: str | None) -> Self:
        tokens = self.language_tokens
        if not (tokens and target) or match_language(target, tokens):
            return self
        processor = self._extend_processor([])
        return self._with_processor(append_pieces(processor, [(f"<2{target}>", "USER_DEFINED")]))

    def with_prefix(self, prefix: str) -> Self:
        result = copy.copy(self)
        result.prefix = prefix
        return result

    def with_pieces(self, pieces: Sequence[str]) -> Self:
        return self._with_processor(self._extend_processor(pieces))

    def _with_processor(self, processor: SentencePieceProcessor) -> Self:
        return type(self)(processor, len(processor), self.prefix, self.start_id, self.added_tokens)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        size, piece = len(self.processor), self.processor.id_to_piece
        return [piece(int(id_)) if id_ < size else f"<unused_{id_}>" for id_ in ids]

    @property
    def fingerprint(self) -> str:
        if not self.added_tokens:
            return super().fingerprint
        lines = [super().fingerprint, *self.added_tokens]
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()

    def save(self, directory: Path) -> None:
        super().save(directory)
        settings = _StoredSettings(self.vocab_size, self.prefix, self.start_id, self.added_tokens)
        write_json(directory / SETTINGS_FILE, vars(settings))

    @classmethod
    def load(cls, directory: Path) -> Self:
        settings = read_json(directory / SETTINGS_FILE, _StoredSettings)
        return cls(load_processor(directory / cls.file_name), **vars(settings))


class MT5Tokenizer(T5Tokenizer):
    kind = "mt5"
