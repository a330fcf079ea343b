import shutil

import pytest

from tests.fixtures.models import write_marian, write_t5


@pytest.fixture(scope="session")
def checkpoint_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("originals")
    write_t5(directory / "t5")
    write_marian(directory / "marian")
    return directory


@pytest.fixture
def t5(checkpoint_directory, tmp_path):
    return shutil.copytree(checkpoint_directory / "t5", tmp_path / "t5")


@pytest.fixture
def marian(checkpoint_directory, tmp_path):
    return shutil.copytree(checkpoint_directory / "marian", tmp_path / "marian")
