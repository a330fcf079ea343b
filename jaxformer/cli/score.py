"""`jaxformer score`"""

import json
import math
from pathlib import Path
from typing import Annotated, Literal

from typer import Context, Option

from jaxformer.cli import options
from jaxformer.cli.console import ProgressMeter
from jaxformer.cli.streams import is_pipe, open_output, read_twice
from jaxformer.data.segments import read_parallel


def score(
    context: Context,
    model: options.Models,
    source: options.Source,
    target: Annotated[Path, Option(metavar="FILE", help="Translations, aligned with --source.")],
    output: options.Output = None,
    encoding: options.Encoding = "utf-8",
    output_format: Annotated[
        Literal["text", "jsonl"], Option("--format", help="text is tab-separated.")
    ] = "text",
    source_language: options.From = None,
    target_language: options.To = None,
    source_prefix: options.SourcePrefix = None,
    precision: options.Precision = "auto",
    implementation: options.Implementation = "auto",
    devices: options.Devices = None,
) -> None:
    """Compute the log-probability of each sentence pair.

    Each line has the log-probability, its mean per token, and the number of target tokens.
    """
    pairs, total = read_parallel(source, target, encoding), None
    if not is_pipe(source) and not is_pipe(target):
        pairs, total = read_twice(
            lambda: read_parallel(source, target, encoding), f"{source} or {target}"
        )
    format_score = _format_json if output_format == "jsonl" else "{:.4f}\t{:.4f}\t{}".format
    with open_output(output, [source, target]) as file:
        scorer = options.load_translator(model, context).scorer
        with ProgressMeter("pairs", total, visible=not file.isatty()) as meter:
            for result in scorer.score_pairs((record[1:] for record in pairs), meter.advance):
                file.write(format_score(result.log_prob, result.per_token, result.tokens) + "\n")


def _format_json(log_prob: float, per_token: float, tokens: int) -> str:
    fields = {"log_prob": log_prob, "per_token": per_token, "tokens": tokens}
    return json.dumps({name: None if math.isnan(x) else x for name, x in fields.items()})
