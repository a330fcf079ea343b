"""The results file: machine description -> benchmark name -> summary.

Every summary has a `kind`: training, translation, recipe, check, baseline or environment. A
comparison also has `implementations`, each with its median `value` and, except for jaxformer, the
`ratio` of jaxformer's speed to its own. A failure is an `error` in place of the figures.
"""

import json
import re
from datetime import date
from pathlib import Path
from threading import Lock
from typing import Any

from benchmarks.process import ROOT, BenchmarkError
from jaxformer.files import write_bytes_atomically

RESULTS_PATH = ROOT / "benchmarks" / "results.json"
JAXFORMER, BASELINE = "jaxformer", "baseline"

Summary = dict[str, Any]
Results = dict[str, dict[str, Summary]]


class ResultsWriter:
    """Merges each summary into the file at once, so that an aborted run keeps its results."""

    def __init__(self, path: Path, machine: str) -> None:
        self.path, self.machine = path, machine
        self.summaries: dict[str, Summary] = {}
        """Those of this run only."""
        self._lock = Lock()
        merge_results(path, {})  # An unusable file fails now, not after the first benchmark.

    def record(self, name: str, summary: Summary) -> None:
        with self._lock:
            self.summaries[name] = _round_floats(summary) | {"date": date.today().isoformat()}
            merge_results(self.path, {self.machine: {name: self.summaries[name]}})

    def get_errors(self) -> dict[str, str]:
        errors = {}
        for name, summary in self.summaries.items():
            entries = summary.get("implementations", {})
            labeled = {name: summary} | {f"{name}, {key}": entries[key] for key in entries}
            errors |= {key: entry["error"] for key, entry in labeled.items() if "error" in entry}
        return errors


def read_results(path: Path) -> Results:
    try:
        return json.loads(path.read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise BenchmarkError(f"Cannot read the results file {path}: {error}") from error


def merge_results(path: Path, new_results: Results) -> None:
    """Replaces summaries whole, so that the figures within one come from the same run."""
    results = read_results(path) if path.exists() else {}
    for machine, summaries in new_results.items():
        results.setdefault(machine, {}).update(summaries)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes_atomically(path, json.dumps(results, indent=1, ensure_ascii=False).encode() + b"\n")


def format_error(error: Exception) -> str:
    """Returns the message with each absolute path reduced to its last component."""
    message = str(error) if isinstance(error, BenchmarkError) else repr(error)
    return re.sub(r"(?<![\w:/.])/(?:[^\s/\"']+/)+", "", message)


def get_peer_ratios(summary: Summary) -> dict[str, dict[str, float]]:
    """Returns the ratio to each measured peer, the fastest peer first."""
    entries = summary.get("implementations", {})
    names = [name for name in entries if "ratio" in entries[name] and name != BASELINE]
    names.sort(key=lambda name: entries[name]["ratio"]["median"])
    return {name: entries[name]["ratio"] for name in names}


def _round_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _round_floats(item) for key, item in value.items()}
    return float(f"{value:.4g}") if isinstance(value, float) else value
