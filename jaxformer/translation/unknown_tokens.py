"""Spells the letters that a model generates as `<unk>`, such as the Ö of Österreich in T5.

The candidates are the letters of the target language that the vocabulary lacks. Each is scored
through the nearest letter that the vocabulary has: ö for Ö, or i for í.
"""

from collections.abc import Sequence
from functools import cached_property

from jaxformer.languages import list_letters
from jaxformer.saved_model import SavedModel
from jaxformer.translation.protection.characters import remove_diacritics
from jaxformer.translation.teacher_forcing import TeacherForcer

UNKNOWN_MARK = "\ufffd"
"""Stands for an unknown token outside a word, or for which no letter is a candidate."""
_MAX_CANDIDATES = 8


class UnknownTokenResolver:
    def __init__(self, model: SavedModel, forcer: TeacherForcer) -> None:
        self._tokenizer, self._language, self._forcer = model.tokenizer, model.target, forcer
        self._block_size = model.config.block_size

    def decode_targets(
        self, sources: Sequence[Sequence[int]], targets: Sequence[list[int]]
    ) -> list[str]:
        """Detokenizes `targets`, the generated tokens for `sources`, without deleting a letter."""
        texts = self._tokenizer.decode(targets)
        marked = {
            index: self._split_at_unknown_tokens(target)
            for index, target in enumerate(targets)
            if self._tokenizer.unk_id in target
        }
        letters: dict[tuple[int, int], str] = {}
        trials: list[tuple[tuple[int, int], str, str]] = []
        for index, parts in marked.items():
            for gap in range(len(parts) - 1):
                before, after = "".join(parts[: gap + 1]), parts[gap + 1]
                letters[index, gap] = UNKNOWN_MARK
                if before[-1:].isalpha() or after[:1].isalpha():
                    text = before + "{}" + after.partition(" ")[0]
                    for letter, proxy in self._select_candidates(before):
                        trials.append(((index, gap), letter, proxy.join(text.rsplit("{}", 1))))
        # Later trials overwrite earlier ones, so the most probable letter stays.
        log_probs = self._score_trials([sources[key[0]] for key, _, _ in trials], trials)
        for _, (key, letter, _) in sorted(zip(log_probs, trials, strict=True)):
            letters[key] = letter
        for index, parts in marked.items():
            spelled = (part + letters.get((index, gap), "") for gap, part in enumerate(parts))
            texts[index] = " ".join("".join(spelled).split())
        return texts

    def _score_trials(self, sources: list[Sequence[int]], trials: list[tuple]) -> list[float]:
        """Returns the log-probability of each trial's text, as the start of a translation."""
        if not trials:
            return []
        targets = self._tokenizer.encode_target([text for _, _, text in trials])
        targets = [target[: self._block_size] for target in targets]
        return [float(r.log_probs[:-1].sum()) for r in self._forcer.run(sources, targets)]

    def _split_at_unknown_tokens(self, target: list[int]) -> list[str]:
        """Returns the text between the unknown tokens, with the spaces next to them."""
        tokenizer, groups = self._tokenizer, [list[int]()]
        for token in target:
            if token == tokenizer.unk_id:
                groups.append([])
            else:
                groups[-1].append(token)
        parts = []
        for text, pieces in zip(
            tokenizer.decode(groups), map(tokenizer.pieces, groups), strict=True
        ):
            joined = "".join(pieces)
            parts.append(" " * joined.startswith("▁") + text + " " * joined.endswith("▁"))
        return parts

    def _select_candidates(self, before: str) -> list[tuple[str, str]]:
        """Prefers capitals at the start of a word and after capitals, else lower-case letters."""
        is_capital = not before[-1:].islower()
        preferred = [pair for pair in self._missing_letters if pair[0].isupper() == is_capital]
        return (preferred or self._missing_letters * is_capital)[:_MAX_CANDIDATES]

    @cached_property
    def _missing_letters(self) -> list[tuple[str, str]]:
        """The letters that the vocabulary lacks, most frequent first, each with its proxy."""
        pairs = []
        for lower in list_letters(self._language):
            for letter in dict.fromkeys([lower, lower.upper()]):
                proxies = filter(self._can_generate, (lower, remove_diacritics(lower)))
                if not self._can_generate(letter) and (proxy := next(proxies, None)):
                    pairs.append((letter, proxy))
        return pairs

    def _can_generate(self, letter: str) -> bool:
        """A letter that fine-tuning has added may still be generated as an unknown token."""
        return self._tokenizer.unk_id not in self._tokenizer.encode_target([letter])[0]
