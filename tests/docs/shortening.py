"""Small substitutes for the downloads, long runs and user files of the examples."""

import shutil
from pathlib import Path

from jaxformer import load_config
from jaxformer.data.corpus import open_corpora
from jaxformer.training.api import train
from tests.docs.pages import ROOT

LINES = {"train": 100, "val": 4, "test": 6}
SHORT_RUN = [
    "tokenizer.vocab_size=500",
    "train.batch_tokens=256",
    "train.max_steps=2",
    "train.precision=float32",
    "decode.max_length=8",
]
TINY_MODEL = ["model.n_layer=1", "model.n_embd=16", "model.n_head=2", "model.dropout=0"]
PRESERVED_SETTINGS = {
    "data": ("source", "target", "pairs"),
    "model": ("norm", "positions", "tie_output"),
    "train": ("init_from", "lora_rank", "accumulation", "remat"),
}
"""What a shortened run keeps of an example's settings. The rest are only validated."""


def read_demo_lines(split, language):
    text = (ROOT / "data" / "demo" / f"{split}.{language}").read_text("utf-8")
    return text.splitlines()[: LINES[split]]


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")


def write_corpus(path, source="en", target="de"):
    """The start of the demo corpus under any two language codes, as a directory or a TSV file."""
    if path.suffix == ".tsv":
        pairs = zip(read_demo_lines("train", "en"), read_demo_lines("train", "de"), strict=True)
        write_lines(path, map("\t".join, pairs))
        return
    for split in LINES:
        write_lines(path / f"{split}.{source}", read_demo_lines(split, "en"))
        write_lines(path / f"{split}.{target}", read_demo_lines(split, "de"))


class ShortTraining:
    """A mock of `train`. Examples that shorten to the same run share one, and resume it."""

    def __init__(self, directory):
        self._directory, self._runs = directory, {}

    def __call__(self, config, out, *, devices=None, **options):
        config, devices = _shorten_config(config), devices or 1
        key = open_corpora(config.data).fingerprint, config.model, config.train, devices
        if key in self._runs and not Path(out).exists():
            shutil.copytree(self._runs[key], out)
        outcome = train(config, out, devices=devices, **options)
        if key not in self._runs:
            self._runs[key] = shutil.copytree(out, self._directory / str(len(self._runs)))
        return outcome


def _shorten_config(config):
    kept = [
        f"{section}.{key}={list(value) if isinstance(value, tuple) else value}"
        for section, keys in PRESERVED_SETTINGS.items()
        for key, value in getattr(config, section)
        if key in keys and value is not None
    ]
    corpus = config.data.path or ""
    if not corpus.startswith(str(Path.cwd())):  # the whole demo corpus, a download or TFDS
        corpus = "data/demo"
    return load_config(None, [*SHORT_RUN, *TINY_MODEL, *kept], corpus)
