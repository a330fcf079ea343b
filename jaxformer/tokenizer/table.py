"""Tokenizers whose SentencePiece models only segment the text, while a table assigns the ids."""

import copy
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import ClassVar, Self

from sentencepiece import SentencePieceProcessor

from jaxformer.errors import UserError
from jaxformer.tokenizer.base import CORPUS_TAG_PREFIX, Tokenizer
from jaxformer.tokenizer.proto import add_normalization_rules, append_pieces, has_piece
from jaxformer.tokenizer.sentencepiece import (
    clean_output,
    encode_texts,
    find_control_and_blank_ids,
)

VOCABULARY_FILE = "vocab.json"
PUNCTUATION_FALLBACKS = {
    **dict.fromkeys("‘’‚‛‹›′´", "'"),
    **dict.fromkeys("“”„‟«»″", '"'),
    **dict.fromkeys("‐‑‒–−", "-"),
    **dict.fromkeys("—―", " - "),
    "…": "...",
}
"""The ASCII forms that replaced typographic punctuation in many models' training text."""


class TableTokenizer(Tokenizer):
    language_token_pattern: ClassVar[re.Pattern[str]]
    """Matches a language token. Without `_`, `<` and `>` at its ends, that is the code."""
    start_token: ClassVar[str]

    def __init__(
        self,
        source: SentencePieceProcessor,
        target: SentencePieceProcessor,
        ids: dict[str, int],
        replacements: Mapping[str, str] | None = None,
    ) -> None:
        """`replacements` maps characters to the text that is encoded instead of them."""
        self.source, self.target = source, target
        self.replacements = dict(replacements or {})
        self._set_ids(ids)

    def _set_ids(self, ids: dict[str, int]) -> None:
        if missing := {"</s>", "<unk>", "<pad>"} - ids.keys():
            raise UserError(f"{VOCABULARY_FILE} lacks {', '.join(sorted(missing))}.")
        if sorted(ids.values()) != list(range(len(ids))):
            raise UserError(f"{VOCABULARY_FILE} must use each id from 0 to {len(ids) - 1} once.")
        self.ids, self.vocab_size = ids, len(ids)
        self._pieces = sorted(ids, key=ids.__getitem__)
        self.start_id, self.eos_id, self.unk_id = ids[self.start_token], ids["</s>"], ids["<unk>"]
        tokens = filter(self.language_token_pattern.fullmatch, self._pieces)
        self.language_tokens = {token.strip("_<>"): token for token in tokens}
        special = {ids[token] for token in self._list_special_tokens()}
        self._skip_ids = special | {self.eos_id, self.unk_id}
        control, blank = find_control_and_blank_ids(self._pieces, self.target)
        self.banned_ids = tuple(sorted(special | control))
        self.blank_ids = tuple(sorted((blank - special) | {self.unk_id}))

    def _list_special_tokens(self) -> list[str]:
        """Returns the tokens that decoding never selects."""
        tags = (piece for piece in self.ids if piece.startswith(CORPUS_TAG_PREFIX))
        return ["<pad>", *self.language_tokens.values(), *tags]

    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        return self._encode(self.source, texts, [self.ids[self.prefix]] if self.prefix else [])

    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        return self._encode(self.target, texts, self.forced_ids)

    def _encode(
        self, processor: SentencePieceProcessor, texts: Sequence[str], prefix: Sequence[int]
    ) -> list[list[int]]:
        return [
            [*prefix, *(self.ids.get(piece, self.unk_id) for piece in pieces), self.eos_id]
            for pieces in self._segment(processor, texts)
        ]

    def _segment(self, processor: SentencePieceProcessor, texts: Sequence[str]) -> list[list[str]]:
        return encode_texts(processor, list(map(self.normalize_punctuation, texts)), str)

    def decode(self, targets: Sequence[Sequence[int]]) -> list[str]:
        piece_lists = ([self._pieces[i] for i in ids if i not in self._skip_ids] for ids in targets)
        texts = (self.target.decode(pieces) if pieces else "" for pieces in piece_lists)
        # A piece that is only in the source model keeps its word-boundary marker.
        return [clean_output(text.replace("▁", " ")) for text in texts]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self._pieces[id_] for id_ in ids]

    def normalize_punctuation(self, text: str) -> str:
        if not text.isascii():
            for character, replacement in self.replacements.items():
                text = text.replace(character, replacement)
        return text

    def with_punctuation_fallbacks(self) -> Self:
        def is_known(text: str) -> bool:
            pieces = self.source.encode(text, out_type=str) + self.target.encode(text, out_type=str)
            return all(piece in self.ids for piece in pieces)

        result = copy.copy(self)
        result.replacements = self.replacements | {
            character: fallback
            for character, fallback in PUNCTUATION_FALLBACKS.items()
            if not is_known(character) and is_known(fallback)
        }
        return result

    def count_unknown_pieces(self, sources: Sequence[str], targets: Sequence[str]) -> Counter[str]:
        unknown: Counter[str] = Counter()
        for processor, texts in ((self.source, sources), (self.target, targets)):
            counts = Counter(chain.from_iterable(self._segment(processor, texts)))
            for piece in counts.keys() - self.ids.keys():
                # SentencePiece returns a run of unknown characters as one piece.
                for part in [piece] if has_piece(processor, piece) else piece:
                    unknown[part] += counts[piece]
        return unknown

    def with_pieces(self, pieces: Sequence[str]) -> Self:
        def add_characters(processor: SentencePieceProcessor) -> SentencePieceProcessor:
            missing = [x for x in pieces if len(x) == 1 and not has_piece(processor, x)]
            return append_pieces(processor, [(piece, "NORMAL") for piece in missing])

        result = copy.copy(self)
        result.source = add_characters(self.source)
        result.target = result.source if self.target is self.source else add_characters(self.target)
        result._add_ids(pieces)
        return result

    def _add_ids(self, pieces: Iterable[str]) -> None:
        added = [piece for piece in pieces if piece not in self.ids]
        self._set_ids(self.ids | {piece: id_ for id_, piece in enumerate(added, self.vocab_size)})

    @property
    def fingerprint(self) -> str:
        models = self.source.serialized_model_proto() + self.target.serialized_model_proto()
        rules = map("".join, self.replacements.items())
        lines = [self.prefix, *self._pieces, *self.pieces(self.forced_ids), *rules]
        return hashlib.sha256(models + "\n".join(lines).encode()).hexdigest()

    def export_files(self, directory: Path) -> None:
        result = copy.copy(self)
        if self.replacements:
            result.source = add_normalization_rules(self.source, self.replacements)
            result.target = add_normalization_rules(self.target, self.replacements)
        result.save(directory)
