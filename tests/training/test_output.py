"""What training shows in a terminal and in a notebook."""

import builtins
import logging
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from jaxformer import UserError, cli
from jaxformer.runtime.progress import is_notebook
from jaxformer.training.api import Outcome

ESCAPE_CODES = "\x1b]0;title\x07\r\x1b[2J\x9b31m"
ESCAPED = r"\u001b]0;title\u0007\u000d\u001b[2J\u009b31m"


@pytest.fixture
def run_train_command(monkeypatch, capfd):
    def run_train_command(train):
        monkeypatch.setattr("jaxformer.training.api.train", lambda *_, **__: train())
        monkeypatch.setattr("jaxformer.runtime.process.tune_process", lambda *_, **__: None)
        with pytest.raises(SystemExit):
            cli.main([], command="train")
        return capfd.readouterr()

    return run_train_command


def test_train_command_escapes_control_characters_in_samples(run_train_command):
    samples = [tuple(f"{text}{ESCAPE_CODES}" for text in ("Dog", "Hund", "Köter"))]
    output, _ = run_train_command(lambda: Outcome(Path("model"), 5, 1.0, "finished", samples, True))
    assert f"reference  Köter{ESCAPED}\n" in output and output.count(ESCAPED) == 4
    assert output.replace("\n", "").isprintable()


def test_train_command_escapes_control_characters_in_messages(run_train_command):
    def train():
        logging.getLogger("jaxformer.data").warning(ESCAPE_CODES)
        raise UserError(f"{ESCAPE_CODES}\nFix it.")

    _, errors = run_train_command(train)
    assert errors == f"Warning: {ESCAPED}\nError: {ESCAPED}\nFix it.\n"


@pytest.mark.parametrize(
    ("best_step", "expected"),
    [(0, "did not improve on the initial model"), (5, "The initial model had BLEU 21.5.")],
)
def test_train_command_compares_with_initial_model(run_train_command, best_step, expected):
    outcome = Outcome(Path("model"), 5, 30.0, "finished", [], True, best_step, 21.5)
    assert expected in run_train_command(lambda: outcome).out


def test_train_shows_progress_in_notebook(tiny, stopped_run, monkeypatch):
    outputs = []

    def display(renderable, display_id):
        def update(renderable):
            outputs[-1] = renderable._repr_mimebundle_(None, None)["text/html"]

        outputs.append(None)
        update(renderable)
        return SimpleNamespace(update=update)

    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=display))
    assert not is_notebook()

    shell = type("ZMQInteractiveShell", (), {})()
    monkeypatch.setattr(builtins, "get_ipython", lambda: shell, raising=False)
    tiny.train(stopped_run, "train.max_steps=15")
    (html,) = outputs
    assert "15/15 steps" in html and "loss" in html and "━" in html
