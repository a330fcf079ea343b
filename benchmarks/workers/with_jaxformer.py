"""`jaxformer.Translator` with raw output and without sentence splitting, like the peers.

It uses released names only, so that it also runs against a baseline checkout.
"""

import jaxformer
from benchmarks.workers.translate import LoadedTranslator, Output


def load_translator(model: str, precision: str = "auto") -> LoadedTranslator:
    jaxformer.tune_process(keep_programs=True)
    print(f"Translating with {jaxformer.__file__}")
    translator = jaxformer.Translator.load(model, precision=precision, devices=1)
    # A baseline checkout whose output is always raw lacks the option.
    options = {"raw": True} if hasattr(translator, "translate_segments") else {}

    def translate(lines: list[str], beam: int) -> Output:
        return Output(translator.translate(lines, beam=beam, split=False, **options))

    return LoadedTranslator(translate, get_device_memory)


def get_device_memory() -> dict[str, float]:
    import jax

    stats = jax.local_devices()[0].memory_stats() or {}
    keys = {"device_memory_gb": "peak_bytes_in_use", "device_reserved_gb": "peak_pool_bytes"}
    return {name: stats[key] / 1e9 for name, key in keys.items() if stats.get(key)}
