"""The options and the entry point that the CPU benchmark and the accelerator check share."""

import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from benchmarks.process import ROOT, BenchmarkError
from benchmarks.results import RESULTS_PATH

LOG_DIRECTORY = ROOT / "runs" / "benchmark-logs"


def parse_count(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse_existing_path(text: str) -> Path:
    if not (path := Path(text).expanduser().absolute()).exists():
        raise ArgumentTypeError(f"{text} does not exist")
    return path


def parse_model_name(text: str) -> str:
    return text if text.startswith("hf://") else str(parse_existing_path(text))


def make_parser(module: str, description: str | None, peers: Sequence[str]) -> ArgumentParser:
    parser = ArgumentParser(f"python -m {module}", description=description)
    add = parser.add_argument
    add("--multi30k", type=parse_existing_path, help="directory with train, val, test_2016_flickr")
    add("--news", type=parse_existing_path, help="directory with train and test (newstest2014)")
    add(
        "--t5",
        type=parse_model_name,
        default="hf://google-t5/t5-small",
        help="Hugging Face directory or hf://OWNER/NAME",
    )
    add("--tokenizer", type=parse_existing_path, help="32,000 pieces for news; default: train them")
    add("--peers", nargs="*", choices=peers, default=peers, help="default: all; may be empty")
    add("--out", type=Path, default=RESULTS_PATH, help="results file to merge into")
    add("--machine", help="key in the results file; default: the device's name")
    add("--logs", type=Path, default=LOG_DIRECTORY, help="directory for logs")
    return parser


def check_selection(
    parser: ArgumentParser,
    options: Namespace,
    names: Sequence[str],
    required_options: Mapping[str, Sequence[str]],
) -> None:
    """Exits unless each of `names` is a key of `required_options` whose options are all set."""
    for name in names:
        if name not in required_options:
            parser.error(f"{name} is not one of {', '.join(required_options)}")
        if missing := [f"--{key}" for key in required_options[name] if not getattr(options, key)]:
            parser.error(f"{name} needs {' and '.join(missing)}")


def run_main(main: Callable[[], bool]) -> None:
    """Exits with 0 if `main` returns true. SIGTERM unwinds it, which kills the child processes."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))
    try:
        sys.exit(0 if main() else 1)
    except BenchmarkError as error:
        sys.exit(str(error))
