"""`jaxformer translate`"""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Annotated, Literal

from typer import Argument, Context, Option

from jaxformer.cli import options
from jaxformer.cli.console import ProgressMeter
from jaxformer.cli.documents import InputFormat, select_document_format, translate_document_file
from jaxformer.cli.streams import open_input, open_output
from jaxformer.errors import UserError
from jaxformer.translation.batching import make_batches
from jaxformer.translation.results import Translation, log_warnings


def translate(
    context: Context,
    model: options.Models,
    sentences: Annotated[
        list[str] | None, Argument(metavar="TEXT", help="Each gives one line of output.")
    ] = None,
    input_file: Annotated[
        Path | None, Option("--input", "-i", metavar="FILE", help="Input file; stdin by default.")
    ] = None,
    input_format: Annotated[
        InputFormat | None, Option(help="By default that of the file's extension, or else text.")
    ] = None,
    output: options.Output = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The input's; by default as declared, or UTF-8.")
    ] = None,
    output_format: Annotated[
        Literal["text", "jsonl"] | None,
        Option("--format", help="jsonl adds scores and flags, and is the default with --n-best."),
    ] = None,
    split: options.Split = True,
    raw: options.Raw = False,
    glossary: options.Glossary = None,
    memory: options.Memory = None,
    prefix: Annotated[
        str, Option(metavar="TEXT", show_default=False, help="Start each translation with this.")
    ] = "",
    beam: options.Beam = None,
    n_best: Annotated[
        int | None, Option(metavar="N", help="Translations per line, from the beam or sampled.")
    ] = None,
    length_penalty: options.LengthPenalty = None,
    length_penalty_offset: options.LengthPenaltyOffset = None,
    min_length: options.MinLength = None,
    max_length: options.MaxLength = None,
    no_repeat_ngram: options.NoRepeatNgram = None,
    sample: Annotated[bool | None, Option("--sample", help="Sample each token at random.")] = None,
    temperature: Annotated[float | None, Option(metavar="X", help="Sampling temperature.")] = None,
    top_k: Annotated[int | None, Option(metavar="N", help="Sample from the top N tokens.")] = None,
    top_p: Annotated[float | None, Option(metavar="X", help="Nucleus sampling threshold.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Random seed for sampling.")] = None,
    source_language: options.From = None,
    target_language: options.To = None,
    source_prefix: options.SourcePrefix = None,
    precision: options.Precision = "auto",
    implementation: options.Implementation = "auto",
    devices: options.Devices = None,
) -> None:
    """Translate arguments, a text file or stdin line by line, or a document.

    At a terminal with no input, prompts for sentences.
    """
    if sentences and input_file:
        raise UserError(f"Pass either TEXT arguments or --input {input_file}, not both.")
    if output_format == "text" and (n_best or 1) > 1:
        raise UserError(f"--n-best {n_best} needs --format jsonl: text has one translation a line.")
    if document_format := select_document_format(input_file, input_format):
        if sentences or prefix or output_format == "jsonl" or (n_best or 1) > 1:
            raise UserError(
                f"A document in {document_format} takes no TEXT, --prefix, --n-best or --format "
                "jsonl. To translate its lines as they are, pass --input-format text."
            )
        translate_document_file(context, input_file, document_format, encoding, output)
        return
    encoding = encoding or "utf-8"
    jsonl = output_format == "jsonl" or (n_best or 1) > 1
    interactive = not sentences and not input_file and sys.stdin.isatty()
    batches: Iterable[list[str]]
    total: int | None
    if sentences:
        batches, total = make_batches(map(options.decode_argument, sentences)), len(sentences)
    else:
        batches, total = (_read_prompt(), None) if interactive else open_input(input_file, encoding)

    with open_output(output, [input_file, glossary, memory]) as file:
        translator = options.load_translator(model, context)
        kwargs = options.load_translation_options(translator, context)
        kwargs.update(prefix=options.decode_argument(prefix), scores=jsonl)
        with ProgressMeter("lines", total, visible=not interactive and not file.isatty()) as meter:
            stream = partial(translator.stream, warn=False, progress=meter.advance, **kwargs)
            for result in log_warnings(_translate_batches(stream, batches, file)):
                file.write(f"{_format_json(result) if jsonl else result.text}\n")


def _translate_batches(
    stream: Callable[..., Iterator[Translation]], batches: Iterable[list[str]], file: IO[str]
) -> Iterator[Translation]:
    line_number = 1
    for batch in batches:
        yield from stream(batch, first_line=line_number)
        file.flush()  # The producer may wait for these lines before it sends more.
        line_number += len(batch)


def _read_prompt() -> Iterator[list[str]]:
    with suppress(ImportError):
        import readline  # noqa: F401  (gives `input` line editing and a history)

    print("Type a sentence and press Enter. Ctrl-D exits.", file=sys.stderr)
    while True:
        try:
            if not sys.stdout.isatty():  # `input` would write its prompt among the results.
                print("> ", end="", file=sys.stderr, flush=True)
            line = input("> " if sys.stdout.isatty() else "")
        except (EOFError, KeyboardInterrupt):
            print(file=sys.stderr)
            return
        yield [options.decode_argument(line)]


def _format_json(result: Translation) -> str:
    record = {"line": result.line, "source": result.source, **result.candidates[0]._asdict()}
    for name in ("split", "too_long", "capped", "suspect", "protected", "repairs"):
        record[name] = getattr(result, name)
    if len(result.candidates) > 1:
        record["n_best"] = [candidate._asdict() for candidate in result.candidates]
    return json.dumps(record, ensure_ascii=False)
