"""The default tokenizer: one SentencePiece model, trained on the corpus or given by the user."""

import hashlib
import io
import logging
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, Self

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from jaxformer.errors import UserError
from jaxformer.tokenizer.base import CORPUS_TAG_PREFIX, Tokenizer
from jaxformer.tokenizer.proto import PieceType, append_pieces, has_piece

logger = logging.getLogger(__name__)

MAX_SAMPLE_BYTES = 50_000_000
"""The maximum amount of text that a tokenizer is trained on."""
_SAMPLE_LINE_CHARACTERS = 1000  # SentencePiece skips lines of more than 4,192 bytes.
_RESERVED_PIECES = 3 + 256  # UNK, BOS, EOS and one piece for each byte.
_MIN_TEXTS_FOR_THREADS = 64
# SentencePiece writes U+2047 for an unknown token and U+FFFD for an incomplete UTF-8 sequence.
_INVALID_OUTPUT = re.compile(r"[\u2047\ufffd\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]")
_CONTROL_OR_BREAK = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


class SentencePieceTokenizer(Tokenizer):
    """One SentencePiece model for both languages."""

    kind = "sentencepiece"
    file_name: ClassVar[str] = "tokenizer.model"

    def __init__(self, processor: SentencePieceProcessor) -> None:
        self.processor = processor
        size, eos_id = len(processor), processor.eos_id()
        # A model without an EOS token gets one after its last piece.
        self.eos_id = eos_id if eos_id >= 0 else size
        self.vocab_size = max(size, self.eos_id + 1)
        start_candidates = (processor.bos_id(), processor.pad_id(), self.eos_id)
        self.start_id = next(id_ for id_ in start_candidates if id_ >= 0)
        self.unk_id = processor.unk_id()
        ids = list(range(size))
        control, blank = find_control_and_blank_ids(processor.id_to_piece(ids), processor)
        banned = {*control, self.unk_id, *compress(ids, processor.is_control(ids))}
        banned.update(compress(ids, processor.is_unused(ids)))
        self.banned_ids = tuple(sorted(banned - {eos_id}))
        self.blank_ids = tuple(sorted(blank - banned))

    @classmethod
    def from_file(cls, path: Path | str) -> Self:
        return cls(load_processor(Path(path)))

    @classmethod
    def train(cls, texts: Iterable[str], vocab_size: int) -> Self:
        """Trains a BPE model. The same `texts` always give the same model.

        Args:
            texts: Normalized lines, of which at most `MAX_SAMPLE_BYTES` are sampled.
            vocab_size: The number of pieces. A small text gives fewer.
        """
        sample = _sample_texts(texts)
        if not sample:
            raise UserError("There is no text to train a tokenizer on.")
        alphabet_size = (vocab_size - _RESERVED_PIECES) * 3 // 4
        model = io.BytesIO()
        SentencePieceTrainer.train(
            sentence_iterator=iter(_limit_alphabet(sample, alphabet_size)),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",  # The default, NFKC, turns 10² into 102.
            minloglevel=2,
        )
        tokenizer = cls(SentencePieceProcessor(model_proto=model.getvalue()))
        if tokenizer.vocab_size < vocab_size:
            logger.info(
                f"The text is too small for tokenizer.vocab_size={vocab_size}; "
                f"the vocabulary has {tokenizer.vocab_size:,}."
            )
        return tokenizer

    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        return self.encode_target([self.prefix + text for text in texts])

    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        sentences = encode_texts(self.processor, texts, int)
        for ids in sentences:
            ids.append(self.eos_id)
        return sentences

    def decode(self, targets: Sequence[Sequence[int]]) -> list[str]:
        size, unk_id = len(self.processor), self.unk_id
        valid = [[int(id_) for id_ in ids if id_ < size and id_ != unk_id] for ids in targets]
        return list(map(clean_output, self.processor.decode(valid, num_threads=1))) if valid else []

    def pieces(self, ids: Sequence[int]) -> list[str]:
        size = len(self.processor)
        return [self.processor.id_to_piece(int(id_)) if id_ < size else "</s>" for id_ in ids]

    def count_unknown_pieces(self, sources: Sequence[str], targets: Sequence[str]) -> Counter[str]:
        processor = self.processor
        texts = [*(self.prefix + text for text in sources), *targets]
        counts = Counter("".join(map(processor.normalize, texts)))
        # With byte fallback an ASCII character has a token, and any other needs up to four.
        has_bytes = processor.is_byte(processor.piece_to_id("<0x00>"))
        missing = (
            x for x in counts if not (has_piece(processor, x) or (has_bytes and x.isascii()))
        )
        return Counter({character: counts[character] for character in missing})

    def with_pieces(self, pieces: Sequence[str]) -> Self:
        return type(self)(self._extend_processor(pieces))

    def _extend_processor(self, pieces: Sequence[str]) -> SentencePieceProcessor:
        """The ids between the last piece and `vocab_size` become control pieces."""
        reserved = self.pieces(range(len(self.processor), self.vocab_size))
        types: dict[str, PieceType] = dict.fromkeys(reserved, "CONTROL")
        for piece in pieces:
            types[piece] = "CONTROL" if piece.startswith(CORPUS_TAG_PREFIX) else "NORMAL"
        return append_pieces(self.processor, types.items())

    @property
    def fingerprint(self) -> str:
        model = self.processor.serialized_model_proto()
        return hashlib.sha256(model + self.prefix.encode()).hexdigest()

    def save(self, directory: Path) -> None:
        (directory / self.file_name).write_bytes(self.processor.serialized_model_proto())

    @classmethod
    def load(cls, directory: Path) -> Self:
        return cls.from_file(directory / cls.file_name)


def load_processor(path: Path) -> SentencePieceProcessor:
    """Loads a SentencePiece model file, or raises `UserError`."""
    processor = SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(path.expanduser().read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read the tokenizer {path}: {error.strerror}.") from error
    except (RuntimeError, ValueError) as error:
        raise UserError(f"{path} is not a SentencePiece model (a .model file).") from error
    return processor


def encode_texts(
    processor: SentencePieceProcessor, texts: Sequence[str], out_type: type
) -> list[list[Any]]:
    """Returns the pieces of each text: ids if `out_type` is `int`, strings if it is `str`."""
    if len(texts) < _MIN_TEXTS_FOR_THREADS:
        return [processor.encode(text, out_type=out_type) for text in texts]
    return processor.encode(list(texts), out_type=out_type)


def clean_output(text: str) -> str:
    """Normalizes decoded text to one line, without UNK marks, partial characters or controls."""
    return unicodedata.normalize("NFC", " ".join(_INVALID_OUTPUT.sub("", text).split()))


def find_control_and_blank_ids(
    pieces: Sequence[str], processor: SentencePieceProcessor
) -> tuple[set[int], set[int]]:
    """Returns the ids of pieces with a control character, and of those with no visible text."""
    control, blank = set(), set()
    for id_, piece in enumerate(pieces):
        if piece.lstrip("▁").isalnum():
            continue
        is_byte = processor.is_byte(processor.piece_to_id(piece))
        text = processor.decode([piece]) if is_byte else piece.replace("▁", " ")
        if _CONTROL_OR_BREAK.search(text):
            control.add(id_)
        elif not any(character.isprintable() for character in clean_output(text).replace(" ", "")):
            blank.add(id_)
    return control, blank


def _sample_texts(texts: Iterable[str]) -> list[str]:
    """Returns all of `texts`, or a uniform sample within `MAX_SAMPLE_BYTES`."""
    next_random = random.Random(0).random
    sample: list[tuple[float, bytes]] = []
    rate, size = 1.0, 0
    for text in texts:
        if (key := next_random()) < rate and text.strip():
            sample.append((key, text[:_SAMPLE_LINE_CHARACTERS].encode()))
            size += _estimate_memory(sample[-1][1])
        while size > MAX_SAMPLE_BYTES:
            rate *= 0.8
            sample = [(key, line) for key, line in sample if key < rate]
            size = sum(_estimate_memory(line) for _, line in sample)
    return [line.decode() for _, line in sample]


def _estimate_memory(line: bytes) -> int:
    """BPE's memory grows with distinct words, and without spaces each sentence is a new word."""
    is_unspaced = len(line) > 30 * (line.count(b" ") + 1)
    return len(line) * (5 if is_unspaced else 1)


def _limit_alphabet(texts: list[str], size: int) -> list[str]:
    """Leaves the rarest characters to byte fallback, so they do not fill the vocabulary."""
    joined = "".join(texts)
    if len(set(joined)) <= size:
        return texts
    rare = {ord(character): " " for character, _ in Counter(joined).most_common()[size:]}
    return [text.translate(rare) for text in texts]
