"""How data preparation and loading scale with the corpus: time, memory, loader speed and row fill.

    python -m benchmarks.corpus_scale CORPUS_DIRECTORY TOKENIZER.model --sizes 450000 4500000

The corpus's training pairs are repeated up to each size, so a large one has fewer distinct words
than real text would. Each measurement runs in a process of its own, to isolate its peak memory.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from jaxformer.config import Config, DataConfig, TrainConfig
from jaxformer.data.corpus import open_corpora
from jaxformer.data.prepare import prepare_data, train_tokenizer
from jaxformer.tokenizer import SentencePieceTokenizer, load_processor

BASELINE_PAIR_COUNT = 200_000
BASELINE_CHUNK_SIZE = 10_000


def write_corpus(original: DataConfig, directory: Path, size: int) -> None:
    pairs = [pair for _, *pair in open_corpora(original).main.train.read()]
    (directory / "corpus").mkdir()
    for side, language in enumerate((original.source, original.target)):
        with (directory / "corpus" / f"train.{language}").open("w", encoding="utf-8") as file:
            file.writelines(pair[side] + "\n" for pair in islice(cycle(pairs), size))


def measure_sentencepiece(config: Config, tokenizer_path: Path) -> dict:
    """Encodes text that is already in memory to token ids, on all cores."""
    processor = load_processor(tokenizer_path)
    records = list(islice(open_corpora(config.data).main.train.read(), BASELINE_PAIR_COUNT))
    texts = [text for _, *pair in records for text in pair]
    start = time.perf_counter()
    for first in range(0, len(texts), BASELINE_CHUNK_SIZE):
        processor.encode(texts[first : first + BASELINE_CHUNK_SIZE], num_threads=-1)
    return {"rate": len(records) / (time.perf_counter() - start)}


def measure_tokenizer_training(config: Config) -> dict:
    start = time.perf_counter()
    train_tokenizer(open_corpora(config.data), config.tokenizer.vocab_size)
    return {"seconds": time.perf_counter() - start, "memory": get_peak_megabytes()}


def measure_preparation(config: Config, tokenizer_path: Path, cache_directory: Path) -> dict:
    tokenizer = SentencePieceTokenizer.from_file(tokenizer_path)
    start = time.perf_counter()
    prepare_data(open_corpora(config.data), config, tokenizer, cache_directory)
    return {"seconds": time.perf_counter() - start, "memory": get_peak_megabytes()}


def measure_resuming(config: Config, tokenizer_path: Path, cache_directory: Path) -> dict:
    """Resumes near the end of a later epoch, then loads a whole epoch."""
    start = time.perf_counter()
    loader = prepare_data(
        open_corpora(config.data),
        config,
        SentencePieceTokenizer.from_file(tokenizer_path),
        cache_directory,
    ).loader
    loader.get_batch(8 * loader.steps_per_epoch - 2)
    ready = time.perf_counter()
    token_counts, row_count = np.zeros(2, np.int64), 0
    for step in range(loader.steps_per_epoch):
        batch = loader.get_batch(step)
        token_counts += (
            np.count_nonzero(batch.source.segments),
            np.count_nonzero(batch.target.segments),
        )
        row_count += np.count_nonzero(batch.target.segments[:, 0])
    lengths = np.array([loader.source_length, loader.target_length])
    return {
        "seconds": ready - start,
        "rate": token_counts[1] / (time.perf_counter() - ready),
        "lengths": lengths,
        "fill": token_counts / (row_count * lengths),
        "memory": get_peak_megabytes(),
    }


def get_peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def call_in_subprocess(function: Callable, *arguments: object) -> dict:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def measure_corpus_size(
    arguments: argparse.Namespace, size: int, directory: Path
) -> dict[str, str]:
    languages = {"source": arguments.source, "target": arguments.target}
    call_in_subprocess(
        write_corpus, DataConfig(path=arguments.corpus, **languages), directory, size
    )
    config = Config(
        data=DataConfig(path=str(directory / "corpus"), **languages),
        train=TrainConfig(batch_tokens=arguments.batch_tokens),
    )
    vocabulary = call_in_subprocess(measure_tokenizer_training, config)
    baseline = call_in_subprocess(measure_sentencepiece, config, arguments.tokenizer)
    preparation = call_in_subprocess(
        measure_preparation, config, arguments.tokenizer, directory / "cache"
    )
    resuming = call_in_subprocess(
        measure_resuming, config, arguments.tokenizer, directory / "cache"
    )
    rate = size / preparation["seconds"]
    return {
        "tokenizer training": f"{vocabulary['seconds']:.1f} s, {vocabulary['memory']:,.0f} MB",
        "SentencePiece alone": f"{baseline['rate']:,.0f} pairs/s",
        "preparing": f"{preparation['seconds']:.1f} s, {preparation['memory']:,.0f} MB",
        "preparing, rate": f"{rate:,.0f} pairs/s, {rate / baseline['rate']:.0%} of SentencePiece's",
        "resuming, to the first batch": f"{resuming['seconds']:.2f} s",
        "loading an epoch": f"{resuming['rate'] / 1e6:.1f}M target tokens/s, "
        f"{resuming['memory']:,.0f} MB",
        "row lengths": "{} source, {} target".format(*resuming["lengths"]),
        "row fill": "{:.1%} source, {:.1%} target".format(*resuming["fill"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", help="a directory of aligned files")
    parser.add_argument("tokenizer", type=Path, help="a SentencePiece model")
    parser.add_argument("--sizes", type=int, nargs="+", default=[450_000, 4_500_000])
    parser.add_argument("--source", default=DataConfig().source)
    parser.add_argument("--target", default=DataConfig().target)
    parser.add_argument("--batch-tokens", type=int, default=TrainConfig().batch_tokens)
    parser.add_argument("--scratch", help="directory for the corpus and its cache")
    arguments = parser.parse_args()
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory(dir=arguments.scratch) as directory:
            results = measure_corpus_size(arguments, size, Path(directory))
        print(f"{size:,} pairs")
        for name, value in results.items():
            print(f"  {name:<30}{value}", flush=True)


if __name__ == "__main__":
    main()
