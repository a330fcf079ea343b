"""A translator without JAX. `python -m tests.server.fakes ARGS` serves it with the real command."""

import re
import sys
import threading
import time
from copy import copy
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from jaxformer.errors import UserError
from jaxformer.languages import LanguagePair
from jaxformer.translation.results import Candidate

TIMEOUT_SECONDS = 30


class Call(NamedTuple):
    target: str
    texts: list[str]
    thread: str


class FakeTranslator:
    """Translates `dog` to `de:DOG`. Text with BLOCK waits for `gate`; CRASH and REJECT raise."""

    def __init__(self, *directions):
        self.directions = [LanguagePair(*direction.split(">")) for direction in directions]
        self.target = self.directions[0].target
        self.calls, self.gate, self.blocked = [], threading.Event(), threading.Event()

    def with_languages(self, source, target):
        assert (source, target) in self.directions
        translator = copy(self)
        translator.target = target
        return translator

    def precompile(self):
        pass

    def translate_detailed(self, lines, *, glossary, scores, warn, beam=1, n_best=1):
        self._record_call(lines)
        results = []
        for line in lines:
            text = f"{self.target}:{_translate_text(line, glossary)}"
            # As with a real model, the beam's best need not be the greedy translation.
            texts = [text] if beam == 1 else [f"{text} 1", text, f"{text} 2", f"{text} 3"]
            candidates = [Candidate(text, None, None) for text in texts[:n_best]]
            sentences = list(zip(line.split("\n"), texts[0].split("\n"), strict=True))
            results.append(
                SimpleNamespace(text=texts[0], candidates=candidates, sentences=sentences)
            )
        return results

    def translate_segments(self, segments, *, glossary):
        self._record_call([str(segment) for segment in segments])
        return [
            [_translate_text(part, glossary) if isinstance(part, str) else part for part in segment]
            for segment in segments
        ]

    def align(self, sources, targets):
        """Each target word attends to the source word at its own index."""
        alignments = []
        for pair in zip(sources, targets, strict=True):
            source, target = ([word.span() for word in re.finditer(r"\S+", x)] for x in pair)
            weights = np.eye(len(target), len(source), dtype=np.float32)
            alignments.append(
                SimpleNamespace(source_words=source, target_words=target, weights=weights)
            )
        return alignments

    def _record_call(self, texts):
        self.calls.append(Call(self.target, texts, threading.current_thread().name))
        for text in texts:
            if "BLOCK" in text:
                self.blocked.set()
                assert self.gate.wait(TIMEOUT_SECONDS)
            if "CRASH" in text:
                raise ValueError(f"Cannot translate {text}")
            if "REJECT" in text:
                raise UserError(f"Rejected {text}")


def _translate_text(text, glossary):
    return re.sub(r"\w+", lambda word: (glossary or {}).get(word[0], word[0].upper()), text)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def run_command():
    """Prints `blocked` when a request blocks, and unblocks it on a line of stdin."""
    from jaxformer.cli import main, options
    from jaxformer.server import detection

    def control_gate():
        translator.blocked.wait()
        print("blocked", flush=True)
        sys.stdin.readline()
        translator.gate.set()

    translator = FakeTranslator("en>de")
    threading.Thread(target=control_gate, daemon=True).start()
    options.load_translator = lambda *_: translator
    detection.LanguageDetector = lambda: None  # Its model takes a second or two to load.
    main(sys.argv[1:], "serve")


if __name__ == "__main__":
    run_command()
