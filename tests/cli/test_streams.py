"""Inputs and outputs that could lose data: descriptors, changing files, signals."""

import os
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import pytest

from jaxformer import UserError
from jaxformer.cli import main
from jaxformer.cli.escaping import escape_stdout
from jaxformer.cli.streams import open_input, open_output
from jaxformer.translation import batching

LINES = [f"{index:06} {'-' * 2000}\n" for index in range(200)]
"""Longer than the reader's buffers."""


@pytest.fixture
def translate(run_cli, echo_translator, model_directory):
    return partial(run_cli, "translate", "--model", model_directory)


@pytest.fixture
def after_first_batch(monkeypatch):
    """Registers a function to call when the first two lines have been written."""

    def register(function):
        def make_batches(lines):
            batches = batching.make_batches(lines)
            yield next(batches)
            function()
            for _ in batches:  # Reading suffices, and translating these would be slow.
                yield []

        monkeypatch.setattr(batching, "MAX_BATCH_LINES", 2)
        monkeypatch.setattr("jaxformer.cli.streams.make_batches", make_batches)

    return register


@pytest.mark.parametrize("name", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
def test_output_descriptor_is_written_as_stream(translate, name):
    with Path("out.txt").open("wb", buffering=0) as file:
        Path("link").symlink_to(f"/dev/fd/{file.fileno()}")
        file.write(b"before\n")
        assert translate("-o", name.format(file.fileno()), "a") == (0, "", "")
        file.write(b"after\n")
    assert Path("out.txt").read_text() == "before\na\nafter\n"


@pytest.mark.parametrize("use_stdout", [True, False])
def test_appending_to_input_is_refused(translate, monkeypatch, use_stdout):
    Path("in.txt").write_text("a\n")
    with Path("in.txt").open("a") as file, monkeypatch.context() as patch:
        if use_stdout:
            patch.setattr(sys, "stdout", file)
        result = translate("-i", "in.txt", "-o", "-" if use_stdout else f"/dev/fd/{file.fileno()}")
    assert result.code == 1 and "also the input" in result.err
    assert Path("in.txt").read_text() == "a\n"


def test_files_of_model_are_refused_as_output(translate, model_directory):
    model = shutil.copytree(model_directory, Path("copy"))
    for path in list(model.iterdir()):
        Path(f"link-{path.stem}").symlink_to(path)
        for name in (path, f"link-{path.stem}"):
            result = translate("-o", name, "a")
            assert result.code == 1 and "a file of a model" in result.err
        assert path.read_bytes() == (model_directory / path.name).read_bytes()
    for text in "ab":
        assert translate("-o", model / "out.json", text).code == 0
    assert (model / "out.json").read_text() == "b\n"


def test_read_only_output_is_refused(translate):
    Path("out.txt").write_text("earlier\n")
    Path("out.txt").chmod(0o444)
    result = translate("-o", "out.txt", "a")
    assert result.code == 1 and "read-only" in result.err
    assert Path("out.txt").read_text() == "earlier\n"


@pytest.mark.parametrize(
    "lines", [LINES[:100], LINES[::-1], LINES * 2], ids=["shrinks", "is rewritten", "grows"]
)
def test_input_that_changes_is_refused(translate, after_first_batch, lines):
    Path("in.txt").write_text("".join(LINES))
    Path("out.txt").write_text("earlier\n")
    after_first_batch(lambda: Path("in.txt").write_text("".join(lines)))
    result = translate("-i", "in.txt", "-o", "out.txt")
    assert result.code == 1 and "in.txt changed while it was being read" in result.err
    assert Path("out.txt").read_text() == "earlier\n"


def test_stdin_file_that_shrinks_is_refused(tmp_path, monkeypatch, after_first_batch):
    (path := tmp_path / "in.txt").write_text("".join(LINES))
    after_first_batch(lambda: path.write_text("a\n"))
    with path.open() as file, pytest.raises(UserError, match="stdin changed"):
        monkeypatch.setattr(sys, "stdin", file)
        list(open_input(None, "utf-8")[0])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_keeps_old_output_and_names_partial_file(translate, after_first_batch, number):
    Path("in.txt").write_text("a\nb\nc\n")
    Path("out.txt").write_text("earlier\n")
    after_first_batch(lambda: signal.raise_signal(number))
    previous = signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # Background jobs ignore it.
    result = translate("-i", "in.txt", "-o", "out.txt")
    signal.signal(signal.SIGINT, previous)
    partial_path = Path(f"out.txt.partial-{os.getpid()}")
    assert result.code == 130 and partial_path.name in result.err
    assert (Path("out.txt").read_text(), partial_path.read_text()) == ("earlier\n", "a\nb\n")


@pytest.mark.parametrize(("name", "args"), [("stdin", []), ("stdout", ["a"])])
def test_closed_stream_is_named(capsys, monkeypatch, name, args):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="1"):
        patch.setattr(sys, name, None)
        patch.setattr(sys, f"__{name}__", None)
        main(["translate", "--model", "unused", *args])
    assert capsys.readouterr().err.startswith(f"Error: {name} is closed.")


@pytest.mark.parametrize(("is_terminal", "expected"), [(True, "\\u001b[2J"), (False, "\x1b[2J")])
def test_results_are_escaped_only_on_terminal(capsys, monkeypatch, is_terminal, expected):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    with escape_stdout(), open_output(None) as file:
        file.write("\x1b[2J")
    assert capsys.readouterr().out == expected
