"""Marks each training pair with its direction and with its corpus's tag."""

from collections.abc import Sequence

from jaxformer.data.corpus import Corpora, Corpus
from jaxformer.errors import UserError
from jaxformer.languages import LanguagePair
from jaxformer.tokenizer import Tokenizer
from jaxformer.tokenizer.base import CORPUS_TAG_PREFIX
from jaxformer.tokenizer.marian import MarianTokenizer
from jaxformer.tokenizer.t5 import T5Tokenizer, make_task_prefix
from jaxformer.tokenizer.tagged import TaggedTokenizer


class CorpusEncoder:
    """Tokenizes the pairs of one corpus. `tokenizer` is the result of `add_tags`."""

    def __init__(self, corpora: Corpora, corpus: Corpus, tokenizer: Tokenizer) -> None:
        if corpora.is_multilingual:
            tokenizer = tokenizer.with_languages(*corpus.direction)
        self._tokenizer, self.encode_target = tokenizer, tokenizer.encode_target
        self._tag_id = (
            _list_pieces(tokenizer).index(_format_tag(corpus.tag)) if corpus.tag else None
        )

    def encode_source(self, texts: Sequence[str]) -> list[list[int]]:
        """The tag follows the language token or task prefix."""
        sentences = self._tokenizer.encode_source(texts)
        if self._tag_id is not None:
            prefix_length = len(self._tokenizer.encode_source([""])[0]) - 1
            for ids in sentences:
                ids.insert(prefix_length, self._tag_id)
        return sentences


def count_tags(corpora: Corpora) -> int:
    """Returns the number of tokens that `add_tags` appends to a newly trained tokenizer."""
    targets = {target for _, target in corpora.directions} if corpora.is_multilingual else ()
    return len(targets) + len({corpus.tag for corpus in corpora.all} - {None})


def add_tags(tokenizer: Tokenizer, corpora: Corpora) -> Tokenizer:
    """Returns a tokenizer with every token that `corpora` need, set to their first direction.

    Existing ids do not change, and a second call adds nothing.
    """
    if corpora.is_multilingual:
        tokenizer = _add_directions(tokenizer, corpora.directions)
    tags = dict.fromkeys(_format_tag(corpus.tag) for corpus in corpora.all if corpus.tag)
    missing = [tag for tag in tags if tag not in _list_pieces(tokenizer)]
    return tokenizer.with_pieces(missing) if missing else tokenizer


def _add_directions(tokenizer: Tokenizer, directions: list[LanguagePair]) -> Tokenizer:
    if not tokenizer.language_tokens:
        if isinstance(tokenizer, T5Tokenizer):
            tokenizer = tokenizer.with_prefix(make_task_prefix(*directions[0]))
        elif isinstance(tokenizer, MarianTokenizer):
            tokenizer = tokenizer.with_pieces([f">>{directions[0].target}<<"])
        else:
            tokenizer = TaggedTokenizer.from_tokenizer(tokenizer)
    for direction in directions:
        tokenizer = tokenizer.with_new_languages(*direction)
    seen: dict[tuple, LanguagePair] = {}
    for direction in directions:
        directed = tokenizer.with_languages(*direction)
        other = seen.setdefault((directed.prefix, directed.forced_ids), direction)
        if other.target != direction.target:
            raise UserError(
                f"This model has one name for the targets {other.target} and {direction.target}, "
                "so it cannot learn both. Remove one of them from data.pairs."
            )
    return tokenizer.with_languages(*directions[0])


def _format_tag(tag: str) -> str:
    return f"{CORPUS_TAG_PREFIX}{tag}>"


def _list_pieces(tokenizer: Tokenizer) -> list[str]:
    return tokenizer.pieces(range(tokenizer.vocab_size))
