"""The tokenizer interface."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import ClassVar, Self

from jaxformer.errors import UserError

SETTINGS_FILE = "tokenizer_settings.json"
CORPUS_TAG_PREFIX = "<tag_"
"""`with_pieces` makes a piece that starts with this a control token."""


class Tokenizer(ABC):
    """Converts between text and token ids. There is no padding id: masks use segment ids."""

    kind: ClassVar[str]
    """Identifies the class, and so the family of a pretrained model, in a saved model."""
    vocab_size: int
    start_id: int
    """The decoder's start token."""
    eos_id: int
    unk_id: int
    banned_ids: tuple[int, ...]
    """Tokens that decoding never generates, such as padding, control tokens and line breaks."""
    blank_ids: tuple[int, ...]
    """Tokens that decode to no visible text alone, so a translation may not consist of them."""
    prefix: str = ""
    """The task prefix or language token that `encode_source` prepends to each text."""
    forced_ids: tuple[int, ...] = ()
    """The tokens that every translation starts with, such as NLLB's target-language token."""
    language_tokens: Mapping[str, str] = MappingProxyType({})
    """A multilingual model's language tokens, by their language code."""

    @abstractmethod
    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenizes source sentences.

        Args:
            texts: The sentences, without `prefix`.

        Returns:
            The encoder input ids of each sentence, with `prefix` first and `eos_id` last.
        """

    @abstractmethod
    def encode_target(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenizes target sentences.

        Args:
            texts: The sentences.

        Returns:
            The label ids of each sentence, with `forced_ids` first and `eos_id` last.
        """

    @abstractmethod
    def decode(self, targets: Sequence[Sequence[int]]) -> list[str]:
        """Returns one line of text for each sequence of target ids, without special tokens."""

    @abstractmethod
    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Returns the vocabulary entry of each id in `ids`, such as `▁dog` or `</s>`."""

    @abstractmethod
    def count_unknown_pieces(self, sources: Sequence[str], targets: Sequence[str]) -> Counter[str]:
        """Returns the occurrences of each piece, usually one character, that has no token."""

    @abstractmethod
    def with_pieces(self, pieces: Sequence[str]) -> Self:
        """Returns a tokenizer with `pieces`, from `count_unknown_pieces`, after the last id."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash that changes whenever the encoding of any text does."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Writes the tokenizer files into the existing `directory`."""

    @classmethod
    @abstractmethod
    def load(cls, directory: Path) -> Self:
        """Reads the files that `save` wrote into `directory`."""

    def with_languages(self, source: str, target: str) -> Self:
        """Returns a tokenizer with this vocabulary, and any prefix set for the language pair."""
        return self

    def with_new_languages(self, source: str | None, target: str | None) -> Self:
        """Returns a tokenizer with any language token that these languages need appended."""
        return self

    def with_prefix(self, prefix: str) -> Self:
        """Returns a tokenizer that prepends the text `prefix` to each source sentence."""
        raise UserError(f"A source prefix is for T5 models, and this one is {self.kind}.")

    def with_punctuation_fallbacks(self) -> Self:
        """Returns a tokenizer that encodes the typographic punctuation it lacks as ASCII."""
        return self

    def normalize_punctuation(self, text: str) -> str:
        """Returns `text` with the fallbacks that encoding applies, such as `'` for `’`."""
        return text

    def export_files(self, directory: Path) -> None:
        """Like `save`, with the punctuation fallbacks compiled in for other libraries."""
        self.save(directory)
