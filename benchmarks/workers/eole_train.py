"""Eole, through its own command. This runs in Eole's environment, which has no jaxformer."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sentencepiece import SentencePieceProcessor

from benchmarks.workers.timing import StopTraining, ThroughputTimer

WARMUP_STEPS = 300
ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu-tanh", "relu": "relu", "swish": "silu"}


def measure_speed(task_directory: str, cycle_length: int, seconds: float) -> dict[str, float]:
    from eole.bin.main import main

    # Eole's batches all differ in shape, so a short cycle would say little about their mean.
    timer = ThroughputTimer(2 * cycle_length, seconds)
    _install_step_callback(timer.record_step)
    with TemporaryDirectory() as output_directory, suppress(StopTraining):
        path = Path(output_directory, "train.yaml")
        path.write_text(json.dumps(_make_config(Path(task_directory), Path(output_directory))))
        sys.argv = ["eole", "train", "--config", str(path)]
        main()
    return timer.result


def _install_step_callback(callback: Callable[[int], None]) -> None:
    """Reports each step's non-padding target tokens. Eole has no hook, so its step is wrapped."""
    from eole.trainer import Trainer

    train_step = Trainer._train_step

    def run_step(
        self: Any, batches: Any, scale: Any, total: Any, *args: Any, **kwargs: Any
    ) -> None:
        previous_count = total.n_tokens
        train_step(self, batches, scale, total, *args, **kwargs)
        callback(total.n_tokens - previous_count)

    Trainer._train_step = run_step


def _make_config(task_directory: Path, output_directory: Path) -> dict[str, Any]:
    task = json.loads((task_directory / "task.json").read_text())
    tokenizer = task_directory / "tokenizer.model"
    pieces = SentencePieceProcessor(str(tokenizer))
    vocabulary = "".join(pieces.id_to_piece(id_) + "\t1\n" for id_ in range(len(pieces)))
    (output_directory / "vocabulary.txt").write_text(vocabulary, encoding="utf-8")
    corpus = {
        "path_src": str(task_directory / "source.txt"),
        "path_tgt": str(task_directory / "target.txt"),
    }
    max_length = task["model"]["block_size"]
    return {
        "seed": 1,
        "data": {"corpus": corpus},
        "src_vocab": str(output_directory / "vocabulary.txt"),
        "share_vocab": True,
        "transforms": ["sentencepiece", "filtertoolong"],
        "transforms_configs": {
            "sentencepiece": {f"{side}_subword_model": str(tokenizer) for side in ("src", "tgt")},
            "filtertoolong": {f"{side}_seq_length": max_length for side in ("src", "tgt")},
        },
        "model": _make_model_config(task["model"]),
        "training": _make_training_config(task) | {"model_path": str(output_directory / "model")},
    }


def _make_model_config(model: dict[str, Any]) -> dict[str, Any]:
    return {
        "architecture": "transformer",
        "hidden_size": model["n_embd"],
        "heads": model["n_head"],
        "transformer_ff": model["ff_dim"],
        "encoder": {"layers": model["n_layer"]},
        "decoder": {"layers": model["n_decoder_layer"]},
        "embeddings": {
            "word_vec_size": model["n_embd"],
            "position_encoding_type": "SinusoidalConcat",
        },
        "mlp_activation_fn": ACTIVATIONS[model["activation"]],
        **dict.fromkeys(("add_qkvbias", "add_final_linear_bias", "add_ffnbias"), model["bias"]),
        "share_embeddings": True,
        "share_decoder_embeddings": True,
        "generator_bias": False,
    }


def _make_training_config(task: dict[str, Any]) -> dict[str, Any]:
    import torch

    model, train = task["model"], task["train"]
    return {
        "compute_dtype": "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32",
        "use_amp": False,
        "self_attn_backend": "pytorch",
        "log_attention_entropy": False,
        "num_workers": 0,
        "bucket_size": task["pair_count"],
        "batch_type": "tokens",
        "normalization": "tokens",
        "batch_size": train["batch_tokens"],
        "optim": "adamw",
        "learning_rate": train["lr"],
        "adam_beta2": train["betas"][1],
        "weight_decay": train["weight_decay"],
        "decay_method": "cosine",
        "warmup_steps": WARMUP_STEPS,
        "max_grad_norm": train["clip_norm"],
        "label_smoothing": train["label_smoothing"],
        "dropout": [model["dropout"]],
        "attention_dropout": [model["attention_dropout"]],
        "param_init_method": "xavier_uniform",
        "save_checkpoint_steps": 0,
    }
