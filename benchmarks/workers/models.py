"""Writes model directories in the formats that the peers load."""

import json
import zlib
from pathlib import Path

TRANSFORMERS_FILES = (
    *("config.json", "generation_config.json", "model.safetensors"),
    *("spiece.model", "tokenizer.json", "tokenizer_config.json"),
)


def export_to_ctranslate2(name: str, work_directory: str) -> dict[str, str]:
    """Exports once for each set of weights, into a subdirectory for each precision."""
    from jaxformer.export import export
    from jaxformer.interop import load_model

    model = load_model(name)
    checksum = zlib.crc32(model.params["embedding"]["table"].tobytes())
    directory = Path(work_directory, f"ctranslate2-{checksum:08x}")
    directory.mkdir(exist_ok=True)
    for precision in ("float32", "int8"):
        if not (directory / precision).exists():
            export(model, "ctranslate2", directory / precision, int8=precision == "int8")
    (directory / "prefix.json").write_text(json.dumps(model.tokenizer.prefix))
    return {"directory": str(directory)}


def download_for_transformers(name: str) -> dict[str, str]:
    """Returns a local directory, so that transformers spends no time on requests to the hub."""
    from jaxformer.interop.repository import HubRepository

    repository = HubRepository(name.removeprefix("hf://"))
    for file_name in TRANSFORMERS_FILES:
        repository.find_file(file_name)
    return {"directory": str(repository.require_file("model.safetensors").parent)}


def write_tiny_t5(data: str, out: str) -> dict[str, str]:
    """Writes a one-layer T5 with random weights, and a vocabulary of the corpus in `data`."""
    import torch
    from sentencepiece import SentencePieceTrainer
    from transformers import T5Config, T5ForConditionalGeneration

    piece_count, sentinel_count = 100, 100
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_heads": 2, "num_layers": 1}
    config = T5Config(vocab_size=piece_count + sentinel_count, decoder_start_token_id=0, **sizes)
    torch.manual_seed(0)
    T5ForConditionalGeneration(config).save_pretrained(out)
    SentencePieceTrainer.train(
        input=[str(Path(data, f"val.{language}")) for language in ("en", "de")],
        model_prefix=str(Path(out, "spiece")),
        vocab_size=piece_count,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
    )
    Path(out, "tokenizer_config.json").write_text('{"tokenizer_class": "T5Tokenizer"}')
    return {"directory": out}
