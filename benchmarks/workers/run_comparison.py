"""Compares two run directories bit by bit."""

import json
from itertools import zip_longest
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp


def compare_runs(actual: str, expected: str, step: int) -> dict[str, Any]:
    """Compares the checkpoints of `step`, the saved models and the metrics."""
    first, second = (_read_run(Path(directory), step) for directory in (actual, expected))
    comparison: dict[str, Any] = {
        "differences": [key for key in first if first[key] != second[key]]
    }
    # A difference before the kill shows nondeterministic kernels, and not a fault in resuming.
    pairs = zip_longest(first["metrics"], second["metrics"])
    if pair := next((pair for pair in pairs if pair[0] != pair[1]), None):
        comparison["first_different_metrics"] = pair
    return {"comparison": comparison}


def _read_run(directory: Path, step: int) -> dict[str, Any]:
    with ocp.PyTreeCheckpointer() as checkpointer:
        state = checkpointer.restore(directory / "checkpoints" / str(step) / "state")
    records = map(json.loads, (directory / "metrics.jsonl").read_text().splitlines())
    return {
        "training state": [np.asarray(x).tobytes() for x in jax.tree.leaves(state)],
        "saved model": (directory / "model" / "weights.safetensors").read_bytes(),
        "metrics": [record | {"tokens_per_second": None} for record in records],
    }
