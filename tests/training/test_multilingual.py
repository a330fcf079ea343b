import pickle
import random
import re
from dataclasses import replace
from itertools import starmap
from statistics import fmean
from unittest.mock import patch

import pytest

from jaxformer import Translator
from jaxformer.errors import UserError
from jaxformer.export import export
from jaxformer.inference.engine import Engine
from jaxformer.interop import FAMILIES, load_model
from jaxformer.languages import LanguagePair
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.directions import list_model_directions, match_direction, set_direction
from jaxformer.saved_model.vocabulary import extend_embedding
from jaxformer.server.directions import DirectionIndex
from jaxformer.training.resolve import load_pretrained_model, resolve_run
from tests.fixtures.models import edit_json, write_marian, write_t5
from tests.fixtures.multilingual import write_nllb
from tests.training.support import (
    TinyTraining,
    assert_equal,
    assert_same_run,
    make_signal_callback,
    read_metrics,
)

WORDS = {
    "en": ["Dogs", "Cats", "run", "sleep", "here", "there"],
    "de": ["Hunde", "Katzen", "rennen", "schlafen", "hier", "dort"],
    "fr": ["Chiens", "Chats", "courent", "dorment", "ici", "dehors"],
}
DIRECTIONS = [("en", "de"), ("en", "fr"), ("de", "en"), ("fr", "de")]
PAIRS = "data.pairs=[en-de, en-fr, de-en, fr-de]"
SETTINGS = [PAIRS, "model.dropout=0", "train.max_steps=80", "train.epochs=99", "train.lr=0.02"]
SETTINGS += ["train.checkpoint_every=99", "train.schedule=linear", "decode.max_length=16"]


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    for split, count in (("train", 1000), ("val", 4)):
        for language, words in WORDS.items():
            choose = random.Random(0).choice
            lines = [" ".join(choose(words[i : i + 2]) for i in (0, 2, 4)) for _ in range(count)]
            (directory / f"{split}.{language}").write_text("".join(f"{x}.\n" for x in lines))
    return TinyTraining(directory)


@pytest.fixture(scope="module")
def run(training, tmp_path_factory):
    path = tmp_path_factory.mktemp("multilingual") / "run"
    training.train(path, *SETTINGS)
    return path


@pytest.fixture(scope="module")
def translator(run):
    return Translator.load(run, devices=1)


def test_train_validates_each_direction_and_keeps_the_means(run):
    lines = [line for line in read_metrics(run) if "val_bleu" in line]
    assert lines[-1]["val_loss"] < 1 and lines[-1]["val_bleu"] > 50
    for line in lines:
        for metric in ("val_bleu", "val_loss"):
            assert line[metric] == fmean(line[f"{metric}/{x}-{y}"] for x, y in DIRECTIONS)


def test_train_resumes_exactly_and_decodes_all_directions_in_one_call(training, run, tmp_path):
    training.train(tmp_path, *SETTINGS, progress=make_signal_callback(5))
    with pytest.raises(UserError, match="corpus is not the same"):
        training.train(tmp_path, *SETTINGS, "data.pairs=[en-de, de-en]")
    with patch.object(Engine, "generate", autospec=True, side_effect=Engine.generate) as generate:
        training.train(tmp_path, *SETTINGS)
    assert {len(call.args[1]) for call in generate.call_args_list} == {4 * len(DIRECTIONS)}
    assert_same_run(tmp_path, run)


@pytest.mark.parametrize(("source", "target"), DIRECTIONS)
def test_translate_gives_every_sentence_in_the_requested_language(translator, source, target):
    paragraph = " ".join(" ".join(WORDS[source][i % 2 :: 2]) + "." for i in range(3))
    translation = translator.with_languages(source, target).translate(paragraph)
    assert translation.count(".") == 3
    assert set(re.findall(r"\w+", translation)) <= set(WORDS[target])


def test_with_languages_shares_the_engine_and_caches(translator):
    french = translator.with_languages("eng", "fr")
    assert french.engine is translator.engine and translator.model.target == "de"
    assert french is translator.with_languages("eng", "fr")
    assert french.directions == [DIRECTIONS[1], DIRECTIONS[0], *DIRECTIONS[2:]]
    assert pickle.loads(pickle.dumps(french)).model.tokenizer.prefix == "<2fr>"
    served = DirectionIndex({"model": translator}).get_direction("de", "en").make_translator()
    assert served.model.tokenizer.prefix == "<2en>"
    with pytest.raises(UserError, match="does not translate from de to fr"):
        translator.with_languages("de", "fr")


def test_load_model_selects_a_stored_direction_or_lists_them(run):
    for languages, expected in [((), 0), ((None, "fra"), 1), (("de",), 2), (("fr", "de"), 3)]:
        model = load_model(run, *languages)
        assert (model.source, model.target) == DIRECTIONS[expected]
        assert model.tokenizer.prefix == f"<2{model.target}>"
    with pytest.raises(UserError, match=r"several directions to de.*: en-de, fr-de\.$"):
        load_model(run, target="de")
    with pytest.raises(UserError, match=r"from fr to en.*: en-de, en-fr, de-en, fr-de\.$"):
        load_model(run, "fr", "en")


def test_export_keeps_the_tags(run, tmp_path):
    pytest.importorskip("ctranslate2")
    export(load_model(run, target="fr"), "ctranslate2", tmp_path)
    assert "<2fr>" in (tmp_path / "shared_vocabulary.json").read_text()


@pytest.mark.parametrize(
    ("write_model", "expected"),
    [
        (write_t5, "translate German to English: "),
        (write_marian, ">>en<<"),
        (write_nllb, "deu_Latn"),
        (None, "<2en>"),
    ],
)
def test_resolve_run_names_directions_as_the_family_does(
    training, run, tmp_path, write_model, expected
):
    if write_model:
        write_model(tmp_path / "pretrained")
    extra = f"data.extra=[{{path: {training.corpus}, pairs: [en-fr], tag: bt}}]"
    init_from = f"train.init_from={tmp_path / 'pretrained' if write_model else run}"
    config = training.make_config(init_from, "data.pairs=[de-en, en-de]", extra)
    config, corpora, tokenizer, params, *_ = resolve_run(config)
    assert tokenizer.prefix == expected and "<tag_bt>" in tokenizer.pieces(tokenizer.banned_ids)
    # A secondary host derives the new rows from the final tokenizer alone.
    assert_equal(extend_embedding(load_pretrained_model(config), tokenizer).params, params)
    directions = tuple(corpora.directions)
    SavedModel(config.model, params, tokenizer, "de", "en", directions=directions).save(
        tmp_path / "m"
    )
    tokenizers = [load_model(tmp_path / "m", *pair).tokenizer for pair in directions]
    assert len({(x.prefix, x.forced_ids) for x in tokenizers}) == 3
    with pytest.raises(UserError, match="does not translate from de to fr"):
        load_model(tmp_path / "m", "de", "fr")


def test_t5_export_lists_its_directions_as_tasks(tmp_path):
    write_t5(tmp_path / "t5")
    model = replace(
        load_model(tmp_path / "t5"), directions=tuple(starmap(LanguagePair, DIRECTIONS))
    )
    tasks = FAMILIES["t5"].export_config(model)["task_specific_params"]
    edit_json(tmp_path / "t5" / "config.json", task_specific_params=tasks)
    model = load_model(tmp_path / "t5", target="en")
    assert model.tokenizer.prefix == "translate German to English: "
    assert list_model_directions(model) == [DIRECTIONS[2], *DIRECTIONS[:2], DIRECTIONS[3]]


def test_list_model_directions_covers_pretrained_models(tmp_path):
    write_marian(tmp_path / "marian", languages=(">>deu<<", ">>fra<<"), target_lang="mul")
    assert list_model_directions(load_model(tmp_path / "marian", target="fr")) == DIRECTIONS[1::-1]
    write_nllb(tmp_path / "nllb")
    model = load_model(tmp_path / "nllb", "eng_Latn", "de")
    directions, count = list_model_directions(model), len(model.tokenizer.language_tokens)
    assert len(directions) == count * (count - 1)
    tokenizer = set_direction(model, match_direction(directions, "de", "en", "nllb")).tokenizer
    assert (tokenizer.prefix, *tokenizer.pieces(tokenizer.forced_ids)) == ("deu_Latn", "eng_Latn")
