import gzip
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from jaxformer import UserError
from jaxformer.config import DecodeConfig
from jaxformer.translation import batching

ROOT = Path(__file__).parents[2]
TEXT = "Der Bär schläft.\n\n-\nb\n"


@pytest.fixture
def translate(run_cli, echo_translator, model_directory):
    return partial(run_cli, "translate", "--model", model_directory)


def test_translate_reads_arguments_stdin_and_files(translate):
    Path("in.txt").write_text(TEXT, encoding="utf-8")
    assert translate(*TEXT.splitlines()) == (0, TEXT, "")
    assert translate(stdin=TEXT.encode()) == (0, TEXT, "")
    assert translate("--input", "in.txt") == (0, TEXT, "")
    assert translate() == (0, "", "")


def test_translate_handles_encodings_and_compression(translate):
    Path("in.gz").write_bytes(gzip.compress(TEXT.replace("\n", "\r\n").encode("cp1252")))
    rejected = translate("--input", "in.gz")
    assert rejected.code == 1 and "in.gz, line 1" in rejected.err and "--encoding" in rejected.err
    assert translate("-i", "in.gz", "--encoding", "cp1252", "-o", "out.GZ") == (0, "", "")
    assert gzip.decompress(Path("out.GZ").read_bytes()).decode() == TEXT


def test_translate_writes_jsonl_fields(translate):
    result = translate("--beam", 2, "--n-best", 2, "It is. He is.", "")
    first, blank = map(json.loads, result.out.splitlines())
    assert [candidate["score"] for candidate in first.pop("n_best")] == [-1, -2]
    assert first == {
        "line": 1,
        "source": "It is. He is.",
        "text": "It is. He is.",
        "score": -1,
        "log_prob": -8,
        "split": True,
        "too_long": False,
        "capped": False,
        "suspect": False,
        "protected": [],
        "repairs": [],
    }
    assert (blank["line"], blank["text"], blank["score"]) == (2, "", None)


def test_translate_has_option_for_every_decode_setting(translate, echo_translator):
    changed = {"n_best": 2, "length_penalty": 0.5, "min_length": 2, "max_length": 30}
    changed |= {"no_repeat_ngram": 3, "temperature": 0.7, "top_k": 4, "top_p": 0.9, "seed": 5}
    changed |= {"length_penalty_offset": 5}
    assert {*changed, "sample", "beam"} == set(DecodeConfig.model_fields)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in changed.items()]
    result = translate(*flags, "--sample", "--no-split", "--prefix", "Der", "It is. He is.")
    assert json.loads(result.out)["text"] == "Der It is. He is."
    ((requests, config),) = echo_translator.engine.calls
    assert len(requests) == 1 and config == DecodeConfig(sample=True, **changed)


def test_line_numbers_continue_across_batches(translate, monkeypatch):
    monkeypatch.setattr(batching, "MAX_BATCH_LINES", 2)
    result = translate("--max-length", 2, stdin=b"a\n" * 4 + b"The dog sleeps.\n")
    assert result.err.startswith("Warning: Line 5: the translation hit max_length")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-i", "missing.txt"], "Cannot read missing.txt"),
        (["-i", "x", "a"], "not both"),
        (["--beam", 0, "a"], "at least 1"),
        (["--n-best", 2, "a"], "beam at least as wide"),
        (["--n-best", 2, "--format", "text", "a"], "--format jsonl"),
        (["-o", "no/such/directory", "a"], "Cannot write"),
        (["-o", ".", "a"], "is a directory"),
        (["--encoding", "klingon"], "Unknown text encoding"),
    ],
)
def test_translate_rejects_invalid_options(translate, args, message):
    code, out, err = translate(*args)
    assert (code, out) == (1, "") and message in err and len(err.splitlines()) == 1
    assert not list(Path().iterdir())


def test_translate_rejects_output_that_is_input(translate):
    Path("in.txt").write_text("a\n")
    Path("link.txt").symlink_to("in.txt")
    result = translate("-i", "in.txt", "-o", "link.txt")
    assert result.code == 1 and "also the input" in result.err
    assert Path("in.txt").read_text() == "a\n"


def test_failure_keeps_old_output_and_partial_file(translate, echo_translator, monkeypatch):
    def generate_once(*args, generate=echo_translator.engine.generate):
        if echo_translator.engine.calls:
            raise UserError("Out of memory.")
        return generate(*args)

    monkeypatch.setattr(batching, "MAX_BATCH_LINES", 2)
    monkeypatch.setattr(echo_translator.engine, "generate", generate_once)
    Path("out.txt").write_text("earlier\n")
    result = translate("-o", "out.txt", "a", "b", "c")
    (partial_path,) = Path().glob("out.txt.*")
    assert partial_path.name == f"out.txt.partial-{os.getpid()}"
    assert result.code == 1 and partial_path.name in result.err
    assert (Path("out.txt").read_text(), partial_path.read_text()) == ("earlier\n", "a\nb\n")


def test_translate_prompts_at_terminal(translate):
    result = translate(stdin=b"a\nb\n", terminal=True)
    assert (result.code, result.out, result.err.count("> ")) == (0, "a\nb\n", 3)


def test_translate_logs_progress(translate, monkeypatch):
    monkeypatch.setattr("jaxformer.runtime.progress.LOG_INTERVAL_SECONDS", 0)
    assert translate("a", "b").err == "2/2 lines\n"


def test_translate_flushes_each_line_to_pipe_and_exits_on_close(model_directory, tmp_path):
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = subprocess.Popen(
        [sys.executable, ROOT / "translate.py", "--model", model_directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | ascii_locale | {"XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cpu"},
        bufsize=0,
    )
    with process:
        process.stdin.write("… €\n".encode())
        assert process.stdout.readline().decode() == "… €\n"
        process.stdout.close()
        process.stdin.write(b"-\n")
        process.wait(timeout=60)
        assert process.stderr.read() == b""


def test_translate_selects_document_format_by_extension(translate, echo_translator):
    echo_translator.engine.rewrite = lambda text: text.replace("dog", "Hund")
    Path("a.html").write_text('<p title="dog">A <b>dog</b> <code>dog</code></p>')
    assert translate("-i", "a.html", "-o", "b.html").code == 0
    assert Path("b.html").read_text() == '<p title="Hund">A <b>Hund</b> <code>dog</code></p>'
    assert 'title="dog"' in translate("-i", "a.html", "--input-format", "text").out
    assert "takes no TEXT, --prefix" in translate("-i", "a.html", "--format", "jsonl").err
    assert "compressed document" in translate("-i", "a.html.gz").err

    Path("a.xlf").write_text("<xliff><file>")
    assert translate("-i", "a.xlf", "-o", "b.html").code == 1
    assert "Hund" in Path("b.html").read_text()


def test_translate_reads_glossary_and_memory_and_keeps_indentation(translate):
    Path("terms.csv").write_text("de,en\nHund,dog\n")
    Path("memory.tsv").write_text("The boy.\tDer Junge.\n")
    Path("in.txt").write_bytes(b"\xef\xbb\xbf  The dog. \r\n\tThe boy.\r\n")
    result = translate("-i", "in.txt", "--glossary", "terms.csv", "--memory", "memory.tsv")
    assert result.out == "  The Hund.\n\tDer Junge.\n"
    Path("terms.csv").write_text("en,de\ndog,Hund\ndog,Rüde\n")
    assert "both 'Hund' and 'Rüde'" in translate("--glossary", "terms.csv", "a").err
