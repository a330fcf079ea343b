from jaxformer.config import DataConfig
from jaxformer.data.corpus import open_corpora
from jaxformer.data.inspection import inspect_corpora

PAIRS = [
    ("dog runs", "Hund läuft"),
    ("", "Hund"),
    ("dog runs", "Hund läuft"),
    ("street", "street"),
    ("dog " * 30, "Hund"),
    ("dog " * 20, "Hund"),
    ("green", "grün"),
]


def get_report_lines(directory, tokenizer):
    report = inspect_corpora(open_corpora(DataConfig(path=str(directory))), tokenizer, 24)
    return [" ".join(line.split()) for line in report.splitlines() if line]


def test_inspect_reports_counts_line_numbers_and_histogram(write_corpus, tokenizer):
    lines = get_report_lines(write_corpus(PAIRS, [("green", "grün"), ("big", "groß")]), tokenizer)
    assert lines[1:11] == [
        "pairs read 7",
        "dropped for a blank side 1 line 2",
        "dropped for more than 24 tokens 1 line 5",
        "held out for validation 0",
        "kept 5",
        "Warnings",
        "duplicates of an earlier pair 1 line 3",
        "target is a copy of the source 1 line 4",
        "suspicious length ratio 1 line 6",
        "also in the validation set 1 line 7",
    ]
    assert lines[13:15] == [f"1-2 2 {'#' * 16} 3 {'#' * 24}", f"3-4 2 {'#' * 16} 2 {'#' * 16}"]
    assert lines[-4:] == [
        f"21-22 1 {'#' * 8} 0",
        "Validation",
        "pairs 2",
        "also in the training set 1",
    ]


def test_inspect_accepts_corpus_with_no_kept_pairs(write_corpus, tokenizer):
    lines = get_report_lines(write_corpus([("", "Hund")] * 9), tokenizer)
    assert "kept 0" in lines
    assert "dropped for a blank side 9 lines 1, 2, 3, 4, 5, ..." in lines


def test_inspect_counts_duplicates_of_held_out_pairs(write_corpus, tokenizer):
    pairs = [(f"dog {number}", f"Hund {number}") for number in range(10)] * 200
    lines = get_report_lines(write_corpus(pairs), tokenizer)
    assert lines[4].startswith("held out for validation 200 ")
    assert "duplicates of an earlier pair 1,990 lines 11, 12, 13, 14, 15, ..." in lines
