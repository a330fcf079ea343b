"""The engine's response to injected out-of-memory errors."""

import jax
import pytest

from jaxformer.errors import UserError
from tests.inference.fake_executables import CopyingExecutables
from tests.reference.inputs import make_random_sentences

OUT_OF_MEMORY = "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1024 bytes."


@pytest.fixture
def inject_error(monkeypatch):
    """Makes a method fail on the buckets that `should_fail` selects. Returns those buckets."""

    def inject_error(should_fail, method="refill_and_decode", message=OUT_OF_MEMORY):
        original, failed = getattr(CopyingExecutables, method), []

        def call(self, *arguments):
            bucket = arguments[0][0] if method == "refill_and_decode" else arguments[-1]
            if should_fail(bucket):
                failed.append(bucket)
                raise jax.errors.JaxRuntimeError(message)
            return original(self, *arguments)

        monkeypatch.setattr(CopyingExecutables, method, call)
        return failed

    return inject_error


@pytest.mark.parametrize("method", ["refill_and_decode", "init_batch"])
@pytest.mark.parametrize("max_batch_size", [1, 5, 40])
def test_out_of_memory_halves_batch_size_for_later_calls_too(
    copy_sources, inject_error, caplog, method, max_batch_size
):
    failed = inject_error(lambda bucket: bucket.batch_size > max_batch_size, method)
    sources, progress = make_random_sentences([*range(1, 16)] * 10), []
    assert copy_sources(sources, progress.append) == sources
    assert sum(progress) == len(sources)
    expected = {size for size in (64, 32, 16, 8, 4, 2) if size > max_batch_size}
    assert {bucket.batch_size for bucket in failed} == expected
    assert "batch_size=64, beam=1 and source_length=16. Retrying with batch_size=32" in caplog.text
    failed.clear()
    assert copy_sources(sources) == sources
    assert not failed


def test_out_of_memory_retries_only_unfinished_requests(copy_sources, inject_error):
    sources, progress = make_random_sentences([*range(1, 60)] * 8), []
    failed = inject_error(lambda bucket: sum(progress) > 100 and bucket.batch_size > 16)
    assert copy_sources(sources, progress.append, sample=True, n_best=2) == sources
    assert failed and sum(progress) == len(sources)


def test_out_of_memory_with_one_row_raises_user_error(copy_sources, inject_error, compiled):
    inject_error(lambda bucket: bucket.source_length > 16)
    with pytest.raises(UserError, match="batch_size=1, beam=3 and source_length=24"):
        copy_sources(make_random_sentences([20] * 5), beam=3)
    copy_sources(make_random_sentences([5] * 5), beam=3)
    assert ("refill_and_decode", (8, 16, 43)) in compiled  # The failed call lowered no limit.


def test_other_runtime_errors_are_not_retried(copy_sources, inject_error):
    failed = inject_error(lambda _: True, message="INTERNAL: The kernel failed.")
    with pytest.raises(jax.errors.JaxRuntimeError, match="INTERNAL"):
        copy_sources(make_random_sentences([5] * 5))
    assert len(failed) == 1


def test_parameters_that_exceed_memory_raise_user_error(make_engine, monkeypatch):
    def fail_transfer(*_):
        raise ValueError(OUT_OF_MEMORY)

    monkeypatch.setattr(jax, "device_put", fail_transfer)
    with pytest.raises(UserError, match=r"loading [\d,]+ parameters with precision=float32"):
        make_engine()
