"""Computes the loss and sacreBLEU on the validation pairs."""

import logging
import math
from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate, pairwise
from statistics import fmean
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from sacrebleu.metrics import BLEU

from jaxformer.batch import Batch
from jaxformer.config import Precision
from jaxformer.data.directions import list_directions
from jaxformer.data.packing import pack_pairs
from jaxformer.inference.requests import DecodeRequest
from jaxformer.model.transformer import Params, Transformer
from jaxformer.runtime.allocator import release_freed_memory
from jaxformer.runtime.devices import is_cpu
from jaxformer.tokenizer import Tokenizer
from jaxformer.training.loss import compute_loss, count_tokens
from jaxformer.training.metrics import MetricsLine
from jaxformer.training.parallel import DataParallel
from jaxformer.training.setup import RunSetup
from jaxformer.training.step import all_reduce_sum
from jaxformer.translation.evaluation import make_bleu_metric
from jaxformer.translation.translator import Translator

logger = logging.getLogger(__name__)

SAMPLE_COUNT = 3
CPU_SINGLE_BUCKET_WORK = 1e10
"""Parameters times sentences, up to which padding to one length costs less than compiling more."""


class _Direction(NamedTuple):
    name: str
    tokenizer: Tokenizer
    span: slice
    """Its part of the validation pairs."""
    bleu_metric: BLEU


class Validator:
    """With several directions, the loss and the BLEU are the means over them."""

    def __init__(self, setup: RunSetup, parallel: DataParallel) -> None:
        self._setup, self._parallel = setup, parallel
        self._sources, self._references = map(list, zip(*setup.data.validation, strict=True))
        pairs, self._directions = list_directions(setup.config.data), list[_Direction]()
        offsets = pairwise(accumulate(setup.data.validation_sizes, initial=0))
        for pair, (start, stop) in zip(pairs, offsets, strict=True):
            tokenizer, language = setup.tokenizer, setup.config.data.target
            if pairs[1:]:
                tokenizer, language = tokenizer.with_languages(*pair), pair.target
            metric = make_bleu_metric(language, references=self._references[start:stop])
            self._directions.append(
                _Direction("-".join(pair), tokenizer, slice(start, stop), metric)
            )
        self._sum_losses: Callable[..., Any] | None = None
        self.decode_settings = setup.config.decode.model_dump_json(exclude_defaults=True)

    def compute_loss(self, params: Params) -> tuple[float | None, MetricsLine]:
        """Returns the unsmoothed loss per token, or None if no pair fits. All hosts call it.

        The second value has the loss of each direction, if there are several.
        """
        losses = {}
        for name, batches in self._batches.items():
            if self._sum_losses is None:
                model = self._setup.trainer.model
                function = self._parallel.parallelize(partial(_sum_losses, model))
                lowered = function.lower(params, *batches[0])
                self._sum_losses, _ = self._parallel.compile(function, lowered)
            sums = [jax.device_get(self._sum_losses(params, *shards)) for shards in batches]
            loss, token_count = np.sum(sums, axis=0)
            losses[f"val_loss/{name}"] = float(loss / token_count)
        return fmean(losses.values()) if losses else None, losses if self._directions[1:] else {}

    def translate(self, params: Params, count: int | None = None) -> list[str]:
        """Translates at least the first `count` sources of each direction, with a `Translator`.

        The output is raw: repairs would hide the model's faults, and retry most early translations.
        """
        work = optax.tree.size(params) * len(self._sources)
        single_bucket = work <= CPU_SINGLE_BUCKET_WORK or not is_cpu()
        translator = Translator(
            self._setup.make_saved_model(params),
            precision=select_decode_precision(self._setup.trainer.model.ops.precision),
            implementation=self._setup.config.train.implementation,
            devices=len(self._parallel.devices),
            single_bucket=single_bucket,
        )
        if single_bucket:  # Translating all sources again is faster than compiling another shape.
            count = None

        def report_progress(_: float) -> None:
            # The training state is in memory too, so freed decoding buffers must not accumulate.
            if not single_bucket:
                release_freed_memory()

        if self._directions[1:]:
            return self._translate_directions(translator, count, report_progress)
        sources = self._sources[:count]
        return translator.translate(sources, warn=False, raw=True, progress=report_progress)

    def _translate_directions(
        self, translator: Translator, count: int | None, progress: Callable[[int], None]
    ) -> list[str]:
        """Decodes all directions in one call, so that they share their shapes and executables."""
        model, requests = translator.model, dict[int, DecodeRequest]()
        for _, tokenizer, span, _ in self._directions:
            for i, ids in enumerate(
                tokenizer.encode_source(self._sources[span][:count]), span.start
            ):
                truncated = [*ids[:-1][: model.config.block_size - 1], ids[-1]]
                requests[i] = DecodeRequest(truncated, tokenizer.forced_ids, seed=i)
        beams = translator.engine.generate(list(requests.values()), model.decode, False, progress)
        texts = model.tokenizer.decode([beam[0].tokens for beam in beams])
        by_index = dict(zip(requests, texts, strict=True))
        return [by_index.get(index, "") for index in range(len(self._sources))]

    def compute_bleu(self, translations: list[str]) -> float:
        return fmean(self._compute_bleu_by_direction(translations).values())

    def score_translations(self, translations: list[str]) -> tuple[float, MetricsLine]:
        """Returns the BLEU, and that of each direction if there are several."""
        if not self._directions[1:]:
            return self.compute_bleu(translations), {}
        scores = self._compute_bleu_by_direction(translations)
        return fmean(scores.values()), scores

    def _compute_bleu_by_direction(self, translations: list[str]) -> MetricsLine:
        return {
            f"val_bleu/{name}": metric.corpus_score(translations[span], None).score
            for name, _, span, metric in self._directions
        }

    def make_samples(self, params: Params) -> list[tuple[str, str, str]]:
        """Returns the first pair of each direction, then the second, up to `SAMPLE_COUNT`."""
        translations, spans = (
            self.translate(params, SAMPLE_COUNT),
            [x.span for x in self._directions],
        )
        indices = [x.start + i for i in range(SAMPLE_COUNT) for x in spans if x.start + i < x.stop]
        return [
            (self._sources[i], translations[i], self._references[i]) for i in indices[:SAMPLE_COUNT]
        ]

    @cached_property
    def _batches(self) -> dict[str, list[tuple[Batch, np.ndarray]]]:
        """This host's shards of each direction's pairs that fit `block_size`, in one shape."""
        config, loader = self._setup.config, self._setup.data.loader
        block_size, encoded = config.model.block_size, {}
        for name, tokenizer, span, _ in self._directions:
            sources = tokenizer.encode_source(self._sources[span])
            pairs = zip(sources, tokenizer.encode_target(self._references[span]), strict=True)
            if fitting := [pair for pair in pairs if max(map(len, pair)) <= block_size]:
                encoded[name] = [source for source, _ in fitting], [target for _, target in fitting]
        if not encoded:
            logger.warning(
                f"No validation pair fits model.block_size={block_size}, so there is no val_loss. "
                "BLEU alone selects the best model."
            )
            return {}
        rows = self._parallel.get_local_rows(
            math.ceil(loader.batch_size / config.train.accumulation)
        )
        shape = (
            (rows.stop - rows.start) * jax.process_count(),
            max([loader.source_length, *(len(ids) for x, _ in encoded.values() for ids in x)]),
            max([loader.target_length, *(len(ids) for _, x in encoded.values() for ids in x)]),
        )
        return {
            name: [
                self._parallel.shard_batch(jax.tree.map(lambda x: x[rows], batch))
                for batch, _ in pack_pairs(*sides, self._setup.tokenizer.start_id, shape)
            ]
            for name, sides in encoded.items()
        }


def select_decode_precision(training_precision: Precision) -> Precision:
    """Returns a precision that is no lower than training's. Only accelerators decode in 16 bits."""
    return "bfloat16" if training_precision == "bfloat16" and not is_cpu() else "float32"


def _sum_losses(
    model: Transformer, params: Params, batch: Batch, _: Any, axis_name: str | None = None
) -> tuple[Any, Any]:
    return all_reduce_sum((compute_loss(params, model, batch), count_tokens(batch)), axis_name)
