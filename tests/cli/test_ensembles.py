from pathlib import Path

import pytest

from jaxformer import Translator, UserError


@pytest.mark.parametrize(
    "arguments",
    [
        ["translate", "text"],
        ["translate", "--input", "a.md"],
        ["score", "--source", "a.md", "--target", "a.md"],
        ["evaluate", "--source", "a.md", "--reference", "a.md"],
    ],
)
def test_repeated_model_option_loads_ensemble(run_cli, model_directory, monkeypatch, arguments):
    def report_member_count(_, model, *__, **___):
        raise UserError(f"{len(model.members)} members")

    monkeypatch.setattr(Translator, "__init__", report_member_count)
    Path("a.md").write_text("A dog.\n")
    result = run_cli(*arguments, "--model", model_directory, "-m", model_directory)
    assert result.err == "Error: 2 members\n"
