import io
from typing import NamedTuple

import pytest

from jaxformer.cli import main
from tests.translation.fixtures import echo_translator, model  # noqa: F401


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """Runs the command line in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxformer.runtime.process.tune_process", lambda *_, **__: None)

    def run_cli(*args, stdin=b"", terminal=False):
        text = io.TextIOWrapper(io.BytesIO(stdin), encoding="utf-8")
        text.isatty = lambda: terminal
        monkeypatch.setattr("sys.stdin", text)
        with pytest.raises(SystemExit) as exit_:
            main([str(arg) for arg in args])
        return CommandResult(exit_.value.code, *capsys.readouterr())

    return run_cli


@pytest.fixture(scope="session")
def model_directory(model, tmp_path_factory):  # noqa: F811
    path = tmp_path_factory.mktemp("saved") / "model"
    model.save(path)
    return path
