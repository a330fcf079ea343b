import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxformer.inference import weights
from jaxformer.model.embedding import Embedding
from jaxformer.ops.cpu import CpuOps
from jaxformer.saved_model import SavedModel, mapping
from tests.fixtures.models import make_model_with_tokenizer


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_prepare_params_by_blocks_equals_whole_conversion(monkeypatch, precision):
    monkeypatch.setattr(mapping, "BLOCK_ELEMENTS", 100)
    params, ops = make_model_with_tokenizer().params, CpuOps(precision)
    actual = weights.prepare_params(params, ops)["embedding"]
    np.testing.assert_equal(actual["kernel"], ops.prepare_kernel(params["embedding"]["table"].T))
    np.testing.assert_array_equal(actual["table"], params["embedding"]["table"])


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("precision", "error"), [("float32", 0), ("bfloat16", 4e-3), ("int8", 6e-3)]
)
def test_large_table_is_stored_once_for_lookup_and_projection(monkeypatch, precision, error):
    monkeypatch.setattr(weights, "MAX_FLOAT32_TABLE_BYTES", 0)
    model, ops = make_model_with_tokenizer(scale_embeddings=False), CpuOps(precision)
    params = weights.prepare_params(model.params, ops)["embedding"]
    assert list(params) == ["columns"]
    embedding, tokens = Embedding(model.config, ops), np.array([[329, 0, 7]])
    rows = jax.jit(embedding.apply)({"params": params}, tokens)
    np.testing.assert_allclose(rows, model.params["embedding"]["table"][tokens], atol=error, rtol=0)
    projection = embedding.apply({"params": params}, method="get_output_projection")
    np.testing.assert_equal(projection.kernel, params["columns"])


def get_resident_kilobytes(path):
    section = Path("/proc/self/smaps").read_text().partition(str(path))[2]
    return int(section.partition("\nRss:")[2].split()[0])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_mapped_model_leaves_memory_after_preparation(tmp_path):
    make_model_with_tokenizer(n_embd=256, n_layer=1).save(tmp_path)
    model, path = SavedModel.load(tmp_path, mapped=True), tmp_path / "weights.safetensors"
    prepared = weights.prepare_params(model.params, CpuOps("int8"))
    assert get_resident_kilobytes(path) == 0
    assert all(x.flags.writeable and x.ctypes.data % 64 == 0 for x in jax.tree.leaves(prepared))
    assert np.isfinite(model.params["embedding"]["table"]).all()
    assert get_resident_kilobytes(path) >= 330
