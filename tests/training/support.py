"""One tiny run, and ways to start, stop and compare it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxformer import load_config, train
from jaxformer.saved_model import SavedModel
from jaxformer.training.validation import Validator

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "data" / "demo"
TINY = [
    "tokenizer.vocab_size=330",
    "model.n_layer=1",
    "model.n_embd=16",
    "model.n_head=2",
    "model.ff_dim=16",
    "model.block_size=64",
    "train.batch_tokens=400",
    "train.precision=float32",
    "train.lr=0.01",
    "train.warmup_steps=4",
    "train.max_steps=20",
    "train.log_every=3",
    "train.checkpoint_every=8",
    "decode.max_length=8",
]
NO_DROPOUT = ["model.dropout=0", "train.log_every=1", "train.checkpoint_every=100"]
# The number of virtual devices sets the number of threads, and so the order of additions.
FOUR_DEVICE_COMMAND = """
import jaxformer.cli, jaxformer.runtime.process
tune = jaxformer.runtime.process.tune_process
jaxformer.runtime.process.tune_process = lambda _, **options: tune(4, **options)
jaxformer.cli.main(command="train")
"""


def write_corpus(directory, start=0, pairs=300):
    directory.mkdir(parents=True)
    for language in ("en", "de"):
        for split, lines in (("train", slice(start, start + pairs)), ("val", slice(4))):
            text = (DEMO / f"{split}.{language}").read_text("utf-8").splitlines(keepends=True)
            (directory / f"{split}.{language}").write_text("".join(text[lines]), "utf-8")
    return directory


class TinyTraining:
    def __init__(self, corpus):
        self.corpus = corpus

    def make_config(self, *overrides):
        return load_config(None, [*TINY, *overrides], str(self.corpus))

    def train(self, out, *overrides, devices=1, progress=None):
        return train(self.make_config(*overrides), out, devices=devices, progress=progress)

    def start(self, out, *arguments):
        """The command line, in a process of its own, on one device."""
        program = [ROOT / "train.py"] if "--hosts" in arguments else ["-c", FOUR_DEVICE_COMMAND]
        options = ["--data", self.corpus, "--out", out, "--devices", "1"]
        # gRPC would send even a loopback connection to a proxy.
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        return subprocess.Popen(
            [sys.executable, *program, *options, *TINY, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            env=environment,
        )


def make_signal_callback(step, number=signal.SIGTERM):
    """A `progress` that sends this process a signal, which stops training one update later."""
    return lambda progress: progress.step == step and signal.raise_signal(number)


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def list_checkpoints(run):
    return sorted(int(path.name) for path in run.glob("checkpoints/*") if path.name.isdecimal())


def read_state(run, step=None):
    """A checkpoint as Orbax itself reads it; by default the newest."""
    directory = run / "checkpoints" / str(step or list_checkpoints(run)[-1]) / "state"
    with ocp.PyTreeCheckpointer() as checkpointer:
        return checkpointer.restore(directory)


def load_best_params(run):
    return SavedModel.load(run / "model").params


def mock_bleu_scores(monkeypatch, *scores):
    scores = iter(scores)
    monkeypatch.setattr(Validator, "compute_bleu", lambda *_: next(scores))


def corrupt_checkpoint(checkpoint):
    for path in (checkpoint / "state").rglob("d/*"):
        path.write_bytes(bytes(path.stat().st_size))


def read_metrics(run):
    """Without the one field that depends on the clock."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: line[key] for key in line if key != "tokens_per_second"} for line in lines]


def read_files(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }


def assert_equal(one, other):
    jax.tree.map(np.testing.assert_array_equal, one, other)


def assert_same_run(run, reference):
    """Bit for bit."""
    assert_equal(read_state(run), read_state(reference))
    assert read_metrics(run) == read_metrics(reference)
    assert read_files(run / "model") == read_files(reference / "model")


def assert_close_run(run, reference):
    """Equal up to the order of float32 summation."""
    for field in ("loss", "val_loss"):
        actual, expected = (
            {line["step"]: line[field] for line in read_metrics(directory) if field in line}
            for directory in (run, reference)
        )
        assert expected
        np.testing.assert_allclose(
            [actual[step] for step in expected], [*expected.values()], rtol=1e-5
        )
    actual, expected = (
        jax.tree.leaves_with_path(read_state(f)["params"]) for f in (run, reference)
    )
    for (path, one), (_, other) in zip(actual, expected, strict=True):
        # Softmax ignores a key's bias: its gradient is rounding noise, which Adam amplifies.
        if [part.key for part in path[-2:]] != ["key", "bias"]:
            np.testing.assert_allclose(one, other, atol=1e-4, err_msg=str(path))
