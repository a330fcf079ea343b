import json
import struct
from pathlib import Path

import pytest
from matplotlib.image import imread
from tensorboardX.proto.event_pb2 import Event

from jaxformer.training.metrics import MetricsWriter, plot_curves
from tests.training.support import read_metrics


def read_scalars(run):
    (path,) = (run / "tensorboard").iterdir()
    data, found = path.read_bytes(), []
    while data:  # a record is a length, a checksum, the event and a checksum
        (length,) = struct.unpack("<Q", data[:8])
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        found += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    return found


def test_train_writes_metrics_events_and_curves(reference_run):
    lines = [
        json.loads(line) for line in (reference_run / "metrics.jsonl").read_text().splitlines()
    ]
    steps = [line["step"] for line in lines]
    assert steps == sorted(set(steps)) and {*range(3, 20, 3), 8, 16, 20} <= set(steps)
    always = {"step", "epoch", "loss", "tokens_per_second", "lr", "skipped"}
    assert set(lines[0]) == always and set(lines[-1]) == always | {"val_loss", "val_bleu"}
    assert lines[-1]["loss"] < lines[0]["loss"]
    assert read_scalars(reference_run) == [
        (line["step"], name, pytest.approx(value))
        for line in lines
        for name, value in line.items()
        if name != "step"
    ]
    assert imread(reference_run / "curves.png").std() > 0
    losses, bleu = plot_curves(lines).axes
    assert list(losses.lines[0].get_ydata()) == [line["loss"] for line in lines]
    assert bleu.lines[0].get_xydata()[-1].tolist() == [20, lines[-1]["val_bleu"]]


def test_metrics_writer_drops_steps_after_checkpoint(finished_run):
    MetricsWriter(finished_run, step=8).close()
    assert [line["step"] for line in read_metrics(finished_run)] == [3, 6, 8]
    assert {step for step, _, _ in read_scalars(finished_run)} == {3, 6, 8}


def test_metrics_writer_rewrites_line_after_full_disk(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    writer = MetricsWriter(tmp_path, step=0)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", raise_disk_full)
        writer.append({"step": 1, "loss": 2.0})
    writer.flush()
    writer.close()
    assert read_metrics(tmp_path) == [{"step": 1, "loss": 2.0}]
