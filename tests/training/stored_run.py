"""`python -m tests.training.stored_run` stores a stopped run of the current format.

Run it for a new format, and keep the earlier archives: every later version must resume them.
"""

import shutil
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from jaxformer.saved_model.checkpoint import RUN_FORMAT_VERSION
from tests.training.support import NO_DROPOUT, TinyTraining, make_signal_callback, write_corpus

ARCHIVE = Path(__file__).with_name("run_format_1.tar.xz")


def strip_owner(file):
    return file.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(directory):
    tiny, run = TinyTraining(write_corpus(directory / "corpus")), directory / "run"
    tiny.train(directory / "expected", *NO_DROPOUT)
    tiny.train(run, *NO_DROPOUT, progress=make_signal_callback(9))
    settings = run / "config.yaml"
    settings.write_text(settings.read_text().replace(str(directory), ".."))
    shutil.rmtree(run / "tensorboard")  # its file is named after the machine
    with tarfile.open(
        ARCHIVE.with_name(f"run_format_{RUN_FORMAT_VERSION}.tar.xz"), "w:xz"
    ) as archive:
        for name in ("corpus", "run", "expected/metrics.jsonl"):
            archive.add(directory / name, name, filter=strip_owner)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        write_archive(Path(scratch))
