"""What each route does, from validated parameters to a result."""

import asyncio
from collections.abc import Sequence
from itertools import islice
from typing import Any

from jaxformer.documents import Document, parse_document
from jaxformer.server.batcher import Batcher, Operation
from jaxformer.server.detection import LanguageDetector
from jaxformer.server.directions import Direction, DirectionIndex, format_code
from jaxformer.server.downloads import Download
from jaxformer.server.limits import ApiError, Limits, check_limit
from jaxformer.server.operations import AlignSentences, TranslateLines, TranslateSegments
from jaxformer.server.protocol import (
    Detection,
    DetectParameters,
    DirectionParameters,
    FileParameters,
    TranslateParameters,
)
from jaxformer.server.uploads import clean_file_name, make_output_name, parse_upload
from jaxformer.translation.markup import Segment
from jaxformer.translation.results import Translation

Result = dict[str, Any]
"""The fields of the response for one text."""


class TranslationService:
    """Runs on the event loop. Translating goes to `batcher`, and parsing to other threads."""

    def __init__(
        self,
        directions: DirectionIndex,
        detector: LanguageDetector,
        batcher: Batcher,
        limits: Limits,
    ) -> None:
        self._directions, self._detector = directions, detector
        self._batcher, self._limits = batcher, limits

    async def detect_languages(self, parameters: DetectParameters) -> list[Detection]:
        self._check_length(parameters.texts)
        codes = [language["code"] for language in self._directions.languages]
        return [self._detector.detect_language("\n".join(parameters.texts), codes)]

    async def translate_texts(self, parameters: TranslateParameters) -> dict[str, Any]:
        """Returns the requested fields of `TranslateResponse`, each shaped like `q`."""
        character_count = self._check_length(parameters.texts)
        if parameters.attention:
            limit = self._limits.max_attention_characters
            check_limit("With attention, the text", character_count, limit, "characters")
        is_html = parameters.format == "html"
        results = await (self._translate_html if is_html else self._translate_plain)(parameters)
        is_requested = {
            "translatedText": True,
            "detectedLanguage": parameters.source == "auto",
            "alternatives": parameters.alternatives > 0,
            "attention": parameters.attention,
        }
        names = [name for name in is_requested if is_requested[name]]
        if isinstance(parameters.q, str):
            return {name: results[0][name] for name in names}
        return {name: [result[name] for result in results] for name in names}

    async def translate_file(self, parameters: FileParameters) -> Download:
        limits, upload = self._limits, parameters.file
        check_limit("The file", upload.size or 0, limits.max_file_bytes, "bytes", 413)
        path, data = clean_file_name(upload.filename or ""), await upload.read()
        document = await asyncio.to_thread(parse_upload, data, path.name)
        text = _get_document_text(document)
        check_limit("The file's text", len(text), limits.max_file_characters, "characters")
        [(direction, _)] = await self._select_directions([text], parameters)
        if direction:
            data = await self._translate_document(document, direction, parameters)
        return Download(make_output_name(path, format_code(parameters.target)), data)

    async def _translate_plain(self, parameters: TranslateParameters) -> list[Result]:
        selections = await self._select_directions(parameters.texts, parameters)
        results: list[Result] = []
        groups: dict[Direction, list[Result]] = {}
        for text, (direction, detection) in zip(parameters.texts, selections, strict=True):
            results.append(_make_result(text, detection))
            if direction:
                groups.setdefault(direction, []).append(results[-1])
        for direction, group in groups.items():
            await self._translate_results(group, direction, parameters)
        return results

    async def _translate_results(
        self, results: list[Result], direction: Direction, parameters: TranslateParameters
    ) -> None:
        """Replaces the source text in each of `results`, and fills the requested fields."""
        texts = [result["translatedText"] for result in results]
        sizes = [len(text) for text in texts]
        operation = TranslateLines(direction, parameters.glossary)
        translations: list[Translation] = await self._run_job(operation, texts, sizes)
        for result, translation in zip(results, translations, strict=True):
            result["translatedText"] = translation.text
        if parameters.alternatives:
            operation = TranslateLines(direction, parameters.glossary, use_beam=True)
            beams: list[Translation] = await self._run_job(operation, texts, sizes)
            for result, beam in zip(results, beams, strict=True):
                candidates = dict.fromkeys(candidate.text for candidate in beam.candidates)
                candidates.pop(result["translatedText"], None)
                result["alternatives"] = list(candidates)[: parameters.alternative_count]
        if parameters.attention:
            pairs = [pair for translation in translations for pair in translation.sentences]
            sizes = [len(source) for source, _ in pairs]
            alignments = iter(await self._run_job(AlignSentences(direction), pairs, sizes))
            for result, translation in zip(results, translations, strict=True):
                result["attention"] = list(islice(alignments, len(translation.sentences)))

    async def _translate_html(self, parameters: TranslateParameters) -> list[Result]:
        def parse_texts() -> list[Document]:
            encoded = (text.encode(errors="replace") for text in parameters.texts)
            return [parse_document(data, "html", "q", "utf-8") for data in encoded]

        async def translate_text(index: int) -> Result:
            (direction, detection), text = selections[index], parameters.texts[index]
            if direction:
                data = await self._translate_document(documents[index], direction, parameters)
                text = data.decode()
            return _make_result(text, detection)

        documents = await asyncio.to_thread(parse_texts)
        texts = [_get_document_text(document) for document in documents]
        selections = await self._select_directions(texts, parameters)
        return await asyncio.gather(*map(translate_text, range(len(documents))))

    async def _translate_document(
        self, document: Document, direction: Direction, parameters: DirectionParameters
    ) -> bytes:
        document.check_languages(direction.languages)
        operation = TranslateSegments(direction, parameters.glossary)
        sizes = [len(_get_segment_text(segment)) for segment in document.segments]
        translations = await self._run_job(operation, document.segments, sizes)
        return await asyncio.to_thread(document.render, translations, direction.languages)

    async def _select_directions(
        self, texts: list[str], parameters: DirectionParameters
    ) -> Sequence[tuple[Direction | None, Detection | None]]:
        """Returns each text's direction, or None if it is in the target language already."""
        get_direction, target = self._directions.get_direction, parameters.target
        if parameters.source != "auto":
            return [(get_direction(parameters.source, target), None)] * len(texts)
        sources, selections = self._directions.get_sources(target), []
        for text in texts:
            detection = self._detector.detect_language(text, sources)
            try:
                selections.append((get_direction(detection["language"], target), detection))
            except ApiError as error:
                raise ApiError(f"{error} If the detected language is wrong, set source.") from None
            await asyncio.sleep(0)  # Lets other requests run during a long array.
        return selections

    async def _run_job(self, operation: Operation, items: Sequence[Any], sizes: list[int]) -> list:
        return await asyncio.wrap_future(self._batcher.submit_job(operation, items, sizes))

    def _check_length(self, texts: list[str]) -> int:
        character_count = sum(map(len, texts))
        check_limit("The text", character_count, self._limits.max_characters, "characters")
        return character_count


def _make_result(text: str, detection: Detection | None) -> Result:
    return {
        "translatedText": text,
        "detectedLanguage": detection,
        "alternatives": [],
        "attention": [],
    }


def _get_segment_text(segment: Segment) -> str:
    return "".join(part for part in segment if isinstance(part, str))


def _get_document_text(document: Document) -> str:
    return "\n".join(map(_get_segment_text, document.segments))
