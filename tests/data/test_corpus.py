import gzip
import hashlib
import http.server
import threading

import pytest

from jaxformer.config import DataConfig
from jaxformer.data.corpus import get_languages, inherit_languages, open_corpora
from jaxformer.errors import UserError
from jaxformer.languages import LanguagePair


def open_corpus(path=None, **settings):
    return open_corpora(DataConfig(path=path and str(path), **settings)).main


@pytest.mark.parametrize("stem", ["val", "valid", "dev"])
def test_open_corpora_accepts_any_case_and_compression(tmp_path, stem):
    directory = tmp_path / "мой корпус [1]"
    directory.mkdir()
    (directory / "Train.FR").write_text("un\n")
    (directory / "train.pt-BR.GZ").write_bytes(gzip.compress(b"um\n"))
    (directory / f"{stem}.tsv").write_text("pt-BR\tfr\ndois\tdeux\n")
    corpus = open_corpus(directory, source="fr", target="pt-BR")
    assert list(corpus.train.read()) == [(1, "un", "um")]
    assert list(corpus.validation.read()) == [(2, "deux", "dois")]


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ([], "absent", "does not exist"),
        (["a.txt"], ".", r"no train\.en and train\.de; it contains a\.txt"),
        (["train.en"], ".", r"has train\.en but no train\.de"),
        (["train.en", "train.de", "val.de"], ".", r"has val\.de but no val\.en"),
        (["train.en", "train.en.gz", "train.de"], ".", "Keep one"),
        (["train.en"], "train.en", "or the directory that contains"),
    ],
)
def test_open_corpora_rejects_invalid_layout(tmp_path, files, path, message):
    for name in files:
        (tmp_path / name).touch()
    with pytest.raises(UserError, match=message):
        open_corpus(tmp_path / path)


@pytest.mark.parametrize(
    ("source", "target", "others"),
    [
        ("Europarl.de-en.en", "Europarl.de-en.de", ["Europarl.de-en.xml", "README", "LICENSE"]),
        ("train.eng_Latn", "train.deu_Latn", ["test.eng_Latn", "test.deu_Latn", "train.fra_Latn"]),
        ("train.en.txt", "train.de.txt", ["._train.en.txt", "._train.de.txt"]),
        ("train.src", "train.tgt", []),
        ("train.en", "train.de", ["other.en", "other.de", "train.xlsx"]),
    ],
)
def test_open_corpora_accepts_published_file_names(tmp_path, source, target, others):
    for name, text in {source: "Yes.", target: "Ja.", **dict.fromkeys(others, "other")}.items():
        (tmp_path / name).write_text(text)
    for path in (tmp_path, tmp_path / target):
        assert list(open_corpus(path).train.read()) == [(1, "Yes.", "Ja.")]


def test_open_corpora_reads_iwslt_directory_without_metadata(tmp_path):
    (tmp_path / "train.en").write_text("Monolingual text.\n")
    for code, text in (("en", "Yes &amp; no."), ("de", "Ja &amp; nein.")):
        (tmp_path / f"train.tags.de-en.{code}").write_text(
            f"<url>http://a.example</url>\n<talkid>1</talkid>\n<title>T</title>\n<b>{code}</b>\n"
            + '<translator href="">A</translator>\n' * (code == "de")
        )
        for name in ("TED.dev2010", "TEDX.dev2012", "TED.tst2010"):
            (tmp_path / f"IWSLT14.{name}.de-en.{code}.xml").write_text(
                '<?xml version="1.0"?>\n<mteval>\n<srcset>\n<doc docid="1">\n<title>T</title>\n'
                f'<seg id="1"> {text} </seg>\n</doc>\n</srcset>\n</mteval>\n'
            )
    corpus = open_corpus(tmp_path)
    assert list(corpus.train.read()) == [(4, "<b>en</b>", "<b>de</b>")]
    assert list(corpus.validation.read()) == [(1, "Yes & no.", "Ja & nein.")] * 2


def test_open_corpora_refuses_to_choose_between_corpora(tmp_path):
    for name in ("a.en", "a.de", "b.en", "b.de"):
        (tmp_path / name).touch()
    with pytest.raises(UserError, match=r"several corpora: a\.en, b\.en"):
        open_corpus(tmp_path)


def test_directory_listing_escapes_control_characters(tmp_path):
    (tmp_path / "\x1b[2J.tsv").touch()
    with pytest.raises(UserError, match=r"contains '\\x1b\[2J"):
        open_corpus(tmp_path)


@pytest.mark.parametrize("name", ["loop", "a.tsv", "train.xlsx", "train.tmx", "train.json"])
def test_symlink_loop_is_reported(tmp_path, name):
    (tmp_path / name).symlink_to(name)
    with pytest.raises(UserError, match="symbolic links"):
        list(open_corpus(tmp_path if name.startswith("train") else tmp_path / name).train.read())


def test_column_names_do_not_become_languages(tmp_path):
    (tmp_path / "a.csv").write_text("output,input\nOui.,Yes.\n")
    data = DataConfig(path=str(tmp_path / "a.csv"), source="input", target="output")
    assert get_languages(data) == ("und", "und")
    resolved = inherit_languages(data, LanguagePair("en", "fr"))
    assert get_languages(resolved) == ("en", "fr")
    assert list(open_corpora(resolved).main.train.read()) == [(2, "Yes.", "Oui.")]
    # A stored run has the column names as its languages, and resumes with them.
    assert inherit_languages(data, LanguagePair("input", "output")) == data
    assert open_corpora(resolved).fingerprint == open_corpora(data).fingerprint


def test_open_corpora_rejects_invalid_settings(tmp_path):
    with pytest.raises(UserError, match="--data"):
        open_corpus()
    with pytest.raises(UserError, match="both 'de'"):
        open_corpus(tmp_path, source="de")


def test_fingerprint_depends_on_content_not_path(write_corpus, make_pairs):
    def get_fingerprint(path, **settings):
        return open_corpora(DataConfig(path=str(path), **settings)).fingerprint

    pairs, validation = make_pairs(5), [("A cat.", "Eine Katze.")]
    directory = write_corpus(pairs, validation)
    assert get_fingerprint(directory) == get_fingerprint(write_corpus(pairs, validation, "moved"))
    fingerprints = [
        get_fingerprint(directory),
        get_fingerprint(write_corpus(pairs[::-1], validation, "reordered")),
        get_fingerprint(write_corpus(pairs, pairs, "revalidated")),
        get_fingerprint(directory, source="de", target="en"),
        get_fingerprint(directory, encoding="cp1252"),
        get_fingerprint(directory, extra=[{"path": str(directory)}]),
        get_fingerprint(directory, extra=[{"path": str(directory), "weight": 2}]),
    ]
    assert len(set(fingerprints)) == len(fingerprints)


def test_fingerprint_is_computed_once(write_corpus):
    directory = write_corpus([("a", "b")])
    corpora = open_corpora(DataConfig(path=str(directory)))
    expected = corpora.fingerprint
    (directory / "train.en").unlink()
    assert corpora.fingerprint == expected


FILES = {"train.en": b"A dog.\n", "train.de": b"Ein Hund.\n"}
CHECKSUMS = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            content = FILES.get(self.path[1:])
            self.send_response(200 if content else 404)
            self.end_headers()
            self.wfile.write(content or b"")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_download_is_cached(server):
    for _ in range(2):
        corpus = open_corpus(download={"url": server.url, "sha256": CHECKSUMS})
        assert list(corpus.train.read()) == [(1, "A dog.", "Ein Hund.")]
    assert sorted(server.requests) == ["/train.de", "/train.en"]


def test_data_path_overrides_download(server, write_corpus):
    directory = write_corpus([("a", "b")])
    corpus = open_corpus(directory, download={"url": server.url, "sha256": CHECKSUMS})
    assert (corpus.name, server.requests) == (str(directory), [])


@pytest.mark.parametrize(
    ("name", "message"),
    [("train.en", "checksum"), ("absent", "answered 404"), ("../train.en", "plain file names")],
)
def test_failed_download_leaves_no_file(server, tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        open_corpus(download={"url": server.url, "sha256": {name: "0" * 64}})
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_download_error_suggests_data_option(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(UserError, match=r"refused.*--data"):
        open_corpus(download={"url": server.url, "sha256": CHECKSUMS})
