"""Imports and exports the tokenizers of T5, mT5 and MADLAD-400."""

import re
from pathlib import Path

from jaxformer.interop.hf_config import HFConfig, find_pad_id
from jaxformer.interop.repository import Repository
from jaxformer.interop.tokenizer_files import read_added_tokens, read_json_processor
from jaxformer.interop.tokenizer_json import GENERIC_CLASS, write_tokenizer_json
from jaxformer.tokenizer import load_processor
from jaxformer.tokenizer.proto import PieceType, append_pieces, has_piece
from jaxformer.tokenizer.t5 import T5Tokenizer

_SENTINEL_COUNT = 100
_RESERVED_TOKEN = re.compile(r"<(pad|/?s|unk|extra_id_\d+|unused_\d+)>")


def read_t5_tokenizer(
    cls: type[T5Tokenizer], repository: Repository, hf_config: HFConfig
) -> T5Tokenizer:
    """Returns the tokenizer with its added tokens, and with no prefix."""
    path, vocab_size = (
        repository.require_file(cls.file_name, "tokenizer.json"),
        hf_config["vocab_size"],
    )
    is_json = path.suffix == ".json"
    processor = (
        read_json_processor(path, _RESERVED_TOKEN.fullmatch) if is_json else load_processor(path)
    )
    stored = read_added_tokens(repository, vocab_size).items()
    added = {id_: x for id_, x in stored if not _RESERVED_TOKEN.fullmatch(x.content)}
    pieces: list[tuple[str, PieceType]] = [
        (added[id_].content, "CONTROL" if added[id_].special else "USER_DEFINED")
        if id_ in added
        else (f"<unused_{id_}>", "CONTROL")
        for id_ in range(len(processor), max(added, default=0) + 1)
    ]
    processor = append_pieces(processor, pieces) if pieces else processor
    start_id = hf_config.get("decoder_start_token_id")
    return cls(processor, vocab_size, "", start_id, [token.content for token in added.values()])


def write_t5_tokenizer(tokenizer: T5Tokenizer, directory: Path) -> HFConfig:
    """Writes the files that transformers reads, and returns its tokenizer_config.json."""
    tokenizer.export_files(directory)
    processor, pad_token = tokenizer.processor, tokenizer.pieces([find_pad_id(tokenizer)])[0]
    added = {x: processor.is_control(processor.piece_to_id(x)) for x in tokenizer.added_tokens}
    special_tokens = {"eos_token": "</s>", "pad_token": pad_token, "unk_token": "<unk>"}
    # transformers' T5Tokenizer has no byte fallback, and always uses id 2 for unknown text.
    if tokenizer.unk_id != 2 or has_piece(processor, "<0x00>"):
        write_tokenizer_json(directory, tokenizer, processor, added)
        return {"tokenizer_class": GENERIC_CLASS} | special_tokens
    free_id_count = tokenizer.vocab_size - len(processor)
    has_sentinels = has_piece(processor, "<extra_id_0>")
    return special_tokens | {
        "tokenizer_class": "T5Tokenizer",
        "extra_ids": 0 if has_sentinels else min(free_id_count, _SENTINEL_COUNT),
        "added_tokens_decoder": {
            processor.piece_to_id(token): {"content": token, "special": is_special}
            for token, is_special in added.items()
        },
    }
