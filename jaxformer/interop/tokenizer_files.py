"""Reads the tokenizer files that the versions of transformers write."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from jaxformer.errors import UserError
from jaxformer.files import read_json
from jaxformer.interop.repository import Repository
from jaxformer.tokenizer.proto import make_processor, parse_proto

_BYTE_PIECE = re.compile("<0x[0-9A-F]{2}>")


@dataclass
class AddedToken:
    content: str
    id: int = -1
    special: bool = False


@dataclass
class _AddedTokens:
    added_tokens: list[AddedToken] = field(default_factory=list)
    """The key in tokenizer.json."""
    added_tokens_decoder: dict[int, AddedToken] = field(default_factory=dict)
    """The key in tokenizer_config.json."""


def read_optional_json(repository: Repository, name: str) -> dict[str, Any]:
    path = repository.find_optional_file(name)
    return read_json(path, dict[str, Any]) if path else {}


def read_added_tokens(repository: Repository, vocab_size: int) -> dict[int, AddedToken]:
    """Returns the tokens that transformers matches before segmentation, in the order of their ids.

    A token whose id is not below `vocab_size` has no embedding, and is left out.
    """
    tokens: dict[int, AddedToken] = {}
    tokenizer_path = repository.find_optional_file("tokenizer.json")
    if not tokenizer_path and (path := repository.find_optional_file("added_tokens.json")):
        tokens |= {id_: AddedToken(x) for x, id_ in read_json(path, dict[str, int]).items()}
    for path in filter(
        None, [repository.find_optional_file("tokenizer_config.json"), tokenizer_path]
    ):
        stored = read_json(path, _AddedTokens)
        tokens |= stored.added_tokens_decoder | {token.id: token for token in stored.added_tokens}
    return {id_: tokens[id_] for id_ in sorted(tokens) if 0 <= id_ < vocab_size}


def read_json_processor(path: Path, is_control: Callable[[str], object]) -> SentencePieceProcessor:
    """Rebuilds the SentencePiece model, with the same ids, from a tokenizer.json.

    transformers 5 saves only that file. Pieces for which `is_control` is true never match text.
    """
    stored, proto = read_json(path, dict[str, Any]), parse_proto()
    try:
        vocabulary = stored["model"]["vocab"]
        if isinstance(vocabulary, dict):  # BPE merges pieces in the order of their ids.
            proto.trainer_spec.model_type = "BPE"
            vocabulary = [
                (x, -vocabulary[x]) for x in sorted(vocabulary, key=vocabulary.__getitem__)
            ]
        byte_count = sum(bool(_BYTE_PIECE.fullmatch(piece)) for piece, _ in vocabulary)
        proto.trainer_spec.byte_fallback = has_bytes = byte_count == 256
        for piece, score in vocabulary:
            piece_type = "BYTE" if has_bytes and _BYTE_PIECE.fullmatch(piece) else "NORMAL"
            if piece in ("<pad>", "<s>", "</s>", "<unk>") or is_control(piece):
                piece_type = "UNKNOWN" if piece == "<unk>" else "CONTROL"
            proto.pieces.add(piece=piece, score=score, type=piece_type)
        normalizer = stored["normalizer"] or {}
        for step in normalizer.get("normalizers", [normalizer]):
            if table := step.get("precompiled_charsmap"):
                proto.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
        return make_processor(proto)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} does not contain a SentencePiece vocabulary.") from error
