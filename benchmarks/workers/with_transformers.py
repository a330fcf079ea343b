"""T5 in transformers, with batches sorted by length. As a script: `DIRECTORY "One sentence."`"""

import sys

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from benchmarks.workers.torch_device import get_device_memory
from benchmarks.workers.translate import LoadedTranslator, Output, get_max_length

PREFIX = "translate English to German: "


def load_translator(
    model: str, precision: str = "float32", device: str = "cpu", max_batch_count: int | None = None
) -> LoadedTranslator:
    """`max_batch_count` limits a pass to that many batches, evenly spaced from short to long."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    network = AutoModelForSeq2SeqLM.from_pretrained(model, dtype=getattr(torch, precision))
    network.to(device)

    @torch.inference_mode()
    def translate(lines: list[str], beam: int, batch_size: int = 1) -> Output:
        sources = tokenizer([PREFIX + line for line in lines])["input_ids"]
        order = sorted(range(len(lines)), key=lambda index: len(sources[index]))
        batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
        if max_batch_count and max_batch_count < len(batches):
            stride = len(batches) / max_batch_count
            batches = [batches[int((index + 0.5) * stride)] for index in range(max_batch_count)]
        texts: dict[int, str] = {}
        for batch in batches:
            inputs = tokenizer.pad({"input_ids": [sources[i] for i in batch]}, return_tensors="pt")
            tokens = network.generate(
                **inputs.to(device),
                num_beams=beam,
                early_stopping=beam > 1,
                max_new_tokens=get_max_length(len(sources[batch[-1]])),
            )
            decoded = tokenizer.batch_decode(tokens.tolist(), skip_special_tokens=True)
            texts.update(zip(batch, decoded, strict=True))
        token_fraction = sum(len(sources[index]) for index in texts) / sum(map(len, sources))
        return Output([texts.get(index) for index in range(len(lines))], token_fraction)

    return LoadedTranslator(translate, get_device_memory)


if __name__ == "__main__":
    print(*load_translator(sys.argv[1]).translate(sys.argv[2:], 1).texts, sep="\n")
