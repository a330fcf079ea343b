"""Each page's bash and python blocks run in order, from a directory that holds only data/demo."""

import socket
from functools import cache
from pathlib import Path

import pytest

from jaxformer import Translator
from jaxformer.inference import executables
from jaxformer.interop.repository import LocalRepository
from jaxformer.runtime.devices import get_local_devices
from tests.docs.pages import PAGES, find_blocks, split_shell_lines
from tests.docs.shell import run_line
from tests.docs.shortening import ShortTraining, write_corpus
from tests.fixtures.models import write_t5
from tests.reference.compiling import disable_engine_optimization

WITH_EXAMPLES = [page for page in PAGES if find_blocks(page, "bash", "python")]

unoptimized_engines = pytest.fixture(disable_engine_optimization, scope="module")


@pytest.fixture(scope="module")
def mocks(unoptimized_engines, tmp_path_factory):
    tiny_t5 = cache(lambda: LocalRepository(write_t5(tmp_path_factory.mktemp("t5"), num_layers=1)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "jaxformer.training.api.train", ShortTraining(tmp_path_factory.mktemp("runs"))
        )
        patch.setattr("jaxformer.interop.HubRepository", lambda *_: tiny_t5())
        patch.setattr("jaxformer.runtime.process.tune_process", lambda *_, **__: None)
        patch.setattr(
            "jaxformer.training.parallel.get_compiler_options", executables.get_compiler_options
        )
        # A reader's CPU is one device, not the tests' four.
        patch.setattr(
            "jaxformer.inference.engine.get_local_devices", lambda n: get_local_devices(n or 1)
        )
        # An untrained model never ends its output, so each line would take every retry.
        make_config = Translator.make_decode_config
        patch.setattr(
            Translator,
            "make_decode_config",
            lambda self, **options: make_config(self, **{"max_length": 8, **options}),
        )
        patch.setattr("jaxformer.translation.protection.masking.MAX_ATTEMPTS", 1)
        patch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("An example downloads."))
        yield


@pytest.fixture
def working_directory(mocks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_corpus(Path("data/demo"))


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples_run(page, working_directory):
    names = {"__name__": "__main__"}
    for block in find_blocks(page, "bash", "python"):
        if block.language == "python":  # padded, so that a traceback shows the page's own line
            exec(compile("\n" * block.line + block.code, page, "exec"), names)
        else:
            for line in split_shell_lines(block):
                run_line(line)


@pytest.mark.parametrize(
    "line",
    [
        "jaxformer translate --model runs/missing Hello",
        "python train.py train.epoch=3",
        "python3 -m venv .venv && pip install . && jaxformer inspect --data data/demo/missing",
    ],
)
def test_run_line_fails_on_invalid_example(line, working_directory):
    with pytest.raises(AssertionError, match="failed; see its stderr"):
        run_line(line)
