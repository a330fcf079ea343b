"""Writes a tokenizer.json, for tokenizers that transformers cannot build from their other files."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from jaxformer.files import write_json
from jaxformer.tokenizer import Tokenizer
from jaxformer.tokenizer.proto import parse_proto

GENERIC_CLASS = "PreTrainedTokenizerFast"
"""The class in transformers that uses a tokenizer.json as it is."""


def write_tokenizer_json(
    directory: Path,
    tokenizer: Tokenizer,
    processor: SentencePieceProcessor,
    added_tokens: dict[str, bool],
    first_tokens: Sequence[str] = (),
) -> str:
    """Writes the file, and returns the type of its model: `BPE` or `Unigram`.

    Args:
        directory: The export's directory.
        tokenizer: Provides the ids.
        processor: Provides the scores and the normalization rules.
        added_tokens: Maps each token that is matched before segmentation to whether it is special.
        first_tokens: The tokens that precede each sentence.
    """
    proto = parse_proto(processor)
    ids = {piece: id_ for id_, piece in enumerate(tokenizer.pieces(range(tokenizer.vocab_size)))}
    model = _make_model(proto, ids)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    rules = base64.b64encode(proto.normalizer_spec.precompiled_charsmap).decode()
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    content = {
        "version": "1.0",
        "added_tokens": [
            {"id": ids[token], "content": token, "special": is_special, **flags}
            for token, is_special in (added_tokens | {"</s>": True}).items()
        ],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": rules} if rules else None,
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace],
        },
        "post_processor": _make_template([*first_tokens, "</s>"], ids),
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, metaspace]},
        "model": model | {"byte_fallback": proto.trainer_spec.byte_fallback},
    }
    write_json(directory / "tokenizer.json", content)
    return model["type"]


def _make_model(proto: Any, ids: dict[str, int]) -> dict[str, Any]:
    scores = {x.piece: x.score for x in proto.pieces if x.type == x.NORMAL and x.piece in ids}
    if proto.trainer_spec.model_type != proto.trainer_spec.BPE:
        vocabulary = [(piece, scores.get(piece, 0.0)) for piece in ids]
        return {"type": "Unigram", "vocab": vocabulary, "unk_id": ids["<unk>"]}
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    splits = ((piece[:i], piece[i:]) for piece in ranked for i in range(1, len(piece)))
    merges = [" ".join(pair) for pair in splits if pair[0] in scores and pair[1] in scores]
    return {"type": "BPE", "vocab": ids, "merges": merges, "unk_token": "<unk>", "fuse_unk": True}


def _make_template(tokens: list[str], ids: dict[str, int]) -> dict[str, Any]:
    """The text goes before the last of `tokens`."""
    *first, last = ({"SpecialToken": {"id": token, "type_id": 0}} for token in tokens)
    text_a, text_b = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [*first, text_a, last],
        "pair": [*first, text_a, text_b, last],
        "special_tokens": {x: {"id": x, "ids": [ids[x]], "tokens": [x]} for x in tokens},
    }
