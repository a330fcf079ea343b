import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def write_files(run_cli):
    Path("a").write_text("The dog sleeps here now.\nOne two three four.\n")
    Path("b").write_text("The dog sleeps here now.\nx\n")
    Path("c.sgm").write_text("<refset>\n<seg>y</seg>\n<seg>One two three four.</seg>\n</refset>")


def test_evaluate_uses_every_reference(run_cli, echo_translator, model_directory):
    references = "--reference", "b", "--reference", "c.sgm", "--json"
    for inputs in (("--model", model_directory, "--source", "a"), ("--hypothesis", "a")):
        record = json.loads(run_cli("evaluate", *inputs, *references).out)
        assert (record["lines"], round(record["bleu"])) == (2, 100)
        assert "nrefs:2" in record["bleu_signature"]


def test_evaluate_compares_hypothesis_files_without_jax():
    script = "import sys; sys.modules['jax'] = None; from jaxformer.cli import main; main()"
    arguments = "evaluate", "--hypothesis", "a", "--baseline", "b", "--reference", "a", "--json"
    record = json.loads(subprocess.check_output([sys.executable, "-c", script, *arguments]))
    assert record["baseline"]["bleu"] < 60 < record["bleu"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--source", "a"], "Give --model and --source"),
        (["--hypothesis", "a", "--model", "m"], "leave out --model"),
        (["--hypothesis", "a", "--beam", "4"], "leave out --beam"),
    ],
)
def test_evaluate_rejects_incomplete_or_conflicting_options(run_cli, arguments, message):
    code, out, err = run_cli("evaluate", "--reference", "b", *arguments)
    assert (code, out) == (1, "") and message in err
