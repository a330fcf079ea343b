import json
import logging
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import jaxformer
from jaxformer.cli import COMMANDS
from tests.translation.fixtures import DEMO

ROOT = Path(__file__).parents[2]


def test_help_imports_no_heavy_library():
    script = f"""
import contextlib, sys
from jaxformer.cli import main
for command in {[[], *([name] for name in COMMANDS)]}:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
sys.exit(str({{"jax", "numpy", "rich", "matplotlib", "sacrebleu"}} & set(sys.modules)))
"""
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT
    )
    assert process.stderr == "set()\n"
    assert process.stdout.count("Usage:") == len(COMMANDS) + 1


@pytest.mark.parametrize(
    ("args", "name"),
    [
        (["attention", "--model", "a", "-m", "b", "text"], "--model/-m"),
        (["translate", "-m", "a", "--split", "--no-split", "text"], "--split/--no-split"),
        (["score", "-m", "a", "--source=a", "--source=b", "--target", "c"], "--source"),
        (["train", "--out", "a", "--out", "b"], "--out"),
        (["export", "--out", "a", "--out", "a"], "--out"),
    ],
)
def test_commands_refuse_repeated_option(run_cli, args, name):
    assert run_cli(*args) == (1, "", f"Error: {name} takes one value, but was given 2 times.\n")


def test_text_that_resembles_option_is_not_repetition(run_cli, echo_translator, model_directory):
    result = run_cli("translate", "-m", model_directory, "--", "-m", "-m")
    assert result == (0, "-m\n-m\n", "")


def test_translate_names_missing_model(run_cli):
    code, _, err = run_cli("translate", "--model", "nowhere", "a")
    assert code == 1 and "no directory nowhere" in err


@pytest.mark.parametrize(
    "args",
    [
        ["translate", "-m", "loop", "a"],
        ["translate", "-m", "a", "-i", "loop"],
        ["translate", "-m", "a", "-o", "loop/out.txt"],
        ["train", "--data", "loop"],
        ["train", "--out", "loop"],
        ["export", "-m", "a", "--format", "huggingface", "--out", "loop"],
    ],
    ids=" ".join,
)
def test_commands_refuse_symlink_loop(run_cli, args):
    Path("loop").symlink_to("loop")
    code, _, err = run_cli(*args)
    assert code == 1 and "leads to a loop of symlinks" in err


def test_logs_errors_and_printed_text_escape_control_characters(run_cli, monkeypatch):
    def inspect():
        logging.getLogger("jaxformer.data").warning("%s", text)
        print(text)
        raise jaxformer.UserError(text)

    text, expected = "\x1b]0;ä\x07\t\x9b2J\r", "\\u001b]0;ä\\u0007\t\\u009b2J\\u000d\n"
    monkeypatch.setattr("jaxformer.cli.inspect.inspect", inspect)
    assert run_cli("inspect") == (1, expected, f"Warning: {expected}Error: {expected}")


def test_public_names_resolve():
    assert [getattr(jaxformer, name).__name__ for name in jaxformer.__all__] == jaxformer.__all__


def test_evaluate_reports_scores_and_baseline(run_cli, echo_translator, model_directory):
    Path("a").write_text("The dog sleeps here now.\n")
    Path("b").write_text("the dog sleeps here now.\n")
    command = "evaluate", "--model", model_directory, "--source", "a", "--reference", "b"
    assert run_cli(*command, "--lowercase", "-o", "c").out.startswith("BLEU 100.00 ± 0.00")
    assert Path("c").read_text() == Path("a").read_text()
    record = json.loads(run_cli(*command, "--baseline", model_directory, "--beam", 3, "--json").out)
    assert record["bleu"] == record["baseline"]["bleu"] == pytest.approx(100 * (1 / 3) ** 0.25)
    assert record["bleu_p_value"] == 1 and "tok:13a" in record["bleu_signature"]
    assert echo_translator.engine.calls[-1][1].beam == 3


@pytest.mark.parametrize(
    ("command", "option"), [("evaluate", "--reference"), ("score", "--target")]
)
def test_commands_reject_unequal_line_counts(run_cli, model_directory, command, option):
    Path("a").write_text("x\ny\n")
    Path("b").write_text("x\n")
    code, out, err = run_cli(command, "--model", model_directory, "--source", "a", option, "b")
    assert (code, out) == (1, "") and "a has 2 lines but b has 1" in err


def test_score_writes_text_and_jsonl(run_cli, model_directory):
    Path("a").write_text("The dog sleeps.\n" + "a " * 100)
    Path("b").write_text("Der Hund.\nDer Hund.\n")
    command = "score", "--model", model_directory, "--source", "a", "--target", "b"
    result = run_cli(*command)
    (total, mean, tokens), unscored = (line.split("\t") for line in result.out.splitlines())
    assert float(total) < 0 and float(mean) == pytest.approx(float(total) / int(tokens), abs=1e-3)
    assert unscored == ["nan", "nan", tokens] and "Line 2" in result.err
    records = [json.loads(line) for line in run_cli(*command, "--format", "jsonl").out.splitlines()]
    assert [r["log_prob"] for r in records] == [pytest.approx(float(total), abs=1e-3), None]


def test_attention_writes_three_images(run_cli, model_directory):
    result = run_cli(
        "attention", "--model", model_directory, "The dog.", "--target", "Der Hund.", "--head", 1
    )
    translation, *images = result.out.splitlines()
    assert translation == "Der Hund."
    assert [Path(name).stem for name in images] == ["encoder", "causal", "cross"]
    assert all(Path(name).read_bytes().startswith(b"\x89PNG") for name in images)


@pytest.mark.parametrize(
    "args",
    [
        ["translate", "a"],
        ["attention", "a"],
        ["score", "--source", "a", "--target", "a"],
        ["evaluate", "--source", "a", "--reference", "a"],
    ],
    ids=lambda args: args[0],
)
def test_commands_pass_implementation_and_precision_to_engine(run_cli, model_directory, args):
    Path("a").write_text("x\n")
    options = "--implementation", "reference", "--precision", "int8"
    code, _, err = run_cli(*args, "--model", model_directory, *options)
    assert code == 1 and "precision=int8" in err and "implementation=reference" in err


def test_inspect_reports_dropped_pairs(run_cli):
    Path("pairs.tsv").write_text("fr\ten\nUn café.\tA coffee.\nOui.\t\nNon.\tNo.\n", "cp1252")
    result = run_cli(
        "inspect", "--data", "pairs.tsv", "--encoding", "cp1252", "data.source=fr", "data.target=en"
    )
    assert result.code == 0
    assert "dropped for a blank side 1 line 3" in " ".join(result.out.split())


def test_export_writes_ctranslate2_model(run_cli, model_directory):
    pytest.importorskip("ctranslate2")
    result = run_cli(
        "export", "--model", model_directory, "--format", "ctranslate2", "--out", "exported"
    )
    assert result.code == 0, result.err
    assert Path("exported/model.bin").is_file()


@pytest.fixture
def fake_train(monkeypatch):
    """Replaces `train`, which has its own tests."""
    from jaxformer.training.api import Outcome, Progress

    class FakeTrain:
        ended, is_primary_host = "finished", True

        def __call__(self, config, out, *, devices, progress):
            self.config, self.out = config, out
            progress(Progress(0, 10, 0.0, None, None))
            progress(Progress(5, 10, 0.5, 3.25, 12000.0))
            samples = [("It's [red].", "Es ist [rot].", "Es ist rot.")]
            return Outcome(out / "model", 5, 31.5, self.ended, samples, self.is_primary_host)

    monkeypatch.setattr("jaxformer.training.api.train", fake := FakeTrain())
    return fake


def test_train_prints_outcome_and_translate_command(run_cli, fake_train, monkeypatch):
    monkeypatch.setattr("jaxformer.runtime.progress.LOG_INTERVAL_SECONDS", 0)
    code, out, err = run_cli("train", "--data", DEMO, "--out", "my run", "train.epochs=3")
    assert (code, fake_train.config.train.epochs) == (0, 3)
    assert err == "5/10 steps  epoch 0.5  loss 3.25  12,000 tokens/s\n"
    assert "31.5" in out and "Es ist [rot]." in out
    assert shlex.split(out.splitlines()[-1])[-4:] == [
        "translate",
        "--model",
        "my run",
        "It's [red].",
    ]


@pytest.mark.parametrize(
    ("args", "name"),
    [([], "demo"), (["--config", "base", "--data", "x"], "base"), (["--data", "a/news/"], "news")],
)
def test_train_derives_default_run_directory(run_cli, fake_train, args, name):
    run_cli("train", *args)
    assert fake_train.out == Path("runs", name)


def test_interrupted_train_prints_resume_hint_on_primary_host_only(run_cli, fake_train):
    fake_train.ended = "interrupted"
    code, out, err = run_cli("train")
    assert (code, out) == (130, "") and "same command" in err
    fake_train.is_primary_host = False
    assert run_cli("train") == (130, "", "")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--hosts", 2], "give all of"),
        (["--coordinator", "127.0.0.1:1", "--hosts", 2, "--host-index", 2], "below --hosts"),
        (["train.epoch=2"], "Did you mean train.epochs"),
    ],
)
def test_train_rejects_invalid_options(run_cli, args, message):
    code, _, err = run_cli("train", *args)
    assert code == 1 and message in err
