"""Reports on a corpus: the pairs that filtering drops, and the kept pairs that look wrong."""

from itertools import chain

import numpy as np

from jaxformer.data.corpus import Corpora
from jaxformer.data.filtering import PairStatus, filter_corpora, hash_pairs
from jaxformer.tokenizer import Tokenizer

_OUTLIER_RATIO = 2.5
_RATIO_SMOOTHING = 4  # Tokens added to both sides, so that "Yes." may have a longer translation.
_MAX_EXAMPLES = 5
_HISTOGRAM_BINS = 12
_BAR_WIDTH = 24


def inspect_corpora(corpora: Corpora, tokenizer: Tokenizer, block_size: int) -> str:
    """Applies the training filter to `corpora`, and writes nothing to disk.

    Args:
        corpora: The result of `open_corpora`.
        tokenizer: Determines the sentence lengths.
        block_size: The maximum token count on either side of a kept pair.

    Returns:
        The text report: counts, example line numbers and a length histogram for each corpus.
    """
    all_stats, validation, overlap = filter_corpora(corpora, tokenizer, block_size)
    validation_hashes, lines = hash_pairs(chain(*validation), corpora.is_multilingual), []
    for corpus, stats in zip(corpora.all, all_stats, strict=True):
        kept = stats[stats["status"] == PairStatus.KEPT]
        warnings = {
            "target is a copy of the source": kept["is_copy"],
            "suspicious length ratio": _find_ratio_outliers(kept["lengths"]),
            "also in the validation set": np.isin(kept["hash"], validation_hashes),
        }
        lines += [corpus.name, _format_count("pairs read", len(stats))]
        lines += [_format_finding(*item) for item in _find_excluded(stats, block_size).items()]
        lines += [_format_count("kept", len(kept)), "", "Warnings"]
        lines.append(_format_finding("duplicates of an earlier pair", _find_duplicates(stats)))
        lines += [_format_finding(label, kept["line"][mask]) for label, mask in warnings.items()]
        if len(kept):
            lines += ["", "Lengths of the kept pairs", *_format_histogram(kept["lengths"])]
        lines.append("")
    lines += ["Validation", _format_count("pairs", len(validation_hashes))]
    if corpora.is_multilingual:
        for direction, pairs in zip(corpora.directions, validation, strict=True):
            lines.append(_format_count(f"  {'-'.join(direction)}", len(pairs)))
    return "\n".join([*lines, _format_count("also in the training set", overlap)])


def format_summary(stats: np.ndarray, block_size: int) -> str:
    """Returns the counts of pairs read, kept and excluded, given one corpus's `PAIR_STATS`."""
    excluded = _find_excluded(stats, block_size).items()
    counts = "".join(f", {len(lines):,} {reason}" for reason, lines in excluded if len(lines))
    kept_count = np.count_nonzero(stats["status"] == PairStatus.KEPT)
    return f"{len(stats):,} pairs read, {kept_count:,} kept{counts}."


def _find_excluded(stats: np.ndarray, block_size: int) -> dict[str, np.ndarray]:
    """Returns the line numbers of the pairs that training excludes, by reason."""
    reasons = {
        "dropped for a blank side": PairStatus.BLANK,
        f"dropped for more than {block_size} tokens": PairStatus.TOO_LONG,
        "held out for validation": PairStatus.HELD_OUT,
    }
    return {reason: stats["line"][stats["status"] == status] for reason, status in reasons.items()}


def _find_duplicates(stats: np.ndarray) -> np.ndarray:
    """Returns the line numbers of repeated pairs, whether they are kept, too long or held out."""
    pairs = stats[stats["status"] != PairStatus.BLANK]
    return np.delete(pairs["line"], np.unique(pairs["hash"], return_index=True)[1])


def _find_ratio_outliers(lengths: np.ndarray) -> np.ndarray:
    """Compares with the corpus's own median, because some languages need more tokens."""
    ratios = (lengths[:, 1] + _RATIO_SMOOTHING) / (lengths[:, 0] + _RATIO_SMOOTHING)
    median = np.median(ratios) if len(ratios) else 1
    return (ratios > median * _OUTLIER_RATIO) | (ratios < median / _OUTLIER_RATIO)


def _format_histogram(lengths: np.ndarray) -> list[str]:
    bin_width = -(-int(lengths.max()) // _HISTOGRAM_BINS)
    bins = (lengths - 1) // bin_width
    counts = np.stack([np.bincount(side, minlength=bins.max() + 1) for side in bins.T], axis=1)
    bar_lengths = -(-counts * _BAR_WIDTH // counts.max())
    lines = [f"{'tokens':>9}{'source':>11} {'':<{_BAR_WIDTH}}{'target':>11}"]
    for i in range(len(counts)):
        label = f"{i * bin_width + 1}-{(i + 1) * bin_width}"
        bars = (f"{counts[i, j]:>11,} {'#' * bar_lengths[i, j]:<{_BAR_WIDTH}}" for j in (0, 1))
        lines.append(f"{label:>9}{''.join(bars)}".rstrip())
    return lines


def _format_finding(label: str, line_numbers: np.ndarray) -> str:
    count = len(line_numbers)
    examples = [*map(str, line_numbers[:_MAX_EXAMPLES])] + ["..."] * (count > _MAX_EXAMPLES)
    location = f"  line{'s' * (count > 1)} {', '.join(examples)}" if count else ""
    return _format_count(label, count) + location


def _format_count(label: str, count: int) -> str:
    return f"  {label:<34}{count:>11,}"
