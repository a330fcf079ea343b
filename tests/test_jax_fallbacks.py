"""The package still runs if a JAX release moves the private modules that runtime/ imports."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import sys
import flax.linen, jax

jax.devices()
moved = "jax.experimental.layout jax.experimental.serialize_executable jax.extend.mlir"
if sys.argv[1] == "moved":
    sys.modules.update(dict.fromkeys([*moved.split(), "jaxlib.xla_client"]))

from jaxformer import Translator
from jaxformer.runtime import devices

devices.has_vnni = lambda: True
model = "tests/fixtures/format_1"
print(Translator.load(model, precision="int8").translate(["A dog.", "Two cats."], max_length=4))
"""


@pytest.mark.cpu_only
def test_translator_gives_same_text_without_private_jax_modules():
    actual, expected = (
        subprocess.check_output([sys.executable, "-c", SCRIPT, mode], cwd=Path(__file__).parents[1])
        for mode in ("moved", "present")
    )
    assert actual == expected and expected.startswith(b"[")
