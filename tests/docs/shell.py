"""Runs an example's shell line. Our commands run in this process, which has JAX loaded already."""

import io
import re
import shlex
import subprocess
from contextlib import redirect_stdout
from itertools import groupby, pairwise
from pathlib import Path
from unittest.mock import patch

import pytest

from jaxformer.cli import main
from tests.docs.shortening import read_demo_lines, write_corpus, write_lines

SETUP_COMMAND = re.compile(r"(\bpip install|\bpytest|-m venv|git clone|bin/activate)\b|^cd ")
TEXT_TOOLS = {"cat", "cp", "cut", "echo", "head", "ls", "mkdir", "paste", "printf", "tail"}
USER_FILE_OPTIONS = {"--input": "en", "--source": "en", "--reference": "de"}


def run_line(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    for pipeline in _split(lexer, "&&"):
        if not SETUP_COMMAND.search(" ".join(pipeline)):
            text = b""
            for words in _split(pipeline, "|"):
                text = _run_redirected(words, text)


def _split(words, separator):
    return [list(group) for found, group in groupby(words, separator.__eq__) if not found]


def _run_redirected(words, stdin):
    files = {}
    while len(words) > 2 and words[-2] in ("<", ">"):
        *words, arrow, name = words
        files[arrow] = name
    if "<" in files:
        stdin = _ensure_user_file(files["<"], "en").read_bytes()
    stdout = _run(words, stdin)
    if ">" in files:
        Path(files[">"]).write_bytes(stdout)
    return stdout


def _run(words, stdin):
    match [Path(words[0]).name.removesuffix("3"), *words[1:]]:
        case ["jaxformer", *args] | ["python", "-m", "jaxformer", *args]:
            return _run_jaxformer(args, stdin)
        case ["python", "train.py" | "translate.py" as script, *args]:
            return _run_jaxformer([Path(script).stem, *args], stdin)
        case [tool, *_] if tool in TEXT_TOOLS:
            return subprocess.run(words, input=stdin, stdout=subprocess.PIPE, check=True).stdout
    pytest.fail(f"The tests cannot run `{shlex.join(words)}`. Put it in a console block.")


def _run_jaxformer(args, stdin):
    _create_user_files(args)
    stdout = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with (
        patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))),
        redirect_stdout(stdout),
        pytest.raises(SystemExit) as exit_info,
    ):
        main(args)
    assert not exit_info.value.code, f"`jaxformer {shlex.join(args)}` failed; see its stderr."
    return stdout.buffer.getvalue()


def _create_user_files(args):
    settings = dict(arg.split("=", 1) for arg in args if "=" in arg)
    languages = settings.get("data.source", "en"), settings.get("data.target", "de")
    for option, name in pairwise(args):
        if option == "--data" and _is_user_file(name):
            write_corpus(Path(name), *languages)
        elif option in USER_FILE_OPTIONS:
            _ensure_user_file(name, USER_FILE_OPTIONS[option])


def _ensure_user_file(name, language):
    if _is_user_file(name):
        write_lines(Path(name), read_demo_lines("test", language))
    return Path(name)


def _is_user_file(name):
    """Whether the reader is to supply this file. A mistyped path of ours must still fail."""
    is_bundled = name.startswith(("data/demo", "runs/", "/", "~", "..")) or "://" in name
    return not is_bundled and not Path(name).exists()
