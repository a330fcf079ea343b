"""Prepares one training task for all libraries: settings, vocabulary, text and batches."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxformer import load_config
from jaxformer.config import Config, ModelConfig
from jaxformer.data.bin_packing import DEFAULT_ROW_ALIGNMENT
from jaxformer.data.corpus import open_corpora
from jaxformer.data.prepare import prepare_data, train_tokenizer
from jaxformer.saved_model.weights import get_parameter_shapes
from jaxformer.tokenizer import SentencePieceTokenizer, Tokenizer

MAX_STEP_COUNT = 400
MAX_PAIR_COUNT = 30_000
"""For the peers that batch by length. All of Multi30k fits."""
PEER_MODEL_SETTINGS = {
    *("vocab_size", "n_layer", "n_decoder_layer", "n_head", "n_embd", "ff_dim", "activation"),
    *("bias", "norm_eps", "block_size", "dropout", "attention_dropout"),
}

Pairs = list[list[str]]


def prepare_task(
    recipe: str,
    overrides: list[str],
    data: str,
    work_directory: str,
    min_step_count: int = 0,
    row_alignment: int = DEFAULT_ROW_ALIGNMENT,
) -> dict[str, Any]:
    """Writes the task's directory unless it exists, and returns its task.json and `directory`.

    The corpus is repeated until an epoch has about `min_step_count` steps or more.
    """
    config = load_config(recipe, overrides, data)
    if unsupported := config.model.model_dump(exclude_defaults=True).keys() - PEER_MODEL_SETTINGS:
        raise ValueError(f"The peers lack these model settings: {', '.join(sorted(unsupported))}.")
    corpora = open_corpora(config.data)
    key = repr((recipe, config, corpora.fingerprint, min_step_count, row_alignment))
    directory = Path(work_directory, f"task-{hashlib.sha256(key.encode()).hexdigest()[:12]}")
    task_path = directory / "task.json"
    if not task_path.exists():
        directory.mkdir(exist_ok=True)
        if config.tokenizer.path:
            tokenizer = SentencePieceTokenizer.from_file(config.tokenizer.path)
        else:
            tokenizer = train_tokenizer(corpora, config.tokenizer.vocab_size)
        tokenizer.save(directory)
        pairs = [pair for _, *pair in corpora.main.train.read() if all(pair)]
        lengths = _write_sample(pairs, tokenizer, config.model.block_size, directory)
        token_count = lengths[:, 1].mean() * len(pairs)
        if (
            repeat_count := math.ceil(min_step_count * config.train.batch_tokens / token_count)
        ) > 1:
            data = str(directory / "corpus")
            Path(data).mkdir(exist_ok=True)
            _write_pairs(pairs * repeat_count, Path(data, "train.en"), Path(data, "train.de"))
        overrides = [*overrides, f"tokenizer.path={directory / 'tokenizer.model'}"]
        overrides.append(f"model.vocab_size={tokenizer.vocab_size}")
        config = load_config(recipe, overrides, data)
        task = {"recipe": recipe, "overrides": overrides, "data": data}
        task |= _write_packed_batches(config, tokenizer, row_alignment, directory)
        task |= _describe_model(config, lengths) | {"start_id": tokenizer.start_id}
        task_path.write_text(json.dumps(task))
    return json.loads(task_path.read_text()) | {"directory": str(directory)}


def _write_pairs(pairs: Pairs, *paths: Path) -> None:
    for side, path in enumerate(paths):
        path.write_text("".join(pair[side] + "\n" for pair in pairs), encoding="utf-8")


def _write_sample(
    pairs: Pairs, tokenizer: Tokenizer, block_size: int, directory: Path
) -> np.ndarray:
    """Writes text and token ids for the peers that batch by length. Returns the pairs' lengths."""
    sample = pairs[:: math.ceil(len(pairs) / MAX_PAIR_COUNT)]
    _write_pairs(sample, directory / "source.txt", directory / "target.txt")
    sources, targets = map(list, zip(*sample, strict=True))
    encoded = zip(tokenizer.encode_source(sources), tokenizer.encode_target(targets), strict=True)
    kept = [pair for pair in encoded if max(map(len, pair)) <= block_size]
    (directory / "pairs.json").write_text(json.dumps(kept))
    return np.array([list(map(len, pair)) for pair in kept])


def _write_packed_batches(
    config: Config, tokenizer: Tokenizer, row_alignment: int, directory: Path
) -> dict[str, Any]:
    corpora = open_corpora(config.data)
    loader = prepare_data(corpora, config, tokenizer, directory / "cache", row_alignment).loader
    batches = [
        loader.get_batch(step) for step in range(min(MAX_STEP_COUNT, loader.steps_per_epoch))
    ]
    np.savez(
        directory / "packed.npz",
        source=[batch.source for batch in batches],
        target=[batch.target for batch in batches],
        labels=[batch.labels for batch in batches],
    )
    return {
        "steps_per_epoch": loader.steps_per_epoch,
        "row_lengths": [batches[0].source.tokens.shape[1], batches[0].labels.shape[1]],
        "token_counts": [int((batch.target.segments > 0).sum()) for batch in batches],
    }


def _describe_model(config: Config, lengths: np.ndarray) -> dict[str, Any]:
    model = config.model
    layers = f"{model.n_layer}+{model.decoder_layers} × {model.n_embd}"
    sizes = f"{model.vocab_size:,} pieces, {config.train.batch_tokens:,} tokens an update"
    resolved = {"n_decoder_layer": model.decoder_layers, "ff_dim": model.ff_width}
    return {
        "description": f"{layers}, {sizes}",
        "model": model.model_dump() | resolved,
        "train": config.train.model_dump(),
        "parameter_count": sum(map(math.prod, get_parameter_shapes(model).values())),
        "pair_count": len(lengths),
        "flops_per_token": compute_flops_per_token(model, lengths[:, 0], lengths[:, 1]),
    }


def compute_flops_per_token(model: ModelConfig, source: np.ndarray, target: np.ndarray) -> float:
    """Returns the FLOPs of matrix products for each target token, forward and backward.

    `source` and `target` hold sentence lengths. Padding and masked attention are not counted.
    """
    width, feed_forward = model.n_embd, 2 * model.n_embd * model.ff_width
    encoder = source * (4 * width**2 + feed_forward + 2 * width * source)
    self_attention = target * (4 * width**2 + width * (target + 1))
    cross_attention = 2 * width**2 * (source + target) + 2 * width * source * target
    decoder = self_attention + cross_attention + target * feed_forward
    output = target * width * model.vocab_size
    products = model.n_layer * encoder + model.decoder_layers * decoder + output
    return float(6 * products.sum() / target.sum())
