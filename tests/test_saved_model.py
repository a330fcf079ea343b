import errno
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from jaxformer.config import DecodeConfig
from jaxformer.errors import UserError
from jaxformer.interop import load_model
from jaxformer.model.transformer import Transformer
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.weights import flatten_params, get_parameter_shapes, unflatten_params
from jaxformer.tokenizer import SentencePieceTokenizer
from tests.fixtures.models import GERMAN, compute_logits, edit_json, make_model_with_tokenizer

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def directory(tmp_path):
    make_model_with_tokenizer().save(tmp_path / "model")
    return tmp_path / "model"


def models_equal(first, second):
    actual, expected = flatten_params(first.params), flatten_params(second.params)
    settings = [(m.config, m.source, m.target, m.decode) for m in (first, second)]
    return settings[0] == settings[1] and all(
        np.array_equal(actual[n], expected[n]) for n in actual
    )


def test_saved_model_round_trips_after_move(tmp_path):
    model = replace(
        make_model_with_tokenizer(), source="fr", target="pt_BR", decode=DecodeConfig(beam=3)
    )
    model.params["embedding"]["table"] = np.asfortranarray(model.params["embedding"]["table"])
    model.save(tmp_path / "a" / "model")
    moved = (tmp_path / "a" / "model").rename(tmp_path / "mein Modell ü")
    loaded = SavedModel.load(moved)
    assert models_equal(model, loaded)
    assert loaded.tokenizer.fingerprint == model.tokenizer.fingerprint
    assert len({path.stat().st_mode for path in moved.iterdir()}) == 1


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_stored_model_reproduces_recorded_logits(name):
    """A failure means that existing saved models are broken. Fix the code, never the fixture."""
    model = SavedModel.load(FIXTURES / name)
    recorded = json.loads((FIXTURES / f"{name}.json").read_text("utf-8"))
    source, target = recorded["source_ids"], recorded["target_ids"]
    assert model.tokenizer.encode_source([recorded["source"]]) == [source]
    assert model.tokenizer.decode([target]) == [recorded["target"]]
    logits = np.load(FIXTURES / f"{name}_logits.npy")
    np.testing.assert_allclose(compute_logits(model, source, target), logits, atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"norm": "post", "positions": "learned", "tie_output": False, "output_bias": True},
        {"norm_type": "rms", "positions": "relative", "bias": False, "gated": True, "head_dim": 3},
    ],
)
def test_parameter_shapes_match_transformer_init(settings):
    config = make_model_with_tokenizer(n_decoder_layer=1, **settings).config
    traced = jax.eval_shape(Transformer(config).initial_params, jax.random.key(0))
    assert unflatten_params(get_parameter_shapes(config)) == jax.tree.map(
        lambda leaf: leaf.shape, traced
    )


@pytest.mark.parametrize("settings", [{}, {"n_layer": 1}], ids=["weights", "settings too"])
def test_save_never_exposes_partial_model(directory, monkeypatch, settings):
    """Loads the directory around each system call, to see every state that a kill could leave."""
    old, new, states = (
        make_model_with_tokenizer(),
        make_model_with_tokenizer(seed=1, **settings),
        set(),
    )

    def record_state():
        if not directory.exists():
            return states.add("absent")
        loaded = SavedModel.load(directory)
        states.add(
            "old" if models_equal(loaded, old) else "new" if models_equal(loaded, new) else "mixed"
        )

    def wrap_call(call):
        return lambda *args, **kwargs: (record_state(), call(*args, **kwargs), record_state())[1]

    for name in ("rename", "replace", "unlink", "rmdir", "fsync"):
        monkeypatch.setattr(os, name, wrap_call(getattr(os, name)))
    new.save(directory)
    monkeypatch.undo()
    assert states == ({"old", "absent", "new"} if settings else {"old", "new"})
    assert list(directory.parent.iterdir()) == [directory]


def test_save_keeps_previous_model_on_full_disk(directory, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(UserError, match="No space left"):
        make_model_with_tokenizer(seed=1).save(directory)
    assert models_equal(SavedModel.load(directory), make_model_with_tokenizer())
    assert list(directory.parent.iterdir()) == [directory]


def test_save_removes_stale_staging_and_keeps_other_files(directory):
    shutil.copytree(directory, directory.with_name(".model.draft"))
    (directory / "notes.txt").write_text("mine")
    make_model_with_tokenizer(n_layer=1).save(directory)
    assert (directory / "notes.txt").read_text() == "mine"
    assert list(directory.parent.iterdir()) == [directory]


def test_save_rejects_non_model_directory(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(UserError, match="something other than a model"):
        make_model_with_tokenizer().save(tmp_path)


def test_load_rejects_newer_format(directory):
    edit_json(directory / "model.json", format_version=99, novelty=True)
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        SavedModel.load(directory)


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "tokenizer.model"])
@pytest.mark.parametrize("kept_fraction", [None, 0, 0.5])
def test_load_reports_missing_or_truncated_file(directory, name, kept_fraction):
    content = (directory / name).read_bytes()
    (directory / name).unlink()
    if kept_fraction is not None:
        (directory / name).write_bytes(content[: int(len(content) * kept_fraction)])
    with pytest.raises(UserError, match=name):
        SavedModel.load(directory)


def test_load_detects_flipped_bit(directory):
    content = bytearray((directory / "weights.safetensors").read_bytes())
    content[-100] ^= 1
    (directory / "weights.safetensors").write_bytes(content)
    with pytest.raises(UserError, match="checksum"):
        SavedModel.load(directory)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("encoder/norm/scale", None, "lacks.*encoder/norm/scale"),
        ("encoder/extra", np.ones(1, np.float32), "do not define: encoder/extra"),
        ("encoder/norm/scale", np.ones(3, np.float32), r"encoder/norm/scale of shape \(3,\)"),
    ],
)
def test_load_reports_mismatched_weights(directory, name, value, message):
    weights = load_file(directory / "weights.safetensors") | {name: value}
    save_file(
        {k: v for k, v in weights.items() if v is not None}, directory / "weights.safetensors"
    )
    with pytest.raises(UserError, match=message):
        SavedModel.load(directory)


def write_other_tokenizer(directory, vocab_size=330):
    tokenizer = SentencePieceTokenizer.train(GERMAN, vocab_size)
    assert tokenizer.vocab_size == vocab_size
    tokenizer.save(directory)


def test_load_rejects_swapped_tokenizer_of_same_size(directory):
    write_other_tokenizer(directory)
    with pytest.raises(UserError, match=r"tokenizer\.model is not the file.*Restore the original"):
        SavedModel.load(directory)


def test_load_rejects_format_1_tokenizer_of_other_size(tmp_path):
    directory = shutil.copytree(FIXTURES / "format_1", tmp_path / "model")
    write_other_tokenizer(directory, 320)
    with pytest.raises(UserError, match=r"has 320 pieces.*Restore the original tokenizer"):
        SavedModel.load(directory)


def test_load_compares_format_1_tokenizer_with_copy_in_run(tmp_path):
    directory = shutil.copytree(FIXTURES / "format_1", tmp_path / "model")
    (tmp_path / "run.json").write_text("{}")
    (tmp_path / "tokenizer").mkdir()
    SavedModel.load(directory).tokenizer.save(tmp_path / "tokenizer")
    assert SavedModel.load(directory).tokenizer.vocab_size == 330
    write_other_tokenizer(directory)
    with pytest.raises(UserError, match="Restore the original tokenizer"):
        SavedModel.load(directory)


def test_symlink_loop_is_reported_when_loading_and_saving(tmp_path):
    (loop := tmp_path / "loop").symlink_to(loop)
    for operation in (load_model, make_model_with_tokenizer().save):
        with pytest.raises(UserError, match="loop of symlinks"):
            operation(loop)
