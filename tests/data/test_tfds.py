"""Real tensorflow-datasets on datasets built here, with the network blocked."""

import socket
import sys

import pytest

from jaxformer.data.corpus import open_corpora
from jaxformer.errors import UserError


@pytest.fixture
def tfds(tmp_path, monkeypatch):
    attempts = []

    def block_network(*arguments, **_):
        attempts.append(arguments)
        raise OSError("tests have no network")

    monkeypatch.setattr(socket, "getaddrinfo", block_network)
    monkeypatch.setattr(socket.socket, "connect", block_network)
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import constants, visibility

    monkeypatch.setattr(constants, "DATA_DIR", str(tmp_path / "tfds"))
    with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
        yield tfds
    assert not attempts


def test_tfds_reads_custom_dataset(tfds, make_pairs, prepare, read_epoch_pairs, tmp_path):
    pairs = make_pairs(50)
    with tfds.core.registered.skip_registration():

        class OwnPairs(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")
            pkg_dir_path = tmp_path

            def _info(self):
                features = tfds.features.Translation(languages=("de", "en"))
                return tfds.core.DatasetInfo(builder=self, features=features)

            def _split_generators(self, dl_manager):
                return {"train": self._generate_examples()}

            def _generate_examples(self):
                for key, (en, de) in enumerate(pairs):
                    yield key, {"en": f" {en}\n", "de": de}

    offline = tfds.download.DownloadConfig(try_download_gcs=False)
    OwnPairs(file_format="array_record").download_and_prepare(download_config=offline)
    data = prepare("tfds://own_pairs")
    assert len(data.validation) == 5
    assert sorted(read_epoch_pairs(data.loader) + data.validation) == sorted(pairs)


def test_tfds_prepares_wmt14_on_first_use(
    tfds, make_pairs, make_config, prepare, read_epoch_pairs, tmp_path, monkeypatch, capsys
):
    """TFDS's own WMT builder, given small files in place of the unpacked archives."""
    import tree

    stems = [
        "training/europarl-v7.de-en",
        "training/news-commentary-v9.de-en",
        "commoncrawl.de-en",
        "dev/newstest2013",
    ]
    parts = [make_pairs(10, seed) for seed in range(4)]
    unpacked = tmp_path / "unpacked"
    for stem, pairs in zip(stems, parts, strict=True):
        (unpacked / stem).parent.mkdir(parents=True, exist_ok=True)
        for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            (unpacked / f"{stem}.{language}").write_bytes("\n".join(lines).encode())
    for name in ("src.de", "ref.en"):
        (unpacked / f"dev/newstest2014-deen-{name}.sgm").write_text('<seg id="1">a</seg>\n')
    monkeypatch.setattr(
        tfds.download.DownloadManager,
        "download_and_extract",
        lambda self, urls: tree.map_structure(lambda url: unpacked, urls),
    )

    config = make_config("tfds://wmt14_translate/de-en")
    fingerprint = open_corpora(config.data).fingerprint
    data = prepare(config.data.path)
    assert sorted(read_epoch_pairs(data.loader)) == sorted(parts[0] + parts[1] + parts[2])
    assert sorted(data.validation) == sorted(parts[3])
    assert open_corpora(config.data).fingerprint == fingerprint
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "no dataset 'absent'"),
        ("owner:name", "NAME/CONFIG"),
        ("wmt14_translate/xx-en", "de-en"),
        ("wmt14_translate/fr-en", r"Set data\.source"),
    ],
)
def test_tfds_rejects_invalid_name_before_download(tfds, make_config, name, message):
    with pytest.raises(UserError, match=message):
        open_corpora(make_config(f"tfds://{name}").data)


def test_tfds_reports_checksum_mismatch(tfds, make_config, monkeypatch):
    def fail_download(self, urls):
        raise tfds.core.download.download_manager.NonMatchingChecksumError("Wrong checksum:\n...")

    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", fail_download)
    with pytest.raises(UserError, match=r"Cannot download and prepare .*: Wrong checksum"):
        open_corpora(make_config("tfds://wmt14_translate/de-en").data)


def test_tfds_reports_missing_extra(make_config, monkeypatch):
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setitem(sys.modules, "tensorflow_datasets.core", None)
    with pytest.raises(UserError, match=r"jaxformer\[tfds\]"):
        open_corpora(make_config("tfds://absent").data)
