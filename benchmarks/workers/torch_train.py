"""A PyTorch training loop: bfloat16 autocast, fused AdamW, and batches already on the device."""

import itertools
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks.workers.timing import StopTraining, ThroughputTimer, has_gate, wait_at_gate
from benchmarks.workers.torch_device import get_device_memory, release_device_memory
from benchmarks.workers.torch_model import IGNORE_INDEX, Sentences, Transformer

Arrays = Sequence[Any]
"""The source's and the target's tokens, segments and positions, then the labels."""


def measure_speed(
    task_directory: str,
    cycle_length: int,
    seconds: float,
    layout: str,
    attention: str,
    device: str,
    compiles: bool,
) -> dict[str, float]:
    task = json.loads(Path(task_directory, "task.json").read_text())
    settings, is_packed = SimpleNamespace(**task["train"]), layout == "packed"
    if is_packed:
        arrays = load_packed_batches(task_directory, cycle_length)
    else:
        arrays = make_sorted_batches(task_directory, cycle_length, task)
    batches = [to_tensors(batch, device) for batch in arrays]
    token_counts = [int((labels != IGNORE_INDEX).sum()) for *_, labels in batches]

    dtype = get_fastest_dtype(device)
    extra = {"attention": attention, "packed": is_packed, "smoothing": settings.label_smoothing}
    model = Transformer(SimpleNamespace(**task["model"], **extra, dtype=dtype)).to(device)
    params = list(model.parameters())
    assert sum(p.numel() for p in params) == task["parameter_count"], "The models differ."
    if compiles and device == "cuda":  # One CUDA graph for each of forward and backward.
        model.compile(mode="reduce-overhead", dynamic=False)
    elif compiles:
        model.compile_submodules()
    groups = [
        {"params": [p for p in params if p.ndim == 2], "weight_decay": settings.weight_decay},
        {"params": [p for p in params if p.ndim != 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, settings.lr, tuple(settings.betas), fused=True)
    warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 0.01, total_iters=settings.warmup_steps)

    def compute_gradients(index: int) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model(*batches[index])
        loss.backward()
        return loss.detach()

    if compiles and has_gate():  # The first call compiles. The optimizer's state comes later.
        compute_gradients(0)
        optimizer.zero_grad()
    release_device_memory()
    wait_at_gate()

    timer = ThroughputTimer(cycle_length, seconds)
    with suppress(StopTraining):
        for index in itertools.cycle(range(cycle_length)):
            loss = compute_gradients(index)
            torch.nn.utils.clip_grad_norm_(params, settings.clip_norm, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            warmup.step()
            if index == cycle_length - 1:  # This also synchronizes a GPU before the clock is read.
                assert loss.isfinite(), "The loss is not finite."
            timer.record_step(token_counts[index])
    return timer.result | get_device_memory()


def load_packed_batches(task_directory: str, batch_count: int) -> list[Arrays]:
    with np.load(Path(task_directory, "packed.npz")) as file:
        parts = [file[name][:batch_count] for name in ("source", "target", "labels")]
    return list(zip(*parts, strict=True))


def make_sorted_batches(
    task_directory: str, batch_count: int, task: dict[str, Any]
) -> list[Arrays]:
    """Returns batches from short to long, evenly spaced over an epoch.

    The warm-up covers each of their shapes, as a long run would.
    """
    from jaxformer.data.packing import pad_pairs

    pairs = json.loads(Path(task_directory, "pairs.json").read_text())
    groups: list[list[list[list[int]]]] = [[]]
    # Sorting by the longer side minimizes the padding of both sides together.
    for pair in sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[0]) - len(pair[1]))):
        if (len(groups[-1]) + 1) * max(map(len, pair)) > task["train"]["batch_tokens"]:
            groups.append([])
        groups[-1].append(pair)
    batches: list[Arrays] = []
    for index in range(batch_count):
        sources, targets = zip(*groups[int((index + 0.5) / batch_count * len(groups))], strict=True)
        shape = len(sources), max(map(len, sources)), max(map(len, targets))
        batches.append(pad_pairs(sources, targets, task["start_id"], shape))
    return batches


def to_tensors(batch: Arrays, device: str) -> tuple[Sentences, Sentences, torch.Tensor]:
    source, target, labels = (torch.tensor(np.array(part), device=device).long() for part in batch)
    return Sentences(*source), Sentences(*target), labels.masked_fill(target[1] == 0, IGNORE_INDEX)


def get_fastest_dtype(device: str) -> torch.dtype:
    if device == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if has_bfloat16 else torch.float32
