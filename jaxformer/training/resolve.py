"""Resolves a run's corpora, tokenizer and architecture. It does not import JAX."""

import logging
from collections import Counter
from typing import Any, NamedTuple

from jaxformer.config import Config, ModelConfig
from jaxformer.data.corpus import Corpora, inherit_languages, open_corpora
from jaxformer.data.coverage import count_unknown_pieces
from jaxformer.data.directions import apply_first_pair
from jaxformer.data.prepare import train_tokenizer
from jaxformer.data.tagging import add_tags
from jaxformer.errors import UserError
from jaxformer.interop import load_model
from jaxformer.languages import strip_column_words
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.vocabulary import extend_embedding
from jaxformer.tokenizer import SentencePieceTokenizer, Tokenizer
from jaxformer.training.fine_tuning import extend_vocabulary, inherit_beam

logger = logging.getLogger(__name__)


class ResolvedRun(NamedTuple):
    config: Config
    """With the model's actual architecture and languages."""
    corpora: Corpora
    tokenizer: Tokenizer
    pretrained_params: dict[str, Any] | None = None
    added_pieces: Counter[str] | None = None
    """The pieces that fine-tuning added to the vocabulary, with their counts in the corpora."""
    added_row_count: int = 0
    """The embedding rows of those pieces and of any new language tokens."""


def resolve_run(config: Config) -> ResolvedRun:
    """Loads the model to fine-tune, or else loads or trains a tokenizer."""
    if config.train.init_from:
        return resolve_fine_tuning(config, load_pretrained_model(config))
    return resolve_from_scratch(config, open_corpora(config.data))


def load_pretrained_model(config: Config) -> SavedModel:
    assert config.train.init_from
    if config.tokenizer.path:
        raise UserError("train.init_from provides the tokenizer: leave out tokenizer.path.")
    names = apply_first_pair(config.data).model_dump(
        include={"source", "target"}, exclude_unset=True
    )
    source, target = (strip_column_words(names.get(x, "")) or None for x in ("source", "target"))
    prefix = config.tokenizer.source_prefix
    return load_model(config.train.init_from, source, target, to_train=True, source_prefix=prefix)


def resolve_from_scratch(
    config: Config, corpora: Corpora, tokenizer: Tokenizer | None = None
) -> ResolvedRun:
    """`tokenizer` is one that was already trained on `corpora`, if there is any."""
    if config.tokenizer.path:
        tokenizer = add_tags(SentencePieceTokenizer.from_file(config.tokenizer.path), corpora)
    elif tokenizer is None:
        logger.info("Learning a vocabulary.")
        tokenizer = train_tokenizer(corpora, config.tokenizer.vocab_size)
    model_config = config.model.model_copy(update={"vocab_size": tokenizer.vocab_size})
    config = config.model_copy(
        update={"model": model_config, "data": apply_first_pair(config.data)}
    )
    return ResolvedRun(config, corpora, tokenizer)


def resolve_fine_tuning(config: Config, model: SavedModel) -> ResolvedRun:
    """Keeps the language direction of `model`, unless `config.data` sets another."""
    data = inherit_languages(apply_first_pair(config.data), model.languages)
    corpora = open_corpora(data)
    if corpora.is_multilingual and config.tokenizer.source_prefix is not None:
        raise UserError("Each direction gets its own prefix: leave out tokenizer.source_prefix.")
    # A resumed run passes no parameters, and keeps its stored vocabulary.
    unknown = count_unknown_pieces(corpora, model.tokenizer) if model.params else Counter()
    if model.params:
        # All new rows derive from the pretrained ones in one step, as on a secondary host.
        tokenizer = add_tags(extend_vocabulary(model, unknown).tokenizer, corpora)
        model = extend_embedding(model, tokenizer)
    model_config = _override_architecture(model.config, config.model)
    decode = inherit_beam(model.decode, config.decode)
    config = config.model_copy(update={"model": model_config, "data": data, "decode": decode})
    return ResolvedRun(
        config, corpora, model.tokenizer, model.params, unknown, model.added_row_count
    )


def _override_architecture(pretrained: ModelConfig, requested: ModelConfig) -> ModelConfig:
    overrides = requested.model_dump(exclude_unset=True)
    mutable_keys = {"dropout", "attention_dropout"}
    if pretrained.positions != "learned":  # A learned position table cannot be resized.
        mutable_keys.add("block_size")
    changed_keys = [key for key, value in overrides.items() if value != getattr(pretrained, key)]
    if ignored_keys := [key for key in changed_keys if key not in mutable_keys]:
        logger.warning(f"The model to fine-tune keeps its own {', '.join(ignored_keys)}.")
    return pretrained.model_copy(
        update={key: overrides[key] for key in mutable_keys & {*overrides}}
    )
