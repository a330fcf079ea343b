"""Options that several commands share, and the translator that they describe."""

import gc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from jaxformer import config
from jaxformer.errors import UserError
from jaxformer.runtime import process

if TYPE_CHECKING:
    from jaxformer.translation.translator import Translator

_RECIPE_HELP = "demo, multi30k, multi30k-best, base, big, wmt14, finetune, or a YAML file."
_DATA_HELP = (
    "The corpus: a directory with train.SRC and train.TGT, a TSV, CSV, XLSX, JSON, TMX, "
    "XLIFF or PO file, or tfds://NAME."
)
_MODEL_HELP = "A run, checkpoint, model or Hugging Face directory, or hf://OWNER/NAME."
MODELS_HELP = f"{_MODEL_HELP} Repeat it for an ensemble."
_PRECISION_HELP = "The type of matrix products; auto is float32, and fewer bits are faster."
_IMPLEMENTATION_HELP = "The implementation of the ops; auto is the one tuned for this hardware."
_DEVICES_HELP = "Number of devices; all by default. A CPU is split into N virtual devices."
_LANGUAGE_HELP = "The {} language, for a model that has several."

Recipe = Annotated[str | None, Option("--config", metavar="RECIPE", help=_RECIPE_HELP)]
Data = Annotated[str | None, Option(metavar="PATH", help=_DATA_HELP)]
CorpusEncoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="Short for data.encoding=NAME.")
]
Overrides = Annotated[
    list[str] | None, Argument(metavar="KEY=VALUE", help="Settings, such as train.epochs=3.")
]

Model = Annotated[str, Option("--model", "-m", metavar="MODEL", help=_MODEL_HELP)]
Models = Annotated[list[str], Option("--model", "-m", metavar="MODEL", help=MODELS_HELP)]
Precision = Annotated[config.Precision, Option(help=_PRECISION_HELP)]
Implementation = Annotated[config.Implementation, Option(help=_IMPLEMENTATION_HELP)]
Devices = Annotated[int | None, Option(min=1, metavar="N", help=_DEVICES_HELP)]
From = Annotated[str | None, Option("--from", metavar="CODE", help=_LANGUAGE_HELP.format("source"))]
To = Annotated[str | None, Option("--to", metavar="CODE", help=_LANGUAGE_HELP.format("target"))]
SourcePrefix = Annotated[
    str | None, Option(metavar="TEXT", help="A T5's task prefix, instead of its own.")
]

Source = Annotated[Path, Option(metavar="FILE", help="Source text, one sentence per line.")]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Output file; stdout by default.")
]
Encoding = Annotated[str, Option(metavar="NAME", help="The input's encoding. Output is UTF-8.")]
Split = Annotated[bool, Option(help="Translate a line sentence by sentence.")]
Raw = Annotated[
    bool, Option("--raw", help="The model's output as it is: nothing is protected or repaired.")
]
Glossary = Annotated[
    Path | None, Option(metavar="FILE", help="Terms and their translations: CSV, TSV or XLSX.")
]
Memory = Annotated[
    Path | None, Option(metavar="PATH", help="Reuse exact matches from this TMX file or corpus.")
]
Beam = Annotated[
    int | None, Option(metavar="N", help="Beam size; 1 is greedy. By default the model's own.")
]
LengthPenalty = Annotated[
    float | None, Option(metavar="X", help="Rank by log-probability / length^X; 1 by default.")
]
LengthPenaltyOffset = Annotated[
    float | None, Option(metavar="X", help="Penalize (X + length) / (X + 1); the paper has 5.")
]
MinLength = Annotated[int | None, Option(metavar="N", help="Minimum tokens per translation.")]
MaxLength = Annotated[
    int | None, Option(metavar="N", help="Maximum tokens; by default twice the source's plus 10.")
]
NoRepeatNgram = Annotated[int | None, Option(metavar="N", help="Block repeated N-grams of tokens.")]


def get_decode_options(context: Context) -> dict[str, Any]:
    """Returns the command's options that are fields of `DecodeConfig`, if the user set them."""
    values = {name: context.params.get(name) for name in config.DecodeConfig.model_fields}
    return {name: value for name, value in values.items() if value is not None}


def load_translation_options(translator: "Translator", context: Context) -> dict[str, Any]:
    """Returns the keyword arguments of `Translator.stream` that the command's options set."""
    from jaxformer.translation.options import load_glossary, load_memory

    options, decode_options = context.params, get_decode_options(context)
    translator.make_decode_config(**decode_options)  # Rejects invalid values before any input.
    return decode_options | {
        "split": options["split"],
        "raw": options["raw"],
        "glossary": load_glossary(options["glossary"], translator.model),
        "memory": load_memory(options["memory"], translator.model),
    }


def add_encoding_override(overrides: list[str] | None, encoding: str | None) -> list[str]:
    return [*([f"data.encoding={encoding}"] if encoding else []), *(overrides or [])]


def decode_argument(argument: str) -> str:
    """Decodes a command-line argument's bytes as UTF-8, regardless of the locale."""
    try:
        return argument.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise UserError(f"The argument {os.fsencode(argument)!r} is not valid UTF-8.") from None


def load_translator(names: str | Sequence[str], context: Context) -> "Translator":
    """Loads a model or an ensemble, with the command's --from, --to and related options."""
    options = context.params
    gc.disable()  # JAX's modules live until exit, so collecting during their import is wasted time.
    try:
        process.tune_process(options.get("devices"), keep_programs=True)
        from jaxformer.inference.ensemble import combine_models
        from jaxformer.interop import load_model
        from jaxformer.translation.translator import Translator

        models = [
            load_model(
                name,
                options["source_language"],
                options["target_language"],
                source_prefix=options.get("source_prefix"),
                mapped=True,
            )
            for name in ([names] if isinstance(names, str) else names)
        ]
        return Translator(
            combine_models(models),
            options["precision"],
            options.get("devices"),
            single_bucket=True,
            implementation=options["implementation"],
        )
    finally:
        gc.freeze()
        gc.enable()
