"""Tokenizers: text to token ids and back."""

from jaxformer.tokenizer.base import Tokenizer
from jaxformer.tokenizer.fairseq import M2M100Tokenizer, MBart50Tokenizer, NllbTokenizer
from jaxformer.tokenizer.marian import MarianTokenizer
from jaxformer.tokenizer.sentencepiece import SentencePieceTokenizer, load_processor
from jaxformer.tokenizer.t5 import MT5Tokenizer, T5Tokenizer
from jaxformer.tokenizer.tagged import TaggedTokenizer

TOKENIZER_CLASSES: dict[str, type[Tokenizer]] = {
    cls.kind: cls
    for cls in (
        SentencePieceTokenizer,
        TaggedTokenizer,
        T5Tokenizer,
        MT5Tokenizer,
        MarianTokenizer,
        M2M100Tokenizer,
        NllbTokenizer,
        MBart50Tokenizer,
    )
}
"""Each tokenizer class by the `kind` that saved models and runs store."""

__all__ = ["TOKENIZER_CLASSES", "SentencePieceTokenizer", "Tokenizer", "load_processor"]
