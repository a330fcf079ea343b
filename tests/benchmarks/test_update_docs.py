from copy import deepcopy

import pytest

from benchmarks.process import BenchmarkError
from benchmarks.tables import TABLES, render_table
from benchmarks.update_docs import CHART, PAGES, main, render_page, update_docs


def make_comparison(kind, unit, value, peer, peer_value, ratios):
    implementations = {
        "jaxformer": {"value": value, "device_memory_gb": 5.0},
        peer: {
            "value": peer_value,
            "ratio": dict(zip(("min", "median", "max"), ratios, strict=True)),
        },
        "Missing": {"unavailable": "not installed"},
    }
    return {"kind": kind, "description": "toy", "unit": unit, "implementations": implementations}


RESULTS = {
    "GPU": {
        "environment": {"kind": "environment", "platform": "gpu"},
        "multi30k": {"kind": "recipe", "seconds": 130, "bleu": 37.25, "host_memory_gb": 1.0},
        "train-base": make_comparison("training", "tokens/s", 3000, "Eole", 2000, (1.4, 1.5, 1.6)),
        "train-big": make_comparison("training", "tokens/s", 1000, "Eole", 500, (2, 2, 2)),
        "train-other": {"kind": "training", "error": "timed out"},
        "translate-t5 greedy": make_comparison("translation", "s", 1, "transformers", 6, (6, 6, 6)),
    }
}


def make_block(name):
    return f"<!-- results:{name} -->\nold\n<!-- /results -->\n"


def test_documentation_matches_the_results_file():
    assert main(["--check"]), "Run `python -m benchmarks.update_docs`."


def test_training_table_omits_what_was_not_measured():
    assert render_table("training", RESULTS).splitlines() == [
        "| machine | benchmark | unit | jaxformer | Eole | ratio to the best peer "
        "| peak GB, jaxformer / best peer |",
        "|---|---|---|---|---|---|---|",
        "| GPU | `train-base`: toy | tokens/s | 3,000 | 2,000 | 1.50× (1.40–1.60) | 5.0 |",
        "| GPU | `train-big`: toy | tokens/s | 1,000 | 500 | 2.00× | 5.0 |",
    ]


def test_headlines_span_the_benchmarks_of_a_task():
    assert render_table("headlines", RESULTS).splitlines()[2:] == [
        "| GPU | the `multi30k` recipe | 37.2 BLEU in 2 min 10 s |",
        "| GPU | training | 1.50 to 2.00× Eole |",
        "| GPU | translating a file | 6.00× transformers |",
    ]


@pytest.mark.parametrize("name", TABLES)
def test_table_is_empty_only_without_results(name):
    assert render_table(name, {}) == ""
    assert "| GPU |" in render_table(name, RESULTS)


def test_check_reports_stale_files_until_they_are_updated(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in PAGES:
        (tmp_path / page).write_text(f"before\n{make_block('training')}after\n")
    assert update_docs(RESULTS, tmp_path, check=True) == [*PAGES, CHART]
    assert update_docs(RESULTS, tmp_path) == [*PAGES, CHART]
    assert update_docs(RESULTS, tmp_path, check=True) == []
    text = (tmp_path / PAGES[0]).read_text("utf-8")
    assert text.startswith("before\n<!-- results:training -->\n| machine")
    assert text.endswith("|\n\n<!-- /results -->\nafter\n")

    changed = deepcopy(RESULTS)
    changed["GPU"]["train-big"]["implementations"]["Eole"]["ratio"]["median"] = 2.5
    assert update_docs(changed, tmp_path, check=True) == [*PAGES, CHART]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_block("typo"), "Unknown table"),
        ("<!-- results:recipes -->" + make_block("training"), "needs its"),
    ],
)
def test_render_page_rejects_bad_markers(text, message):
    with pytest.raises(BenchmarkError, match=message):
        render_page(text, RESULTS)
