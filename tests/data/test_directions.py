from collections import Counter

import pytest

from jaxformer.config_loader import load_config
from jaxformer.data.corpus import open_corpora
from jaxformer.data.directions import compute_sampling_weights, list_directions
from jaxformer.data.inspection import inspect_corpora
from jaxformer.data.prepare import prepare_data, train_tokenizer
from jaxformer.errors import UserError
from jaxformer.tokenizer.tagged import TaggedTokenizer

WORDS = {"en": "dog", "de": "Hund", "fr": "chien"}


def make_lines(language, count=100, start=0):
    return [f"{WORDS[language]} {index}" for index in range(start, start + count)]


def write_table(path, languages, count=100, start=0):
    rows = zip(*(make_lines(language, count, start) for language in languages), strict=True)
    path.write_text("".join("\t".join(row) + "\n" for row in [languages, *rows]))
    return path


def make_config(path, *overrides):
    return load_config(None, ["train.batch_tokens=256", *overrides], str(path))


def prepare(path, *overrides):
    config = make_config(path, *overrides)
    corpora = open_corpora(config.data)
    tokenizer = train_tokenizer(corpora, 320)
    return tokenizer, prepare_data(corpora, config, tokenizer, path.parent / "cache")


def read_epoch(tokenizer, loader):
    """Returns the source's control tokens, the source text and the target text of each pair."""
    examples = []
    for source, target, labels in map(loader.get_batch, range(loader.steps_per_epoch)):
        for row, segments in enumerate(source.segments):
            for segment in range(1, segments.max() + 1):
                ids = (
                    source.tokens[row][segments == segment],
                    labels[row][target.segments[row] == segment],
                )
                tags = tokenizer.pieces([id_ for id_ in ids[0] if id_ in tokenizer.banned_ids])
                examples.append(("".join(tags), *tokenizer.decode(ids)))
    return examples


def test_list_directions_parses_variants_and_unifies_spellings():
    extra = "data.extra=[{path: x, pairs: [eng-deu, no-en]}]"
    config = make_config("x", "data.pairs=[en-de, pt-BR-en, en-zh-Hant, en-pt_PT]", extra)
    expected = [("en", "de"), ("pt-BR", "en"), ("en", "zh-Hant"), ("en", "pt_PT"), ("no", "en")]
    assert list_directions(config.data) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.pairs=[en, de]", r"data.pairs should list directions such as \[en-de"),
        ("data.pairs=en-de,de-en", "square brackets"),
        ("data.pairs=[en-de, eng-de]", "list en-de twice"),
        ("data.pairs=[en-de, en-en]", "both 'en'"),
        ("data.pairs=[src-tgt, tgt-src]", "need language codes"),
        ("data.pairs=[en-de, en-fr]", "Direction en-fr: .*columns are en and fr"),
        ("data.extra=[{path: x, tag: <b>}]", "data.extra.tag should have only"),
    ],
)
def test_open_corpora_refuses_invalid_pairs(tmp_path, override, message):
    with pytest.raises(UserError, match=message):
        open_corpora(make_config(write_table(tmp_path / "a.tsv", ["en", "de"]), override).data)


def test_open_corpora_reverses_unnamed_columns_only_if_they_are_numbered(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text("A dog runs.\tEin Hund rennt.\nA cat sleeps.\tEine Katze ruht.\n")
    pairs = "data.pairs=[en-de, de-en]"
    with pytest.raises(UserError, match="same sentences for en-de and de-en"):
        open_corpora(make_config(path, pairs).data)
    config = make_config(path, pairs, "data.source_column=1", "data.target_column=2")
    first_pairs = [next(corpus.train.read())[1:] for corpus in open_corpora(config.data).all]
    assert first_pairs == [("A dog runs.", "Ein Hund rennt."), ("Ein Hund rennt.", "A dog runs.")]


def test_open_corpora_selects_each_directions_tables_by_name(tmp_path):
    for split in ("train", "dev"):
        for language in ("de", "fr"):
            write_table(tmp_path / f"{split}.en-{language}.tsv", ["en", language])
    corpora = open_corpora(make_config(tmp_path, "data.pairs=[de-en, en-fr]").data)
    names = [[path.name for path in [*x.train.files, *x.validation.files]] for x in corpora.all]
    assert names == [["train.en-de.tsv", "dev.en-de.tsv"], ["train.en-fr.tsv", "dev.en-fr.tsv"]]


def test_prepare_data_tags_every_pair_and_holds_out_the_same_lines(tmp_path):
    path = write_table(tmp_path / "a.tsv", ["en", "de", "fr"])
    tokenizer, data = prepare(path, "data.pairs=[en-de, de-en, fr-de]", "data.temperature=1")
    assert data.validation_sizes == [10, 10, 10] and tokenizer.vocab_size <= 320
    held_out = {int(source.split()[1]) for source, _ in data.validation}
    assert len(held_out) == 10
    assert sorted(read_epoch(tokenizer, data.loader)) == sorted(
        (f"<2{target}>", f"{WORDS[source]} {index}", f"{WORDS[target]} {index}")
        for source, target in [("en", "de"), ("de", "en"), ("fr", "de")]
        for index in set(range(100)) - held_out
    )


def test_prepare_data_holds_out_reversed_pairs_of_other_corpora(tmp_path):
    path = write_table(tmp_path / "a.tsv", ["en", "de"])
    other = write_table(tmp_path / "b.tsv", ["de", "en"], start=3)
    tokenizer, data = prepare(path, f"data.extra=[{{path: {other}, pairs: [de-en]}}]")
    trained = {frozenset(texts) for _, *texts in read_epoch(tokenizer, data.loader)}
    assert trained and trained.isdisjoint(map(frozenset, data.validation))


@pytest.mark.parametrize(("pairs", "language_tag"), [("[]", ""), ("[en-de, de-en]", "<2de>")])
def test_prepare_data_marks_only_the_tagged_corpus(tmp_path, pairs, language_tag):
    path = write_table(tmp_path / "a.tsv", ["en", "de"])
    other = write_table(tmp_path / "b.tsv", ["en", "de"], start=100)
    extra = f"data.extra=[{{path: {other}, pairs: [en-de], tag: bt}}]"
    tokenizer, data = prepare(path, f"data.pairs={pairs}", extra)
    examples = [x for x in read_epoch(tokenizer, data.loader) if x[1].startswith("dog")]
    tags = {(int(source.split()[1]) >= 100, tag) for tag, source, _ in examples}
    assert tags == {(False, language_tag), (True, f"{language_tag}<tag_bt>")}


def test_prepare_data_samples_a_small_direction_more_at_a_higher_temperature(tmp_path):
    path = write_table(tmp_path / "a.tsv", ["en", "de"], count=900)
    other = write_table(tmp_path / "b.tsv", ["en", "fr"])
    extra = f"data.extra=[{{path: {other}, pairs: [en-fr]}}]"
    for temperature, expected in [(1, 0.1), (2, 0.25), (1000, 0.5)]:
        tokenizer, data = prepare(path, extra, f"data.temperature={temperature}")
        counts = Counter(tag for tag, *_ in read_epoch(tokenizer, data.loader))
        assert counts["<2fr>"] / counts.total() == pytest.approx(expected, abs=0.07)  # Of rows.


def test_compute_sampling_weights_divides_a_direction_by_corpus_weight():
    weights = compute_sampling_weights(["a", "a", "b"], [2, 1, 7], [100, 800, 100], 2)
    assert weights == pytest.approx([0.5, 0.25, 0.25])


def test_fingerprint_covers_directions_temperature_and_tags(tmp_path):
    path, both = write_table(tmp_path / "a.tsv", ["en", "de", "fr"]), "data.pairs=[en-de, de-en]"

    def get_fingerprint(*overrides):
        return open_corpora(make_config(path, *overrides).data).fingerprint

    assert get_fingerprint() == get_fingerprint("data.pairs=[en-de]", "data.temperature=3")
    variants = [[], [both], ["data.pairs=[en-de, en-fr]"], [both, "data.temperature=3"]]
    variants += [[f"data.extra=[{{path: {path}, tag: {tag}}}]"] for tag in ("null", "bt")]
    assert len({get_fingerprint(*overrides) for overrides in variants}) == len(variants)


def test_tagged_tokenizer_never_encodes_text_as_a_tag(tmp_path):
    path = tmp_path / "a.tsv"
    path.write_text("en\tde\n" + "<2de> <2en>\t<tag_bt> <2en><2de>\n" * 50)
    extra = f"data.extra=[{{path: {path}, tag: bt}}]"
    corpora = open_corpora(make_config(path, "data.pairs=[de-en, en-de]", extra).data)
    train_tokenizer(corpora, 320).save(tmp_path)
    tokenizer, text = TaggedTokenizer.load(tmp_path), "<2de> <2en><tag_bt>"
    [[tag_id, *ids]] = tokenizer.encode_source([text])
    assert tokenizer.pieces([tag_id]) == ["<2en>"] and tag_id in tokenizer.banned_ids
    assert set(ids).isdisjoint(tokenizer.banned_ids) and tokenizer.decode([ids]) == [text]


def test_inspect_corpora_reports_each_direction(tmp_path):
    path = write_table(tmp_path / "a.tsv", ["en", "de"])
    corpora = open_corpora(make_config(path, "data.pairs=[en-de, de-en]").data)
    report = " ".join(inspect_corpora(corpora, train_tokenizer(corpora, 320), 64).split())
    assert "a.tsv (de-en) pairs read 100" in report
    assert "Validation pairs 20 en-de 10 de-en 10 also in the training set 0" in report
