"""CTranslate2 and SentencePiece, with batches sorted by length and shared among all replicas."""

import json
import os
import sys
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from benchmarks.process import CORE_COUNT
from benchmarks.workers.translate import LoadedTranslator, Output, get_max_length


def load_translator(
    model: str,
    precision: str,
    thread_count: int = CORE_COUNT,
    mkl: bool = False,
    replica_count: int | None = None,
    device: str = "cpu",
) -> LoadedTranslator:
    if mkl:  # On other processors than Intel's, the default is oneDNN.
        os.environ |= {"CT2_USE_MKL": "1", "CT2_USE_EXPERIMENTAL_PACKED_GEMM": "1"}
    # Its converters import these if they are installed, which would count as its start-up time.
    sys.modules.update(dict.fromkeys(("torch", "transformers")))  # type: ignore[arg-type]
    import ctranslate2

    directory = Path(model, "int8" if precision == "int8" else "float32")
    translator = ctranslate2.Translator(
        str(directory),
        device,
        compute_type=precision,
        inter_threads=replica_count or CORE_COUNT // thread_count,
        intra_threads=thread_count,
    )
    tokenizer = SentencePieceProcessor(str(next(directory.glob("*.model"))))
    prefix = json.loads(Path(model, "prefix.json").read_text())
    config = json.loads((directory / "config.json").read_text())
    eos, unk = config["eos_token"], config["unk_token"]

    def translate(lines: list[str], beam: int, batch_size: int = 1) -> Output:
        sources = [[*tokenizer.encode(prefix + line, out_type=str), eos] for line in lines]
        order = sorted(range(len(lines)), key=lambda index: -len(sources[index]))
        futures = []
        for start in range(0, len(order), batch_size):
            batch = [sources[index] for index in order[start : start + batch_size]]
            futures += translator.translate_batch(
                batch,
                beam_size=beam,
                max_decoding_length=get_max_length(len(batch[0])),
                asynchronous=True,
            )
        texts = [""] * len(lines)
        for index, future in zip(order, futures, strict=True):
            tokens = future.result().hypotheses[0]
            texts[index] = tokenizer.decode([token for token in tokens if token != unk])
        return Output(texts)

    return LoadedTranslator(translate)
