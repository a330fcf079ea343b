import random

import pytest

from jaxformer.config import Config
from jaxformer.data.corpus import open_corpora
from jaxformer.data.prepare import prepare_data
from jaxformer.tokenizer import SentencePieceTokenizer

WORDS = {
    "dog": "Hund",
    "runs": "läuft",
    "big": "groß",
    "street": "Straße",
    "over": "über",
    "the": "die",
    "green": "grün",
    "sleeps": "schläft",
}


@pytest.fixture(scope="session")
def make_pairs():
    """A factory of distinct sentence pairs of varied length."""

    def make(count, seed=0):
        rng = random.Random(seed)
        pairs = []
        for number in range(count):
            words = rng.choices(list(WORDS), k=rng.randint(1, 12))
            tail = f" {seed}/{number}."
            pairs.append((" ".join(words) + tail, " ".join(map(WORDS.get, words)) + tail))
        return pairs

    return make


@pytest.fixture(scope="session")
def tokenizer(make_pairs):
    return SentencePieceTokenizer.train([text for pair in make_pairs(200) for text in pair], 500)


@pytest.fixture
def write_corpus(tmp_path):
    def write(pairs, validation=None, name="corpus"):
        directory = tmp_path / name
        directory.mkdir(exist_ok=True)
        for stem, split in (("train", pairs), ("val", validation)):
            for side, language in enumerate(("en", "de")):
                if split is not None:
                    text = "".join(pair[side] + "\n" for pair in split)
                    (directory / f"{stem}.{language}").write_bytes(text.encode())
        return directory

    return write


@pytest.fixture(scope="session")
def make_config():
    def make(path, block_size=64, seed=0, batch_tokens=256, **data):
        return Config(
            data={"path": path and str(path), **data},
            model={"block_size": block_size},
            train={"seed": seed, "batch_tokens": batch_tokens},
        )

    return make


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def prepare(make_config, tokenizer, cache):
    def prepare(path, tokenizer=tokenizer, row_alignment=8, **settings):
        config = make_config(path, **settings)
        return prepare_data(open_corpora(config.data), config, tokenizer, cache, row_alignment)

    return prepare


@pytest.fixture(scope="session")
def read_epoch_pairs(tokenizer):
    """A function that decodes every pair of one epoch of a loader, in order."""

    def read(loader, epoch=0):
        sources, targets = [], []
        for step in range(epoch * loader.steps_per_epoch, (epoch + 1) * loader.steps_per_epoch):
            batch = loader.get_batch(step)
            for row, segments in enumerate(batch.target.segments):
                for segment in range(1, segments.max() + 1):
                    sources.append(batch.source.tokens[row][batch.source.segments[row] == segment])
                    targets.append(batch.labels[row][segments == segment])
        decoded = (tokenizer.decode([ids.tolist() for ids in side]) for side in (sources, targets))
        return list(zip(*decoded, strict=True))

    return read
