"""`jaxformer inspect`"""

from jaxformer.cli import options


def inspect(
    overrides: options.Overrides = None,
    recipe: options.Recipe = None,
    data: options.Data = None,
    encoding: options.CorpusEncoding = None,
) -> None:
    """Report a corpus's statistics, and the pairs that training would drop.

    Takes the same settings as train, and writes no run directory.
    """
    from jaxformer.config_loader import load_config
    from jaxformer.data.coverage import count_unknown_pieces, format_coverage
    from jaxformer.data.inspection import inspect_corpora
    from jaxformer.training.resolve import resolve_run

    overrides = options.add_encoding_override(overrides, encoding)
    config, corpora, tokenizer, _, added_pieces, _ = resolve_run(
        load_config(recipe, overrides, data)
    )
    print(inspect_corpora(corpora, tokenizer, config.model.block_size))
    if added_pieces is not None:
        print(f"\n{format_coverage(added_pieces, is_extended=True)}")
    elif config.tokenizer.path:
        print(f"\n{format_coverage(count_unknown_pieces(corpora, tokenizer), is_extended=False)}")
