"""`jaxformer evaluate`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Option

from jaxformer.cli import options
from jaxformer.cli.console import ProgressMeter
from jaxformer.cli.streams import open_output
from jaxformer.data.segments import read_test_set
from jaxformer.errors import UserError
from jaxformer.languages import UNDETERMINED_LANGUAGE

if TYPE_CHECKING:
    from jaxformer.translation.evaluation import Score, Scores

_METRIC_NAMES = {"bleu": "BLEU", "chrf": "chrF"}
_HYPOTHESIS_PARAMETERS = {"hypothesis", "reference", "baseline", "lowercase", "as_json", "encoding"}
_HYPOTHESIS_PARAMETERS |= {"source_language", "target_language"}
_REFERENCE_HELP = "References: lines, or a WMT or IWSLT test set. Repeat it to use several."
_BASELINE_HELP = "A model to compare with, by paired bootstrap; with --hypothesis, a file."


def evaluate(
    context: Context,
    reference: Annotated[list[Path], Option(metavar="FILE", help=_REFERENCE_HELP)],
    model: Annotated[
        list[str] | None, Option("--model", "-m", metavar="MODEL", help=options.MODELS_HELP)
    ] = None,
    source: Annotated[
        Path | None, Option(metavar="FILE", help="The text that --model translates.")
    ] = None,
    hypothesis: Annotated[
        Path | None, Option(metavar="FILE", help="Existing translations to score, with no model.")
    ] = None,
    baseline: Annotated[str | None, Option(metavar="MODEL", help=_BASELINE_HELP)] = None,
    lowercase: Annotated[bool, Option("--lowercase", help="Ignore case.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Save the translations.")
    ] = None,
    encoding: options.Encoding = "utf-8",
    split: options.Split = True,
    raw: options.Raw = False,
    glossary: options.Glossary = None,
    memory: options.Memory = None,
    beam: options.Beam = None,
    length_penalty: options.LengthPenalty = None,
    length_penalty_offset: options.LengthPenaltyOffset = None,
    min_length: options.MinLength = None,
    max_length: options.MaxLength = None,
    no_repeat_ngram: options.NoRepeatNgram = None,
    source_language: options.From = None,
    target_language: options.To = None,
    source_prefix: options.SourcePrefix = None,
    precision: options.Precision = "auto",
    implementation: options.Implementation = "auto",
    devices: options.Devices = None,
) -> None:
    """Report the BLEU and chrF of a model on a test set, or of existing translations."""
    from jaxformer.translation import evaluation

    if hypothesis:
        _refuse_model_options(context)
        paths = [hypothesis, Path(baseline)] if baseline else [hypothesis]
        outputs, references = read_test_set(paths, "hyp", reference, encoding)
        language = target_language or UNDETERMINED_LANGUAGE
    elif model and source:
        (sources,), references = read_test_set([source], "src", reference, encoding)
        if baseline:
            evaluation.check_comparable(len(sources))
        with open_output(output, [source, *reference, glossary, memory]) as file:
            names = [model, [baseline]] if baseline else [model]
            translators = [options.load_translator(name, context) for name in names]
            with ProgressMeter("lines", len(sources) * len(translators)) as meter:
                outputs = [
                    translator.translate(
                        sources,
                        progress=meter.advance,
                        **options.load_translation_options(translator, context),
                    )
                    for translator in translators
                ]
            if output:
                file.writelines(f"{line}\n" for line in outputs[0])
        language = translators[0].model.target
    else:
        raise UserError("Give --model and --source to translate, or --hypothesis to score a file.")

    kwargs: dict[str, Any] = {"language": language, "lowercase": lowercase}
    if baseline:
        scores, baseline_scores = evaluation.compare(outputs[0], outputs[1], references, **kwargs)
    else:
        scores, baseline_scores = evaluation.evaluate(outputs[0], references, **kwargs), {}
    if as_json:
        models = model[0] if model and len(model) == 1 else model
        kind, name = ("hypothesis", str(hypothesis)) if hypothesis else ("model", models)
        record = {kind: name, "lines": len(outputs[0]), **_flatten_scores(scores)}
        if baseline:
            record["baseline"] = {kind: baseline, **_flatten_scores(baseline_scores)}
        print(json.dumps(record, ensure_ascii=False, indent=2))
    else:
        _print_scores(scores, baseline_scores)


def _refuse_model_options(context: Context) -> None:
    for parameter in context.command.params:
        is_set = context.params.get(parameter.name or "") not in (None, (), parameter.default)
        if is_set and parameter.name not in _HYPOTHESIS_PARAMETERS:
            raise UserError(f"--hypothesis translates nothing: leave out {parameter.opts[0]}.")


def _flatten_scores(scores: "Scores") -> dict[str, Any]:
    """Returns the JSON fields: `bleu`, `bleu_margin`, `bleu_signature` and so on."""
    return {
        metric if field == "score" else f"{metric}_{field}": value
        for metric, score in scores.items()
        for field, value in asdict(score).items()
        if value is not None
    }


def _print_scores(scores: "Scores", baseline: "Scores") -> None:
    def format_score(score: "Score") -> str:
        return f"{score.score:6.2f}" + ("" if score.margin is None else f" ± {score.margin:.2f}")

    for metric, score in scores.items():
        line = f"{_METRIC_NAMES[metric]} {format_score(score)}"
        if baseline:
            line += f"   baseline {format_score(baseline[metric])}   p = {score.p_value:.3f}"
        print(f"{line}\n     {score.signature}")
