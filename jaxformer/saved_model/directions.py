"""Lists the directions that a model translates, and selects one of them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from jaxformer.errors import UserError
from jaxformer.languages import UNDETERMINED_LANGUAGE, LanguagePair, normalize_language
from jaxformer.saved_model import SavedModel
from jaxformer.tokenizer.language_tokens import match_language
from jaxformer.tokenizer.marian import MarianTokenizer

_MAX_DIRECTIONS_SHOWN = 30


def list_model_directions(model: SavedModel) -> list[LanguagePair]:
    """Returns the current direction, then the stored ones or else those of the language tokens."""
    current, tokenizer = model.languages, model.tokenizer
    directions: Sequence[LanguagePair] = model.directions
    if not directions and len(tokenizer.language_tokens) > 1:
        targets = _shorten_codes(tokenizer.language_tokens, current)
        sources = [model.source] if isinstance(tokenizer, MarianTokenizer) else targets
        directions = [LanguagePair(x, y) for x in sources for y in targets if x != y]
    return list(dict.fromkeys([current, *directions]))


def match_direction(
    directions: Sequence[LanguagePair], source: str | None, target: str | None, name: str
) -> LanguagePair:
    """Returns the one of `directions` with these languages, in any spelling. None matches all.

    Raises:
        UserError: If there is no match or several. It lists the choices of the model `name`.
    """
    matches = directions
    for side, requested in ((1, target), (0, source)):
        if requested:
            codes = {pair[side] for pair in matches}
            # A model with an undetermined source, such as Marian's ROMANCE-en, accepts any.
            fallback = [UNDETERMINED_LANGUAGE] if side == 0 else []
            selected = match_language(requested, codes) or fallback
            matches = [pair for pair in matches if pair[side] in selected]
    if len(matches) == 1:
        return matches[0]
    request = " ".join(
        f"{word} {code}" for word, code in (("from", source), ("to", target)) if code
    )
    problem = f"has several directions {request}" if matches else f"does not translate {request}"
    choices = matches or directions
    listing = ", ".join(map("-".join, choices[:_MAX_DIRECTIONS_SHOWN]))
    if len(choices) > _MAX_DIRECTIONS_SHOWN:
        listing += f" and {len(choices) - _MAX_DIRECTIONS_SHOWN:,} more"
    raise UserError(f"{name} {problem}. Set --from and --to to one of: {listing}.")


def set_direction(model: SavedModel, direction: LanguagePair) -> SavedModel:
    """Returns `model` set to one of its directions. It shares the parameters."""
    if direction == (model.source, model.target):  # Its prefix may be the user's own.
        return model
    tokenizer = model.tokenizer.with_languages(*direction)
    return replace(model, tokenizer=tokenizer, source=direction.source, target=direction.target)


def _shorten_codes(codes: Collection[str], preferred: LanguagePair) -> list[str]:
    """Spells each code as in `preferred`, or as `de` for `deu_Latn`, if that selects its token."""
    by_language = defaultdict(list)
    for code in codes:
        by_language[normalize_language(code)].append(code)
    spellings = {code: code for code in codes}
    for short, group in [*by_language.items(), *((code, list(codes)) for code in preferred)]:
        if len(matches := match_language(short, group)) == 1:
            spellings[matches[0]] = short
    return list(spellings.values())
