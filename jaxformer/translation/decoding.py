"""Translates single sentences, and decodes again those whose output is degenerate."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from jaxformer.config import DecodeConfig
from jaxformer.inference.engine import Engine
from jaxformer.inference.requests import DecodeRequest, Hypothesis
from jaxformer.saved_model import SavedModel
from jaxformer.translation.degeneration import is_degenerate
from jaxformer.translation.protection.spans import REFERENCE
from jaxformer.translation.results import Candidate
from jaxformer.translation.segmentation import get_separator, has_letters, has_words, split_to_fit
from jaxformer.translation.unknown_tokens import UNKNOWN_MARK, UnknownTokenResolver

RETRY_BEAM = 4
_MAX_CHUNK_FRACTION = 0.75  # Of `block_size`, since a translation may be longer than its source.
_MIN_CHUNK_TOKENS = 24


class TextRequest(NamedTuple):
    text: str
    prefix: Sequence[int] = ()
    seed: int = 0

    def split(self, texts: Iterable[str]) -> list["TextRequest"]:
        """Returns a request with its own seed for each text. The first words get the prefix."""
        requests, prefix = [], self.prefix
        for index, text in enumerate(texts):
            requests.append(TextRequest(text, prefix, hash((self.seed, index)) % 2**31))
            prefix = () if has_letters(text) else prefix
        return requests


class Output(NamedTuple):
    candidates: list[Candidate]
    flags: frozenset[str] = frozenset()
    """The names of the flags and repairs of `Translation` that apply to the best candidate."""

    def add_flag(self, name: str) -> "Output":
        return Output(self.candidates, self.flags | {name})

    def map_texts(self, function: Callable[[str], str]) -> "Output":
        return Output([c._replace(text=function(c.text)) for c in self.candidates], self.flags)


def copy_text(text: str, n_best: int) -> Output:
    return Output([Candidate(text, None, None)] * n_best)


def join_outputs(outputs: Sequence[Output], separators: Sequence[str]) -> Output:
    """Joins the nth candidates. `separators` go before, between and after the `outputs`."""
    candidates = []
    for parts in zip(*(output.candidates for output in outputs), strict=False):
        texts = (
            part.text + separator for part, separator in zip(parts, separators[1:], strict=True)
        )
        scores = [part.score for part in parts if part.score is not None]
        score = sum(scores) / len(scores) if scores else None
        log_prob = sum(part.log_prob or 0 for part in parts) if scores else None
        candidates.append(Candidate(separators[0] + "".join(texts), score, log_prob))
    return Output(candidates, frozenset().union(*(output.flags for output in outputs)))


def make_retry_config(config: DecodeConfig) -> DecodeConfig:
    return (
        config
        if config.sample
        else config.model_copy(update={"beam": max(config.beam, RETRY_BEAM)})
    )


class TextDecoder:
    """Joins the tokenizer and the engine, for one set of `decode` settings.

    Args:
        model: Supplies the tokenizer, the languages and `block_size`.
        engine: Decodes the token ids.
        config: The `decode` settings.
        scores: Whether greedy search computes its log-probabilities.
        resolver: Spells generated unknown tokens. With None, the output is the model's raw one.
    """

    def __init__(
        self,
        model: SavedModel,
        engine: Engine,
        config: DecodeConfig,
        scores: bool,
        resolver: UnknownTokenResolver | None,
    ) -> None:
        self.model, self.config, self.is_raw = model, config, resolver is None
        self._engine, self._scores, self._resolver = engine, scores, resolver
        # Samples are meant to vary, and the user's length limits outrank ours.
        is_constrained = config.sample or config.max_length or config.min_length > 1
        self._checks_output = not self.is_raw and not is_constrained

    def decode(
        self, requests: list[TextRequest], progress: Callable[[int], None] | None = None
    ) -> list[Output]:
        """Returns the output of each request.

        A batch's first call has `progress`, which gets counts that sum to the number of requests.
        A call without it is a retry.
        """
        if not requests:
            return []
        block_size, forced_ids = self.model.config.block_size, self.model.tokenizer.forced_ids
        sources = self.model.tokenizer.encode_source([request.text for request in requests])
        is_translatable = has_words if self.is_raw else has_letters
        indices = [i for i, request in enumerate(requests) if is_translatable(request.text)]
        encoded = {
            i: DecodeRequest(sources[i], [*forced_ids, *requests[i].prefix], requests[i].seed)
            for i in indices
            if len(sources[i]) <= block_size
        }
        outputs = self._generate(encoded, self.config, progress)
        if progress and len(encoded) < len(requests):
            progress(len(requests) - len(encoded))
        if self._checks_output and (failed := self._retry_with_beam(requests, encoded, outputs)):
            lengths = {index: len(sources[index]) for index in failed}
            self._retry_in_chunks(requests, lengths, outputs)
        max_tokens = {i: block_size * _MAX_CHUNK_FRACTION for i in indices if i not in encoded}
        for index, output in self._decode_in_chunks(requests, max_tokens).items():
            outputs[index] = output.add_flag("too_long")
        n_best = self.config.n_best
        return [outputs.get(i) or copy_text(r.text, n_best) for i, r in enumerate(requests)]

    def with_beam(self) -> "TextDecoder":
        config = make_retry_config(self.config)
        return TextDecoder(self.model, self._engine, config, self._scores, self._resolver)

    def decode_groups(self, groups: list[list[TextRequest]]) -> list[list[Output]]:
        outputs = iter(self.decode([request for group in groups for request in group]))
        return [list(islice(outputs, len(group))) for group in groups]

    def _generate(
        self,
        requests: dict[int, DecodeRequest],
        config: DecodeConfig,
        progress: Callable[[int], None] | None = None,
    ) -> dict[int, Output]:
        if not requests:
            return {}
        report, is_retry = progress or (lambda _: None), progress is None
        beams = self._engine.generate([*requests.values()], config, self._scores, report, is_retry)
        targets = [hypothesis.tokens for beam in beams for hypothesis in beam]
        if self._resolver is None:
            texts = iter(self.model.tokenizer.decode(targets))
        else:
            sources = [
                r.source for r, beam in zip(requests.values(), beams, strict=True) for _ in beam
            ]
            texts = iter(self._resolver.decode_targets(sources, targets))
        return {i: self._make_output(beam, texts) for i, beam in zip(requests, beams, strict=True)}

    def _make_output(self, beam: list[Hypothesis], texts: Iterator[str]) -> Output:
        output = Output(
            [Candidate(REFERENCE.sub("", next(texts)), h.score, h.log_prob) for h in beam]
        )
        if not self.is_raw and self.model.tokenizer.unk_id in beam[0].tokens:
            is_unresolved = UNKNOWN_MARK in output.candidates[0].text
            output = output.add_flag("suspect" if is_unresolved else "unknown_token")
        return output.add_flag("capped") if beam[0].capped else output

    def _retry_with_beam(
        self, requests: list[TextRequest], encoded: dict[int, DecodeRequest], outputs: dict
    ) -> list[int]:
        """Replaces the degenerate `outputs`. Flags and returns the indices where that fails."""

        def is_valid(index: int, output: Output) -> bool:
            source, prefix, _ = requests[index]
            source += self.model.tokenizer.decode([prefix])[0] if prefix else ""
            is_flagged = "capped" in output.flags or "suspect" in output.flags
            return not is_flagged and not is_degenerate(source, output.candidates[0].text)

        failed = {i: encoded[i] for i, output in outputs.items() if not is_valid(i, output)}
        if self.config.beam < RETRY_BEAM:
            for index, output in self._generate(failed, make_retry_config(self.config)).items():
                if is_valid(index, output):
                    outputs[index] = output.add_flag("beam")
                    del failed[index]
        outputs.update({index: outputs[index].add_flag("suspect") for index in failed})
        return list(failed)

    def _retry_in_chunks(
        self, requests: list[TextRequest], lengths: dict[int, int], outputs: dict[int, Output]
    ) -> None:
        """Replaces the `outputs` that a beam has not repaired. `lengths` has their source's."""
        limits = {i: max(n * _MAX_CHUNK_FRACTION, _MIN_CHUNK_TOKENS) for i, n in lengths.items()}
        for index, output in self.with_beam()._decode_in_chunks(requests, limits).items():
            if "suspect" not in output.flags:
                # A model that runs away on a short sentence may just invent a shorter one now.
                outputs[index] = output.add_flag("chunks" if "split" in output.flags else "suspect")

    def _fits_tokens(self, limit: float, text: str) -> bool:
        return len(self.model.tokenizer.encode_source([text])[0]) <= limit

    def _decode_in_chunks(
        self, requests: list[TextRequest], max_tokens: dict[int, float]
    ) -> dict[int, Output]:
        """A sentence within `max_tokens` loses its final punctuation, which can end a runaway."""
        groups, separators = {}, {}
        for index, limit in max_tokens.items():
            text, ending = requests[index].text, ""
            chunks = split_to_fit(text, partial(self._fits_tokens, limit))
            if len(chunks) == 1:
                chunks = [text.rstrip(".!")]
                ending = text[len(chunks[0]) :]
            if chunks != [text]:
                groups[index] = requests[index].split(chunks)
                between = [get_separator(self.model.target)] * (len(chunks) - 1)
                separators[index] = ["", *between, ending]
        joined = {}
        for index, outputs in zip(groups, self.decode_groups(list(groups.values())), strict=True):
            if separators[index][-1]:
                outputs = [outputs[0].map_texts(lambda text: text.rstrip(".!"))]
            output = join_outputs(outputs, separators[index])
            joined[index] = output.add_flag("split") if len(outputs) > 1 else output
        return joined
