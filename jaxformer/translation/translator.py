"""The public interface for translating, scoring and inspecting attention."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Self, overload

from jaxformer.config import DecodeConfig, Implementation, Precision
from jaxformer.config_loader import validate_settings
from jaxformer.errors import UserError
from jaxformer.inference.engine import Engine
from jaxformer.inference.ensemble import combine_models
from jaxformer.languages import LanguagePair
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.directions import list_model_directions, match_direction, set_direction
from jaxformer.translation.alignment import Alignment, align_sentences
from jaxformer.translation.attention import AttentionMaps, compute_attention_maps
from jaxformer.translation.batching import Lines, check_lines, clean_lines, make_batches
from jaxformer.translation.decoding import TextDecoder, make_retry_config
from jaxformer.translation.markup import Segment
from jaxformer.translation.options import Pairs, batch_with_prefixes, load_glossary, load_memory
from jaxformer.translation.paragraphs import ParagraphParser
from jaxformer.translation.processing import BatchProcessor
from jaxformer.translation.protection.characters import CharacterFilter
from jaxformer.translation.protection.glossary import Glossary
from jaxformer.translation.results import Translation, log_warnings
from jaxformer.translation.scoring import PairScore, Scorer
from jaxformer.translation.teacher_forcing import TeacherForcer
from jaxformer.translation.unknown_tokens import UnknownTokenResolver

_MAX_CACHED_DIRECTIONS = 64


class Translator:
    """Translates lines of text with one model, and returns exactly one result per line.

    Args:
        model: The parameters, the settings and the tokenizer, as `load_model` returns them.
        precision: The type of matrix products, or `auto` for float32.
        devices: How many of this host's devices to use; all by default.
        single_bucket: Whether to pad short inputs to one length, so that less is compiled.
        implementation: The ops to use: `reference`, `cpu`, `gpu`, or `auto` for the device's.
    """

    def __init__(
        self,
        model: SavedModel,
        precision: Precision = "auto",
        devices: int | None = None,
        single_bucket: bool = False,
        implementation: Implementation = "auto",
    ) -> None:
        self._arguments = precision, devices, single_bucket, implementation
        self.engine = Engine(model, *self._arguments)
        self._forcer = TeacherForcer(self.engine, model.config.block_size, model.tokenizer.start_id)
        self._set_model(model)

    def _set_model(self, model: SavedModel) -> None:
        self.model, self.scorer = model, Scorer(model, self._forcer)
        self._characters = CharacterFilter(model.tokenizer, model.source)
        self._resolver = UnknownTokenResolver(model, self._forcer)

    def __reduce__(self) -> tuple:
        """Device arrays and executables cannot be pickled, so unpickling creates them again."""
        return type(self), (self.model, *self._arguments)

    @classmethod
    def load(
        cls,
        name: str | Path | Sequence[str | Path],
        *,
        precision: Precision = "auto",
        devices: int | None = None,
        source: str | None = None,
        target: str | None = None,
        source_prefix: str | None = None,
        implementation: Implementation = "auto",
    ) -> Self:
        """Loads a model and returns its translator.

        Args:
            name: A run, checkpoint, model or Hugging Face directory, or `hf://OWNER/NAME`; or a
                list of them with one tokenizer, for an ensemble.
            precision: The type of matrix products, or `auto` for float32.
            devices: How many of this host's devices to use; all by default.
            source: The source language, for a model that has several.
            target: The target language, for a model that has several.
            source_prefix: The text before each source sentence of a T5, instead of its own.
            implementation: The ops to use: `reference`, `cpu`, `gpu`, or `auto` for the device's.
        """
        from jaxformer.interop import load_model

        names = name if isinstance(name, Sequence) and not isinstance(name, str) else [name]
        model = combine_models(
            [
                load_model(str(x), source, target, source_prefix=source_prefix, mapped=True)
                for x in names
            ]
        )
        return cls(model, precision, devices, implementation=implementation)

    @overload
    def translate(self, lines: str, **options: Any) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def translate(self, lines: Iterable[str], **options: Any) -> list[str]: ...
    def translate(self, lines: Lines, **options: Any) -> str | list[str]:
        """Returns each line's best translation, or a string for a string. See `stream`."""
        texts = [result.text for result in self.stream(lines, **{"scores": False, **options})]
        return texts[0] if isinstance(lines, str) else texts

    def translate_detailed(self, lines: Lines, **options: Any) -> list[Translation]:
        """Returns each line's `n_best` candidates, with scores and flags. See `stream`."""
        return list(self.stream(lines, **options))

    def stream(
        self,
        lines: Lines,
        *,
        prefix: Lines | None = None,
        warn: bool = True,
        scores: bool = True,
        first_line: int = 1,
        progress: Callable[[float], None] | None = None,
        **options: Any,
    ) -> Iterator[Translation]:
        """Translates any number of lines, with a few thousand in memory at a time.

        Args:
            lines: The source text. A string is one line, and keeps its line breaks.
            prefix: The text that every translation must start with, or one prefix per line.
            warn: Whether to log the lines that are `too_long`, `capped` or `suspect`.
            scores: False makes greedy search faster, and its scores invalid.
            first_line: The number of the first line, for warnings and sampling seeds.
            progress: Receives each count of newly finished lines, possibly on another thread.
            options: `split`, `raw`, `glossary` and `memory`, as `_make_processor` describes them,
                and any field of `DecodeConfig`, such as `beam=5`.

        Returns:
            One `Translation` per line, in input order.
        """
        processor = self._make_processor(scores, progress, **options)
        batches = batch_with_prefixes(self.model, lines, prefix, first_line)
        translations = (result for batch in batches for result in processor.translate_lines(*batch))
        return log_warnings(translations) if warn else translations

    def translate_segments(
        self,
        segments: Iterable[Segment],
        *,
        progress: Callable[[float], None] | None = None,
        **options: Any,
    ) -> list[Segment]:
        """Translates text with inline tags. Each tag is in the result once, and pairs stay nested.

        Args:
            segments: The paragraphs of a document.
            progress: Receives each count of newly finished segments.
            options: As for `stream`.
        """
        processor, results = self._make_processor(False, progress, **options), list[Segment]()
        for batch in make_batches(segments, lambda segment: sum(map(len, segment))):
            texts = ("".join(item for item in s if isinstance(item, str)) for s in batch)
            list(check_lines(texts, len(results) + 1))
            results += processor.translate_segments(batch, len(results) + 1)
        return results

    def _make_processor(
        self,
        scores: bool,
        progress: Callable[[float], None] | None,
        split: bool = True,
        raw: bool = False,
        glossary: Pairs | Glossary | None = None,
        memory: Pairs | None = None,
        **decode_options: Any,
    ) -> BatchProcessor:
        """Validates the options of one call, and loads its glossary and memory.

        Args:
            split: Whether to translate a line sentence by sentence.
            raw: Whether to return the model's output as it is: nothing is protected or repaired.
            glossary: The translation to use for each term: a mapping, or the path of a table.
            memory: Translations to reuse for identical sources: a mapping, or a corpus path.
        """
        model, config = self.model, self.make_decode_config(**decode_options)
        if raw and glossary:
            raise UserError("A glossary needs protected spans, so it cannot be used with raw.")
        characters, resolver = (None, None) if raw else (self._characters, self._resolver)
        resources = load_glossary(glossary, model), load_memory(memory, model)
        return BatchProcessor(
            ParagraphParser(model.languages, characters, split, *resources),
            TextDecoder(model, self.engine, config, scores, resolver),
            partial(align_sentences, model, self._forcer),
            progress or (lambda _: None),
        )

    @property
    def directions(self) -> list[LanguagePair]:
        """The language pairs that the model translates, the current one first."""
        current = self.model.languages
        return [current, *(pair for pair in self._all_directions if pair != current)]

    @cached_property
    def _all_directions(self) -> list[LanguagePair]:
        return list_model_directions(self.model)

    def with_languages(self, source: str, target: str) -> Self:
        """Returns a translator for another of `directions`, which shares this one's engine."""
        is_current = (source, target) == self.model.languages
        return self if is_current else self._get_for_languages(source, target)

    @cached_property
    def _get_for_languages(self) -> Callable[[str, str], Any]:
        @lru_cache(_MAX_CACHED_DIRECTIONS)
        def make_translator(source: str, target: str) -> Translator:
            direction = match_direction(self._all_directions, source, target, "This model")
            # `copy.copy` would call `__reduce__`, and so build another engine. The copy shares
            # the cached properties too.
            translator = object.__new__(type(self))
            vars(translator).update(vars(self))
            translator._set_model(set_direction(self.model, direction))
            return translator

        return make_translator

    def precompile(self) -> None:
        """Compiles all that the default search, its retries and `align` need, for any input."""
        config = self.make_decode_config()
        self.engine.precompile([config, make_retry_config(config)], scores=False)
        self._forcer.precompile()

    def make_decode_config(self, **options: Any) -> DecodeConfig:
        """Returns the model's `decode` settings, overridden by `options` and validated."""
        defaults = self.model.decode.model_dump()
        # Choosing sampling or beam search discards the model's settings for the other.
        if options.get("sample"):
            defaults["beam"] = 1
        elif "beam" in options or "sample" in options:
            for name in ("sample", "temperature", "top_k", "top_p", "n_best"):
                del defaults[name]
        return validate_settings(DecodeConfig, defaults | options)

    def score(self, sources: Lines, targets: Lines) -> list[PairScore]:
        """Returns the log-probability of each line of `targets`, given that line of `sources`."""
        sources, targets = list(clean_lines(sources)), list(clean_lines(targets))
        if len(sources) != len(targets):
            raise UserError(f"There are {len(sources):,} sources but {len(targets):,} targets.")
        return list(self.scorer.score_pairs(zip(sources, targets, strict=True)))

    def align(self, sources: Sequence[str], targets: Sequence[str]) -> list[Alignment]:
        """Returns how much each word of each target sentence attends to each word of its source."""
        return align_sentences(self.model, self._forcer, list(zip(sources, targets, strict=True)))

    def attention(self, sentence: str, target: str | None = None) -> AttentionMaps:
        """Returns all attention weights for `sentence` and `target`, by default its translation."""
        return compute_attention_maps(self.model, self.engine, sentence, target)
