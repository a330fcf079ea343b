from types import SimpleNamespace

import pytest

from jaxformer.config import Config, ModelConfig
from jaxformer.languages import LanguagePair
from jaxformer.tokenizer.t5 import make_task_prefix
from jaxformer.training import resolve


@pytest.mark.parametrize(
    ("data", "language"),
    [
        ({"source": "src", "target": "tgt"}, "German"),
        ({"source_column": "src", "target_column": "tgt", "target": "fra_Latn"}, "French"),
    ],
)
def test_fine_tuning_keeps_column_names_out_of_task_prefix(tmp_path, monkeypatch, data, language):
    def load_model(name, source=None, target=None, to_train=False, source_prefix=None):
        source, target = source or "en", target or "de"
        tokenizer = SimpleNamespace(prefix=make_task_prefix(source, target))
        return SimpleNamespace(
            config=ModelConfig(),
            params={},
            added_row_count=0,
            tokenizer=tokenizer,
            decode=config.decode,
            languages=LanguagePair(source, target),
            source=source,
            target=target,
        )

    monkeypatch.setattr(resolve, "load_model", load_model)
    (tmp_path / "a.csv").write_text("tgt,src\nJa.,Yes.\n")
    config = Config(data={"path": str(tmp_path / "a.csv"), **data}, train={"init_from": "t5"})
    model = resolve.load_pretrained_model(config)
    assert model.tokenizer.prefix == f"translate English to {language}: "
    run = resolve.resolve_fine_tuning(config, model)
    assert run.config.data.source == "en"
    assert list(run.corpora.main.train.read()) == [(2, "Yes.", "Ja.")]
