"""`jaxformer export`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from jaxformer.cli import options
from jaxformer.runtime import process


def export(
    model: options.Model,
    export_format: Annotated[
        Literal["ctranslate2", "huggingface"], Option("--format", help="The target library.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The directory to create.")],
    int8: Annotated[bool, Option("--int8", help="Quantize the weights (ctranslate2).")] = False,
    source_language: options.From = None,
    target_language: options.To = None,
    source_prefix: options.SourcePrefix = None,
) -> None:
    """Export a model for CTranslate2 or Hugging Face transformers."""
    process.tune_process()
    from jaxformer.export import export as export_model
    from jaxformer.interop import load_model

    loaded = load_model(model, source_language, target_language, source_prefix=source_prefix)
    export_model(loaded, export_format, out, int8=int8)
    print(out)
