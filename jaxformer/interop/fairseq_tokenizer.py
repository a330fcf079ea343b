"""Imports and exports the tokenizers of M2M100, NLLB-200 and mBART-50."""

import re
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from jaxformer.errors import UserError
from jaxformer.files import read_json, write_json
from jaxformer.interop.repository import Repository
from jaxformer.interop.tokenizer_files import (
    read_added_tokens,
    read_json_processor,
    read_optional_json,
)
from jaxformer.interop.tokenizer_json import GENERIC_CLASS, write_tokenizer_json
from jaxformer.tokenizer import load_processor
from jaxformer.tokenizer.fairseq import (
    MODEL_FILE,
    SPECIAL_TOKEN,
    FairseqTokenizer,
    M2M100Tokenizer,
    MBart50Tokenizer,
    NllbTokenizer,
)
from jaxformer.tokenizer.table import VOCABULARY_FILE

# The published files of these models do not give the ids of their language tokens. The tokens
# follow the other pieces in this order.
_M2M100_CODES = """
af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he hi
hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns
oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh
zu
"""
_WMT21_CODES = "en ha is ja cs ru zh de"
_MBART50_CODES = """
ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV
my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID
ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA
ur_PK xh_ZA gl_ES sl_SI
"""
_NLLB_TOKEN = re.compile("[a-z]{3}_[A-Z][a-z]{3}")
_is_language_token = FairseqTokenizer.language_token_pattern.fullmatch


def read_fairseq_tokenizer(
    repository: Repository, settings: dict[str, Any], vocab_size: int, is_mbart: bool
) -> FairseqTokenizer:
    """Returns the tokenizer with no languages selected. `settings` is tokenizer_config.json."""
    processor, pieces = _read_base_vocabulary(repository)
    added = {id_: x.content for id_, x in read_added_tokens(repository, vocab_size).items()}
    if not any(map(_is_language_token, [*pieces, *added.values()])):
        pieces += _list_language_tokens(repository, settings, is_mbart)
    pieces += [added.get(id_, f"<unused_{id_}>") for id_ in range(len(pieces), vocab_size)]
    for id_, token in added.items():
        is_supported = (
            token == "</s>" or SPECIAL_TOKEN.fullmatch(token) or _is_language_token(token)
        )
        if pieces[id_] != token or not is_supported:
            raise UserError(
                f"{repository} adds the token {token!r} with id {id_}. For this family, jaxformer "
                "supports only added language tokens and special tokens after the other pieces."
            )
    is_nllb = any(map(_NLLB_TOKEN.fullmatch, pieces)) and "__en__" not in pieces
    cls = MBart50Tokenizer if is_mbart else NllbTokenizer if is_nllb else M2M100Tokenizer
    return cls(processor, processor, {piece: id_ for id_, piece in enumerate(pieces)})


def _read_base_vocabulary(repository: Repository) -> tuple[SentencePieceProcessor, list[str]]:
    path = repository.require_file(MODEL_FILE, "tokenizer.json")
    if path.suffix == ".json":
        processor = read_json_processor(path, lambda x: x == "<mask>" or _is_language_token(x))
        return processor, processor.id_to_piece(list(range(len(processor))))
    processor = load_processor(path)
    if table_path := repository.find_optional_file(VOCABULARY_FILE):
        ids = read_json(table_path, dict[str, int])
        if sorted(ids.values()) != list(range(len(ids))):
            raise UserError(f"{table_path} must use each id from 0 to {len(ids) - 1} once.")
        return processor, sorted(ids, key=ids.__getitem__)
    # fairseq has four special tokens where SentencePiece has three.
    pieces = processor.id_to_piece(list(range(3, len(processor))))
    return processor, ["<s>", "<pad>", "</s>", "<unk>", *pieces]


def _list_language_tokens(
    repository: Repository, settings: dict[str, Any], is_mbart: bool
) -> list[str]:
    if is_mbart:
        return _MBART50_CODES.split()
    if repository.find_optional_file(VOCABULARY_FILE):
        codes = _WMT21_CODES if settings.get("language_codes") == "wmt21" else _M2M100_CODES
        return [f"__{code}__" for code in codes.split()]
    stored = read_optional_json(repository, "special_tokens_map.json")
    tokens = [str(token) for token in stored.get("additional_special_tokens") or []]
    if not any(map(_is_language_token, tokens)):
        raise UserError(f"{repository} lists no language tokens. It needs its tokenizer.json.")
    return tokens


def write_fairseq_tokenizer(tokenizer: FairseqTokenizer, directory: Path) -> dict[str, Any]:
    """Writes the files that transformers reads, and returns its tokenizer_config.json."""
    tokenizer.export_files(directory)
    source, target = tokenizer.prefix, tokenizer.pieces(tokenizer.forced_ids)[0]
    languages = list(tokenizer.language_tokens.values())
    if _has_m2m100_layout(tokenizer):
        first_language_id = tokenizer.ids["__af__"]
        ids = {piece: id_ for piece, id_ in tokenizer.ids.items() if id_ < first_language_id}
        write_json(directory / VOCABULARY_FILE, ids)
        added = {tokenizer.ids[x]: x for x in languages}
        return {
            "tokenizer_class": "M2M100Tokenizer",
            "src_lang": source.strip("_"),
            "tgt_lang": target.strip("_"),
            "added_tokens_decoder": {i: {"content": x, "special": True} for i, x in added.items()},
            "additional_special_tokens": languages,
        }
    processor = load_processor(directory / MODEL_FILE)
    added_tokens = dict.fromkeys(
        [*filter(SPECIAL_TOKEN.fullmatch, tokenizer.ids), *languages], True
    )
    model_type = write_tokenizer_json(directory, tokenizer, processor, added_tokens, [source])
    # Only NllbTokenizer accepts any source language, and it requires a BPE model.
    unigram_class = "MBart50Tokenizer" if source in _MBART50_CODES.split() else GENERIC_CLASS
    return {
        "tokenizer_class": "NllbTokenizer" if model_type == "BPE" else unigram_class,
        "src_lang": source,
        "tgt_lang": target,
        "additional_special_tokens": languages,
        "eos_token": "</s>",
        "pad_token": "<pad>",
        "unk_token": "<unk>",
    }


def _has_m2m100_layout(tokenizer: FairseqTokenizer) -> bool:
    """transformers' M2M100Tokenizer requires its 100 language tokens to follow all other pieces."""
    tail = tokenizer.pieces(range(tokenizer.ids.get("__af__", 0), tokenizer.vocab_size))
    codes = [piece.strip("_") for piece in tail if not piece.startswith("<unused_")]
    return codes == _M2M100_CODES.split()
