"""Edits SentencePiece models. protobuf is imported on first use."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal

import sentencepiece
from sentencepiece import SentencePieceNormalizer, SentencePieceProcessor

PieceType = Literal["NORMAL", "UNKNOWN", "CONTROL", "USER_DEFINED", "BYTE"]


def parse_proto(processor: SentencePieceProcessor | None = None) -> Any:
    """Returns an editable copy of the model in `processor`, or an empty model."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    return ModelProto.FromString(processor.serialized_model_proto() if processor else b"")


def make_processor(proto: Any) -> SentencePieceProcessor:
    return SentencePieceProcessor(model_proto=proto.SerializeToString())


def has_piece(processor: SentencePieceProcessor, piece: str) -> bool:
    return processor.piece_to_id(piece) != processor.unk_id()


def append_pieces(
    processor: SentencePieceProcessor, pieces: Iterable[tuple[str, PieceType]]
) -> SentencePieceProcessor:
    """Returns a copy with `pieces` after the last id. Text without them is encoded as before."""
    proto = parse_proto(processor)
    # The unknown token's score derives from the lowest score, which therefore must not change.
    score = min(piece.score for piece in proto.pieces if piece.type == piece.NORMAL)
    for piece, piece_type in pieces:
        proto.pieces.add(piece=piece, score=score, type=piece_type)
    return make_processor(proto)


def add_normalization_rules(
    processor: SentencePieceProcessor, rules: Mapping[str, str]
) -> SentencePieceProcessor:
    """Returns a copy whose normalizer also applies `rules`. Compiling them takes over a second."""
    proto = parse_proto(processor)
    spec = proto.normalizer_spec
    compiled = _compile_rules(spec.SerializeToString(), tuple(rules.items()))
    spec.precompiled_charsmap = type(spec).FromString(compiled).precompiled_charsmap
    return make_processor(proto)


@lru_cache(maxsize=2)
def _compile_rules(spec: bytes, rules: tuple[tuple[str, str], ...]) -> bytes:
    sentencepiece.set_min_log_level(2)
    has_rules = type(parse_proto().normalizer_spec).FromString(spec).precompiled_charsmap
    existing = SentencePieceNormalizer(normalizer_spec=spec).decompile() if has_rules else []
    merged = dict([*existing, *rules])
    return SentencePieceNormalizer(norm_map=list(merged.items())).serialized_normalizer_spec()
