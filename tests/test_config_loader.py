from pathlib import Path

import pytest

from jaxformer import Config, UserError, load_config
from jaxformer.config_loader import dump_config

ROOT = Path(__file__).parents[1]
CLEAN = "data:\n  source: no\n  path: corpus\ntrain:\n  lr: 3e-4\n  betas: [0.8, 0.9]\n"


@pytest.fixture
def load_yaml(tmp_path):
    def load_yaml(text, *overrides, encoding="utf-8", **options):
        (tmp_path / "run.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "run.yaml", overrides, **options)

    return load_yaml


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("  ", "\t").replace(": ", ":\t").replace("\n", "\t\n"),
        f"---\n# A comment\nmodel:\n{CLEAN}decode:",
    ],
)
def test_load_config_accepts_whitespace_and_bom_variants(load_yaml, tmp_path, text):
    expected = Config(
        data={"source": "no", "path": str(tmp_path / "corpus")},
        train={"lr": 0.0003, "betas": (0.8, 0.9)},
    )
    assert load_yaml(text) == expected


def test_load_config_defaults(load_yaml):
    assert load_yaml("") == Config()
    assert load_config(data="/corpus") == Config(data={"path": "/corpus"})
    assert load_config(overrides=["data.path=/corpus"]) == Config(data={"path": "/corpus"})
    assert load_config() == load_config("demo")
    assert Path(load_config().data.path).samefile(ROOT / "data" / "demo")


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda p: p.stem)
def test_recipes_round_trip_through_dump_config(load_yaml, path):
    config = load_config(path.stem)
    assert load_yaml(dump_config(config)) == config


def test_wmt14_recipe_has_length_penalty_of_paper():
    decode = load_config("wmt14").decode
    assert (decode.length_penalty, decode.length_penalty_offset) == (0.6, 5)
    assert Config().decode.length_penalty_offset == 0


def test_dump_config_preserves_ambiguous_yaml_values(load_yaml):
    overrides = "data.extra=[{path: 'a: b #ü'}]", "train.patience=null", "train.lr=1e-7"
    config = load_yaml(CLEAN, *overrides, "model.gated=true", "data.target=on")
    assert (config.train.patience, config.model.gated, config.data.target) == (None, True, "on")
    assert load_yaml(dump_config(config)) == config


def test_load_config_resolves_paths_from_file_or_working_directory(
    load_yaml, tmp_path, monkeypatch
):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    text = "data:\n  extra: [{path: a}, {path: 'tfds://b/c'}]\ntrain:\n  init_from: hf://o/n\n"
    config = load_yaml(text, "tokenizer.path=t.model")
    assert [extra.path for extra in config.data.extra] == [str(tmp_path / "a"), "tfds://b/c"]
    assert config.train.init_from == "hf://o/n"
    assert config.tokenizer.path == str(tmp_path / "here" / "t.model")


def test_data_argument_overrides_download(load_yaml):
    config = load_yaml("data:\n  download: {url: u, sha256: {a: '1'}}\n", data="/mine")
    assert (config.data.path, config.data.download) == ("/mine", None)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", r"no setting train\.epoch\. Did you mean train\.epochs\?"),
        ("epochs=3", r"Did you mean train\.epochs"),
        ("trian.epochs=3", r"Did you mean train\?"),
        ("model.lr=1", r"Did you mean train\.lr"),
        ("train.batch_size=32", r"train\.batch_tokens"),
        ("tokenizer.zzz=1", "Choose among path, vocab_size"),
        ("model.dropout=1", "at least 0 and below 1, not 1"),
        ("train.max_steps=0", "at least 1, not 0"),
        ("train.betas=[0.9, 2]", "below 1"),
        ("train.lr=fast", "valid number, not 'fast'"),
        ("train.lr=nan", "finite"),
        ("train.lr=", "not empty"),
        ("model.norm=mid", "'pre' or 'post'"),
        ("model.n_head=7", "must be a multiple of n_head"),
        ("train=3", "should be a section"),
        ("train.lr.x=3", "lr is not a section"),
        ("train.epochs", "like train.epochs=3"),
    ],
)
def test_load_config_rejects_invalid_override(load_yaml, override, message):
    with pytest.raises(UserError, match=message):
        load_yaml(CLEAN, override)


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        (CLEAN + "  lr: 1\n", "utf-8", "line 7.*lr is set twice"),
        (CLEAN + "data:\n", "utf-8", "data is set twice"),
        ("train:\n  lr: 1\n    epochs: 2\n", "utf-8", "line 3"),
        ("train.lr: 1\n", "utf-8", "indented below its section"),
        ("train:\n\tlr: 1\n  epochs: 2\n", "utf-8", "line 3.*tabs"),
        ("- a\n", "utf-8", "must contain the sections"),
        (CLEAN, "utf-16", "UTF-8"),
        (CLEAN, "utf-16-le", "UTF-8"),
    ],
)
def test_load_config_rejects_invalid_file(load_yaml, text, encoding, message):
    with pytest.raises(UserError, match=message):
        load_yaml(text, encoding=encoding)


def test_load_config_lists_recipes_for_unknown_name():
    with pytest.raises(UserError, match=r"neither a file nor a recipe.*multi30k"):
        load_config("multi30")
