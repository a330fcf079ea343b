"""`jaxformer attention`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from jaxformer.cli import options
from jaxformer.errors import UserError
from jaxformer.files import report_write_errors


def attention(
    context: Context,
    model: options.Model,
    sentence: Annotated[str, Argument(metavar="SENTENCE", help="The source sentence.")],
    target: Annotated[
        str | None, Option(metavar="TEXT", help="Its translation; by default the model's own.")
    ] = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="The directory for encoder.png, causal.png and cross.png.")
    ] = Path("attention"),
    kind: Annotated[
        Literal["encoder", "causal", "cross"] | None, Option(help="Draw this kind only.")
    ] = None,
    layer: Annotated[int | None, Option(metavar="N", help="Draw this layer only, from 1.")] = None,
    head: Annotated[int | None, Option(metavar="N", help="Draw this head only, from 1.")] = None,
    source_language: options.From = None,
    target_language: options.To = None,
    source_prefix: options.SourcePrefix = None,
    precision: options.Precision = "float32",
    implementation: options.Implementation = "auto",
) -> None:
    """Draw heat maps of a sentence's attention, by layer and head."""
    if not sentence.strip():
        raise UserError("SENTENCE is empty. Pass a sentence to translate.")
    if out.suffix.lower() == ".png":
        raise UserError(f"--out {out} must be a directory: each kind of attention gets an image.")
    translator = options.load_translator(model, context)
    from jaxformer.translation.heat_maps import TITLES, draw_heat_maps

    target = None if target is None else options.decode_argument(target)
    maps = translator.attention(options.decode_argument(sentence), target)
    kinds = [kind] if kind else list(TITLES)
    figures = {out / f"{name}.png": draw_heat_maps(maps, name, layer, head) for name in kinds}
    with report_write_errors(out):
        out.mkdir(parents=True, exist_ok=True)
        for path, figure in figures.items():
            figure.savefig(path)
    print(maps.translation, *figures, sep="\n")
